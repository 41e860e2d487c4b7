"""What the handler needs of a runtime."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]


class Cache(Protocol):
    """The keys and values of one conversation."""

    def rewind(self, length: int) -> int:
        """Forget all but the first `length` tokens. Returns how many are left, which may be fewer."""

    def read(self, tokens: Sequence[int]) -> Logits:
        """Add tokens. The last row of the result scores every token that could come next."""

    def expect(self, token: int) -> None:
        """This token will be read next, so a step for another conversation may take it along."""

    def save(self) -> Any:
        """A copy of what it holds."""

    def restore(self, saved: Any) -> None: ...


class Model(Protocol):
    stride: int
    """How many tokens to read in one step, so that a step stays short."""

    def cache(self) -> Cache: ...
