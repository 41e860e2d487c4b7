"""The one queue that a session's thread reads."""

import threading
import time
from collections import deque
from dataclasses import dataclass

from s2s.contracts import LISTENING_RATE, Audio, Busy
from s2s.dialogue.commands import CancelReply, Command, Truncate
from s2s.dialogue.work import Result

MAX_AUDIO_SECONDS = 600
MAX_COMMANDS = 1000
PIECE = LISTENING_RATE // 4
"""Long audio is queued in pieces, so that results and cancels can come between them."""


@dataclass(frozen=True)
class Heard:
    samples: Audio
    at: float
    echo: bool


class Inbox:
    """Results come first. A client's input keeps its order, except that a cancel overtakes audio.

    A client that fills it is refused. Results need no limit, as the session asked for each of them.
    """

    def __init__(self) -> None:
        self.closed = False
        self._changed = threading.Condition()
        self._results: deque[Result] = deque()
        self._input: deque[Heard | Command] = deque()
        self._samples = self._commands = 0
        self._idle = True

    def put_audio(self, samples: Audio, echo: bool = False) -> None:
        with self._changed:
            if self._samples + len(samples) > MAX_AUDIO_SECONDS * LISTENING_RATE:
                raise Busy(f"More than {MAX_AUDIO_SECONDS} s of audio are waiting; send it more slowly.")
            now = time.monotonic()
            self._samples += len(samples)
            starts = range(0, len(samples), PIECE)
            self._input.extend(Heard(samples[start : start + PIECE], now, echo) for start in starts)
            self._changed.notify_all()

    def put_command(self, command: Command) -> None:
        with self._changed:
            if self._commands >= MAX_COMMANDS:
                raise Busy(f"More than {MAX_COMMANDS} requests are waiting; send them more slowly.")
            self._commands += 1
            overtaken: deque[Heard | Command] = deque()
            if isinstance(command, CancelReply | Truncate):
                while self._input and isinstance(self._input[-1], Heard):
                    overtaken.appendleft(self._input.pop())
            self._input.extend((command, *overtaken))
            self._changed.notify_all()

    def put_result(self, result: Result) -> None:
        with self._changed:
            if not self.closed:
                self._results.append(result)
                self._changed.notify_all()

    def get(self, timeout: float | None, audio: bool) -> Heard | Command | Result | None:
        """`None` when the time is up or the inbox is closed. No timeout says that the session is idle."""

        def has_input() -> bool:
            return bool(self._input) and (audio or isinstance(self._input[0], Command))

        with self._changed:
            self._idle = timeout is None
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._results or has_input() or self.closed, timeout)
            self._idle = False
            if self._results:
                return self._results.popleft()
            if not has_input():
                return None
            item = self._input.popleft()
            if isinstance(item, Heard):
                self._samples -= len(item.samples)
            else:
                self._commands -= 1
            return item

    def wait_idle(self, timeout: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self.closed or (self._idle and not self._input), timeout)

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify_all()
