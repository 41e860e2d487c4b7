"""One Piper voice: text to phonemes, phonemes to priors, priors to latent frames, those to sound."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from s2s import machine
from s2s.contracts import Audio

from ..onnx_session import open_session

if TYPE_CHECKING:
    from piper import PiperConfig

Frames = NDArray[np.float32]
"""Shaped (frames, channels)."""

_NOT_TEXT = re.compile(r"[\s\x00-\x1f\[\]\ud800-\udfff]+")  # Piper would read [[this]] as phonemes
_FLOW_CONTEXT = 20  # frames on each side; it can see 32, but makes next to nothing of the furthest
_PEAK = 0.55  # for a sample; other sentences reach half as high again


class Voice:
    def __init__(self, parts: Path, config: "PiperConfig") -> None:
        from piper import PiperVoice

        self.config = config
        self._planner, self._flow, self._vocoder = (
            open_session(parts / f"{name}.onnx", machine.threads()) for name in ("planner", "flow", "vocoder")
        )
        self._piper = PiperVoice(self._planner, config)
        self._speaker = {"sid": np.array([config.default_speaker_id])} if config.num_speakers > 1 else {}
        # Piper scales each finished sentence to full level. A stream needs its gain beforehand.
        self._gain = 1.0
        sample, _ = self.plan(self.phonemes("1, 2, 3, 4, 5."), variation=0)
        self._gain = _PEAK / float(np.abs(self.render(self.latents(sample, 0, len(sample)))).max())

    def phonemes(self, text: str) -> list[str]:
        sentences = self._piper.phonemize(_NOT_TEXT.sub(" ", text).strip())
        known = self.config.phoneme_id_map
        return [phoneme for sentence in sentences for phoneme in [*sentence, " "] if phoneme in known][:-1]

    def plan(
        self, phonemes: list[str], speed: float = 1, variation: float = 1
    ) -> tuple[Frames, NDArray[np.int64]]:
        """The priors of the frames that say these phonemes, and the frame at which each phoneme starts."""
        config = self.config
        ids = self._piper.phonemes_to_ids(phonemes)
        scales = [
            config.noise_scale * variation,
            config.length_scale / speed,
            config.noise_w_scale * variation,
        ]
        inputs = {
            "input": np.array([ids]),
            "input_lengths": np.array([len(ids)]),
            "scales": np.array(scales, np.float32),
        }
        priors, durations = self._planner.run(None, inputs | self._speaker)
        # The ids are a start mark, the phonemes and an end mark, with blanks between them. A phoneme is
        # heard well before its own id's turn: cutting there would leave its onset in the word before.
        ids_before = np.linspace(0, len(ids) - 3, len(phonemes) + 1).round().astype(int)
        return priors[0].T, np.append(0, durations).cumsum().astype(np.int64)[ids_before]

    def latents(self, priors: Frames, start: int, stop: int) -> Frames:
        first = max(0, start - _FLOW_CONTEXT)
        shown = priors[first : stop + _FLOW_CONTEXT].T[None]
        inputs = {"priors": shown, "mask": np.ones_like(shown[:, :1])}
        (latents,) = self._flow.run(None, inputs | self._speaker)
        frames: Frames = latents[0].T[start - first : stop - first]
        return frames

    def render(self, latents: Frames) -> Audio:
        (sound,) = self._vocoder.run(None, {"latents": latents.T[None]} | self._speaker)
        samples: Audio = np.clip(sound.ravel() * self._gain, -1, 1)
        return samples
