"""The one queue that a session's thread reads."""

import threading
import time
from collections import deque
from dataclasses import dataclass

from s2s.contracts import LISTENING_RATE, Audio, Busy
from s2s.dialogue.commands import AddMessage, CancelReply, Command, Mark, Pace, Truncate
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


def samples_in(item: object) -> int:
    if isinstance(item, AddMessage) and item.audio is not None:
        return len(item.audio)
    return len(item.samples) if isinstance(item, Heard) else 0


class Inbox:
    """Results come first. A client's input keeps its order, except that some commands overtake audio.

    A client that fills it is refused. Results need no limit, as the session asked for each of them.
    """

    def __init__(self) -> None:
        self.closed = False
        self._changed = threading.Condition()
        self._results: deque[Result] = deque()
        self._input: deque[Heard | Command] = deque()
        self._newest: deque[Heard] = deque()
        """The audio since the last command that had to wait for audio."""
        self._samples = self._commands = 0
        self._idle = True

    @property
    def backlog(self) -> float:
        """Seconds of audio that are waiting."""
        return self._samples / LISTENING_RATE

    def put_audio(self, samples: Audio, echo: bool = False) -> None:
        with self._changed:
            self._count_in(len(samples))
            now, starts = time.monotonic(), range(0, len(samples), PIECE)
            self._newest.extend(Heard(samples[start : start + PIECE], now, echo) for start in starts)
            self._changed.notify_all()

    def put_command(self, command: Command) -> None:
        with self._changed:
            if self._commands >= MAX_COMMANDS:
                raise Busy(f"More than {MAX_COMMANDS} requests are waiting; send them more slowly.")
            self._count_in(samples_in(command))
            self._commands += 1
            if not isinstance(command, CancelReply | Truncate | Mark | Pace):
                self._input.extend(self._newest)
                self._newest.clear()
            self._input.append(command)
            self._changed.notify_all()

    def put_result(self, result: Result) -> None:
        with self._changed:
            if not self.closed:
                self._results.append(result)
                self._changed.notify_all()

    def get(self, timeout: float | None, audio: bool) -> Heard | Command | Result | None:
        """`None` when the time is up or the inbox is closed. No timeout says that the session is idle."""

        def has_input() -> bool:
            waiting = self._input or self._newest
            return bool(waiting) and (audio or not samples_in(waiting[0]))

        with self._changed:
            self._idle = timeout is None
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._results or has_input() or self.closed, timeout)
            self._idle = False
            if self._results:
                return self._results.popleft()
            if not has_input():
                return None
            item = (self._input or self._newest).popleft()
            self._samples -= samples_in(item)
            self._commands -= isinstance(item, Command)
            return item

    def wait_idle(self, timeout: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(
                lambda: self.closed or (self._idle and not (self._input or self._newest)), timeout
            )

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify_all()

    def _count_in(self, samples: int) -> None:
        if self._samples + samples > MAX_AUDIO_SECONDS * LISTENING_RATE:
            raise Busy(f"More than {MAX_AUDIO_SECONDS} s of audio are waiting; send it more slowly.")
        self._samples += samples
