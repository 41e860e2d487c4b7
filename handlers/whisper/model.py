"""What the handler needs of a runtime."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Decoded:
    tokens: list[int]
    confidence: float
    """The tokens' mean log-probability."""
    no_speech: float
    """The chance that nobody spoke."""


class Model(Protocol):
    bands: int
    multilingual: bool

    def encode(self, features: NDArray[np.float32]) -> Any: ...

    def languages(self, encoded: Any) -> dict[str, float]:
        """The chance of each language, by its code."""

    def decode(self, encoded: Any, prompt: list[int], limit: int) -> Decoded:
        """At most `limit` tokens, greedily."""
