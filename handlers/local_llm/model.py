"""What the handler needs of a runtime."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]


class Cache(Protocol):
    """The keys and values of one conversation."""

    def rewind(self, length: int) -> int:
        """Forget all but the first `length` tokens. Returns how many are left, which may be fewer."""

    def read(self, tokens: Sequence[int]) -> Logits:
        """Add tokens. The last row of the result scores every token that could come next."""


class Model(Protocol):
    stride: int
    """How many tokens to read in one step, so that a step stays short."""

    def cache(self) -> Cache: ...
