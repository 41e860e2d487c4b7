"""What the handler needs of a runtime."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from s2s.contracts import Audio

FULL_WINDOW = 3000
"""Frames in the 30 s that Whisper was trained on."""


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
