"""What the host tells the device: for each stream in a batch, one row of integers."""

from collections.abc import Sequence
from enum import Enum
from itertools import chain
from typing import NamedTuple

DRAWS = 1 << 20
"""A random draw is a whole number below this."""


class Stage(Enum):
    TALKER = "talker"
    PREDICTOR = "predictor"
    CODEC = "codec"
    RECALL = "recall"
    """Gives a slot the state that the Codec had at the end of the reference whose number is `start`."""


class Order(NamedTuple):
    slot: int
    start: int
    """The first position that this step writes: in the Talker's context, or else in frames."""
    width: int
    """How many positions it writes."""
    details: Sequence[int] = ()
    """Laid out as the stage's `step` says."""

    @classmethod
    def talk(
        cls, slot: int, start: int, tokens: Sequence[tuple[int, int]], frame: int, may_end: bool, draw: int
    ) -> "Order":
        return cls(slot, start, len(tokens), (frame, may_end, draw, *chain(*tokens)))

    def row(self, columns: int) -> list[int]:
        return [self.slot, self.start, self.width, *self.details, *[0] * (columns - 3 - len(self.details))]
