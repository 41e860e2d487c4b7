"""Replies on their way to the speaker, and how much of each was heard."""

import threading
from collections import deque
from dataclasses import dataclass

from s2s.audio.playback import Playback
from s2s.contracts import AudioStreamer
from s2s.dialogue.commands import Truncate
from s2s.dialogue.events import Event, ReplyAudio, ReplyEnded, ReplyItemAdded, ReplyPaused, ReplyResumed

MOST_QUEUED = 32
"""Unpaced replies can queue up behind one another."""


@dataclass
class _Said:
    item_id: str
    seconds: float = 0.0


class Speaker:
    """`copy` is given all that the streamer is given. Any thread may call this."""

    def __init__(self, streamer: AudioStreamer, rate: int, copy: Playback | None) -> None:
        self._streamer, self._rate, self._copy = streamer, rate, copy
        self._said: deque[_Said] = deque(maxlen=MOST_QUEUED)
        self._lock = threading.Lock()

    def follow(self, event: Event) -> None:
        with self._lock:
            if isinstance(event, ReplyItemAdded):
                self._said.append(_Said(event.item_id))
            elif isinstance(event, ReplyAudio) and self._said:
                self._said[-1].seconds += len(event.samples) / self._rate
            _play(self._streamer, event)
            if self._copy:
                _play(self._copy, event)

    def silence(self) -> list[Truncate]:
        """Returns the reports that keep unheard words out of the history."""
        if not self._said:  # the streamer may not even have started
            return []
        reports = []
        with self._lock:
            dropped = self._streamer.silence()
            if self._copy:
                self._copy.silence()
            for said in reversed(self._said):
                if (lost := min(dropped, said.seconds)) >= 0.001:
                    said.seconds, dropped = said.seconds - lost, dropped - lost
                    reports.append(Truncate(said.item_id, said.seconds))
        return reports


def _play(output: AudioStreamer | Playback, event: Event) -> None:
    match event:
        case ReplyAudio(_, samples):
            output.play(samples)
        case ReplyPaused():
            output.pause()
        case ReplyResumed():
            output.resume()
        case ReplyEnded(status="completed" | "cut_short" | "failed"):
            output.flush()
