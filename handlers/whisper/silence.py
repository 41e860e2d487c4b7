"""The silence that fills Whisper's window, worked out once instead of for every turn.

Whisper leans on that silence: cut it off, and it mishears and repeats itself. But what attention finds there
hardly depends on the words before it, and each head finds only a few kinds of thing. So a head can attend to
one key and value of each kind, counted as often as the window has room for it.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from s2s.contracts import LISTENING_RATE, Audio

from ..mel import log_mel
from ..onnx_graph import Weights, array
from .model import FULL_WINDOW, positions_heard

STRETCH = 10
"""Positions from one row of `Silence.log_counts` to the next."""
_KINDS = 48
_ROUNDS = 10
_NEVER = 1e-30
_FORMANTS = (300, 800), (900, 2200), (2400, 3000)


class Silence(NamedTuple):
    """What one layer's attention finds in it."""

    keys: Weights
    """Shaped (heads, kinds, head size), like the values."""
    values: Weights
    log_counts: Weights
    """Shaped (stretches, heads, kinds): how often each kind comes from that stretch to the window's end."""


@torch.no_grad()
def silences(whisper: Any) -> dict[Any, Silence]:
    """For each attention module that reads the window, in the encoder and in the decoder."""
    encoder, sound = whisper.encoder, _made_up_word()
    features = torch.from_numpy(log_mel(sound, FULL_WINDOW, encoder.conv1.in_channels))
    encoded = encoder(features, output_hidden_states=True)
    entering = zip(encoder.layers, encoded.hidden_states, strict=False)
    read = {layer.self_attn: layer.self_attn_layer_norm(states) for layer, states in entering}
    read |= {layer.encoder_attn: encoded.last_hidden_state for layer in whisper.decoder.layers}
    start = positions_heard(sound)
    return {attention: _summary(attention, states[0], start) for attention, states in read.items()}


def _summary(attention: Any, states: torch.Tensor, start: int) -> Silence:
    """K-means on each head's keys. The positions before `start` hold the sound, and count for nothing."""
    keys, values = (
        projection(states[start:]).unflatten(1, (attention.num_heads, -1)).transpose(0, 1)
        for projection in (attention.k_proj, attention.v_proj)
    )
    centres = keys[:, torch.linspace(0, keys.shape[1] - 1, _KINDS).long()]
    for _ in range(_ROUNDS):
        members = torch.eye(_KINDS)[torch.cdist(keys, centres).argmin(-1)]
        shares = (members / members.sum(1, keepdim=True).clamp(min=1)).mT
        centres = shares @ keys
    counts = torch.stack(
        [members[:, max(0, first - start) :].sum(1) for first in range(0, len(states) + 1, STRETCH)]
    )
    return Silence(array(centres), array(shares @ values), array((counts + _NEVER).log()))


def _made_up_word() -> Audio:
    """The silence after a voice in a room is more like that after real turns than noise or nothing gives."""
    dice, time = np.random.default_rng(0), np.arange(LISTENING_RATE // 2) / LISTENING_RATE

    def wandering(low: float, high: float, rate: int) -> NDArray[np.float64]:
        return np.interp(time * rate, np.arange(rate + 2), dice.uniform(low, high, rate + 2))

    pitch, harmonics = wandering(100, 160, 3), np.arange(1, 40)[:, None]
    throat = sum(1 / (1 + ((harmonics * pitch - wandering(*band, 8)) / 90) ** 2) for band in _FORMANTS)
    voice = (throat / harmonics * np.sin(2 * np.pi * harmonics * pitch.cumsum() / LISTENING_RATE)).sum(axis=0)
    syllables = voice * np.maximum(0, wandering(-0.4, 1, 10))
    word = np.pad(0.3 * syllables / np.abs(syllables).max(), (LISTENING_RATE // 4, 0))
    return np.array(word + dice.normal(0, 0.002, len(word)), np.float32)
