"""Which streams share the next step. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

from .config import FRAME_SECONDS, LONGEST_CHUNK
from .orders import Stage

WIDEST_PREFILL = 64
WIDEST_REFERENCE = 256
"""A reference of ordinary length is read in one step, since on a GPU a wide step takes little longer."""
_PLAIN_PREFILL = 10
_LARGEST_BATCH = 64
FAR_AHEAD_SECONDS = 0.5

Shapes = Mapping[Stage, Mapping[int, int]]
"""For each stage, the widths that a step may have, and the largest batch at each."""

Who = TypeVar("Who")


class Urgency(IntEnum):
    RUNNING_DRY = 0
    STARTING = 1
    PLAYING = 2
    GUESS = 3
    FAR_AHEAD = 4


class Want(NamedTuple, Generic[Who]):
    who: Who
    stage: Stage
    width: int
    urgency: Urgency
    due: float
    background: bool = False


# Later stages go first, so that streams which are out of step meet again at the Talker.
_PRECEDENCE = {Stage.CODEC: 0, Stage.PREDICTOR: 1, Stage.RECALL: 2, Stage.TALKER: 3}


def shapes_for(slots: int, chunk_frames: Iterable[int], references: bool = False) -> Shapes:
    """Every step is kept short, since a newcomer waits for the one under way."""
    batch = min(slots, _LARGEST_BATCH)
    shapes = {
        Stage.TALKER: {1: batch, _PLAIN_PREFILL: min(batch, 4), WIDEST_PREFILL: 1},
        Stage.PREDICTOR: {1: batch},
        Stage.CODEC: {frames: min(batch, LONGEST_CHUNK // frames) for frames in chunk_frames},
    }
    if references:
        shapes[Stage.TALKER] |= {WIDEST_REFERENCE // 2: 1, WIDEST_REFERENCE: 1}
        shapes[Stage.RECALL] = {1: min(batch, 4)}
    return shapes


def fitting(sizes: Iterable[int], needed: int) -> int:
    return min(size for size in sizes if size >= needed)


def running_dry(slack: float, step_seconds: float) -> bool:
    """Whether there is only just time for a newcomer's steps, our own, and the way to the player.

    A device that is slower than real time cannot save a stream, and trying would starve the others.
    """
    return 2 * step_seconds < FRAME_SECONDS and slack < 10 * step_seconds + 0.015


def choose(wants: Sequence[Want[Who]], shapes: Shapes) -> list[Want[Who]]:
    """The most urgent want first, then those that fit the same step."""
    if not wants:
        return []
    queue = sorted(wants, key=lambda want: (want.background, want.urgency, _PRECEDENCE[want.stage], want.due))
    leader = queue[0]
    width = fitting(shapes[leader.stage], leader.width)
    batch = [want for want in queue if want.stage is leader.stage and want.width <= width]
    if leader.urgency is Urgency.STARTING:  # passengers would delay the first audio
        batch = [
            want for want in batch if (want.urgency, want.background) == (leader.urgency, leader.background)
        ]
    return batch[: shapes[leader.stage][width]]
