"""From a recording to a speaker embedding. It runs once for a voice, on the CPU."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from transformers.audio_utils import mel_filter_bank

from .config import SAMPLE_RATE, stated_section
from .silence import Samples
from .weights import Weights, strictly

_FFT = 1024
_HOP = 256


@dataclass(frozen=True)
class SpeakerConfig:
    mel_dim: int = 128
    enc_dim: int = 1024
    enc_channels: tuple[int, ...] = (512, 512, 512, 512, 1536)
    enc_kernel_sizes: tuple[int, ...] = (5, 3, 3, 3, 1)
    enc_dilations: tuple[int, ...] = (1, 2, 3, 4, 1)
    enc_attention_channels: int = 128
    enc_res2net_scale: int = 8
    enc_se_channels: int = 128

    @classmethod
    def read(cls, folder: Path) -> "SpeakerConfig":
        return stated_section(cls, folder / "config.json", "speaker_encoder_config")


@torch.no_grad()
def speaker_embedding(folder: Path, samples: Samples) -> NDArray[np.float32]:
    config = SpeakerConfig.read(folder)
    with strictly(folder / "model.safetensors", unused_prefixes=("talker.",)) as source:
        weights = Weights(source, torch.device("cpu"), torch.float32)
        return embed_speaker(weights, config, _log_mel(torch.tensor(samples), config.mel_dim)).numpy()


def _log_mel(samples: Tensor, bands: int) -> Tensor:
    margin = (_FFT - _HOP) // 2
    padded = functional.pad(samples[None], (margin, margin), "reflect")[0]
    spectrum = torch.stft(
        padded, _FFT, _HOP, window=torch.hann_window(_FFT), center=False, return_complex=True
    )
    bank = mel_filter_bank(_FFT // 2 + 1, bands, 0, SAMPLE_RATE / 2, SAMPLE_RATE, "slaney", "slaney")
    return (torch.tensor(bank.T).float() @ (spectrum.abs().square() + 1e-9).sqrt()).clamp(min=1e-5).log()


def embed_speaker(weights: Weights, config: SpeakerConfig, mel: Tensor) -> Tensor:
    """An ECAPA-TDNN over [band, time]."""
    weights /= "speaker_encoder"
    first, *middle, last = zip(
        config.enc_channels, config.enc_kernel_sizes, config.enc_dilations, strict=True
    )
    x, stages = _conv(weights / "blocks.0.conv", mel, *first).relu(), []
    for index, shape in enumerate(middle, 1):
        x = _residual_block(weights / "blocks" / index, config, x, *shape)
        stages.append(x)
    x = _conv(weights / "mfa.conv", torch.cat(stages), *last).relu()

    overall = _mean_and_spread(x, torch.ones_like(x) / x.shape[1]).expand(-1, x.shape[1])
    scores = _conv(weights / "asp.tdnn.conv", torch.cat([x, overall]), config.enc_attention_channels)
    attention = _conv(weights / "asp.conv", scores.relu().tanh(), len(x)).softmax(1)
    return _conv(weights / "fc", _mean_and_spread(x, attention), config.enc_dim)[:, 0]


def _conv(weights: Weights, x: Tensor, outputs: int, taps: int = 1, dilation: int = 1) -> Tensor:
    margin = (taps - 1) * dilation // 2
    kernel, bias = weights.take("weight", outputs, len(x), taps), weights.take("bias", outputs)
    return functional.conv1d(functional.pad(x, (margin, margin), "reflect"), kernel, bias, dilation=dilation)


def _residual_block(
    weights: Weights, config: SpeakerConfig, x: Tensor, channels: int, taps: int, dilation: int
) -> Tensor:
    parts = list(_conv(weights / "tdnn1.conv", x, channels).relu().chunk(config.enc_res2net_scale))
    for index in range(1, len(parts)):
        part = parts[index] + parts[index - 1] if index > 1 else parts[index]
        branch = weights / f"res2net_block.blocks.{index - 1}.conv"
        parts[index] = _conv(branch, part, len(part), taps, dilation).relu()
    y = _conv(weights / "tdnn2.conv", torch.cat(parts), channels).relu()
    squeezed = _conv(weights / "se_block.conv1", y.mean(1, keepdim=True), config.enc_se_channels).relu()
    return x + y * _conv(weights / "se_block.conv2", squeezed, channels).sigmoid()


def _mean_and_spread(x: Tensor, shares: Tensor) -> Tensor:
    mean = (shares * x).sum(1, keepdim=True)
    return torch.cat([mean, (shares * (x - mean).square()).sum(1, keepdim=True).clamp(min=1e-12).sqrt()])
