"""Moves every stream along, a step at a time, on one device. It has no thread, and its clock is given."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from .orders import Order, Stage
from .policy import Shapes, Urgency, choose
from .stream import Stream

log = logging.getLogger(__name__)

_STEPS_TO_FIRST_AUDIO = 6
"""Two frames of two steps each, the Codec, and for a reference its recall."""


class Result(Protocol):
    def ready(self) -> bool: ...

    def wait(self) -> NDArray[Any]:
        """A row for each order."""


class Device(Protocol):
    @property
    def shapes(self) -> Shapes: ...

    def launch(self, stage: Stage, orders: Sequence[Order]) -> Result:
        """Steps run in the order of their launch."""


class Step(NamedTuple):
    orders: dict[Stream, Order]
    result: Result
    launched: float


class Scheduler:
    def __init__(
        self, device: Device, slots: int, clock: Callable[[], float], on_free: Callable[[Stream], None]
    ) -> None:
        self._device, self._clock, self._on_free = device, clock, on_free
        self._free = list(reversed(range(slots)))
        self._slots: dict[Stream, int] = {}
        self._under_way: deque[Step] = deque()
        self._step_seconds = self._last_result = 0.0

    def add(self, stream: Stream) -> None:
        self._slots[stream] = self._free.pop()
        stream.begin(self._clock())

    def end(self, stream: Stream, error: Exception | None = None) -> None:
        """The slot is free at once: a step that still uses it runs before any step of its next stream."""
        if stream in self._slots:
            self._free.append(self._slots.pop(stream))
            self._on_free(stream)
            try:
                stream.listener.end(error)
            except Exception:
                log.exception("A listener failed at the end of its speech")

    def end_all(self, error: Exception | None) -> None:
        self._under_way.clear()
        for stream in list(self._slots):
            self.end(stream, error)

    def step(self) -> bool:
        """Launches one step or collects one. False if there is nothing to do until something is written."""
        if self._under_way and self._under_way[0].result.ready():
            self._collect()
            return True
        now = self._clock()
        for stream in list(self._slots):
            self._guarded(stream, self._tend, stream, now)
        wants = [want for stream in self._slots if (want := stream.want(now, self._step_seconds))]
        batch = choose(wants, self._device.shapes)
        # Only a start is queued ahead. Anything else would stand in the way of the next newcomer.
        depth = _STEPS_TO_FIRST_AUDIO + 1 if batch and batch[0].urgency is Urgency.STARTING else 1
        if batch and len(self._under_way) < depth:
            stage = batch[0].stage
            orders = {want.who: want.who.order(stage, want.width, self._slots[want.who]) for want in batch}
            self._under_way.append(Step(orders, self._device.launch(stage, list(orders.values())), now))
        elif self._under_way:
            self._collect()
        else:
            return any(stream.writing for stream in self._slots)
        return True

    def _tend(self, stream: Stream, now: float) -> None:
        if stream.writing:
            stream.writing.popleft()()
        if stream.over:
            stream.flush(now)
            self.end(stream)

    def _collect(self) -> None:
        step = self._under_way.popleft()
        rows, now = step.result.wait(), self._clock()
        seconds, self._last_result = now - max(step.launched, self._last_result), now
        self._step_seconds += (seconds - self._step_seconds) / 8
        for stream in self._slots.keys() - step.orders.keys():
            stream.wait(seconds)
        for (stream, order), row in zip(step.orders.items(), rows, strict=True):
            if stream in self._slots:
                self._guarded(stream, stream.receive, order, row, now)

    def _guarded(self, stream: Stream, call: Callable[..., None], *arguments: object) -> None:
        """A failure in one stream's text or listener ends that stream and no other."""
        try:
            call(*arguments)
        except Exception as error:
            self.end(stream, error)
