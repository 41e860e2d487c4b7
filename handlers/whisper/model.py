"""What the handler needs of a runtime."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from s2s.contracts import Audio

from ..mel import HOP

FULL_WINDOW = 3000
"""Frames in the 30 s that Whisper was trained on."""
_MARGIN = 25  # positions of silence, 20 ms each


@dataclass(frozen=True)
class Decoded:
    tokens: list[int]
    confidence: float
    """The tokens' mean log-probability."""
    no_speech: float
    """The chance that nobody spoke."""
    chances: Sequence[float] = ()
    """Each token's own, if the runtime tells."""


class Model(Protocol):
    multilingual: bool

    def encode(self, audio: Audio, quick: bool) -> Any:
        """A `quick` encoding may skimp on the silence that fills the window."""

    def languages(self, encoded: Any) -> dict[str, float]:
        """The chance of each language, by its code."""

    def decode(self, encoded: Any, prompt: list[int], limit: int) -> Decoded:
        """At most `limit` tokens, greedily."""

    def opening(self, encoded: Any, prompt: list[int]) -> NDArray[np.float32]:
        """Each token's chance of coming first, including those that `decode` never writes."""


def positions_heard(audio: Audio) -> int:
    """Those of the audio and of the silence just after it, which a quick encoding keeps in full."""
    return len(audio) // (2 * HOP) + _MARGIN


def softmax(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    weights: NDArray[np.float32] = np.exp(logits - logits.max())
    weights /= weights.sum()
    return weights
