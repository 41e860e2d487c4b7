"""One conversation's thread: the only writer of its state."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from s2s.audio.chunks import Chunker
from s2s.audio.noise import NoiseReducer
from s2s.contracts import LISTENING_RATE, VAD_FRAME, Audio, Urgency
from s2s.dialogue.commands import ClearAudio, Command, CommitAudio
from s2s.dialogue.dialogue import Dialogue
from s2s.dialogue.events import Closed, Event
from s2s.dialogue.work import Frame, Result, Transcribe, Work
from s2s.runtime.inbox import MAX_AUDIO_SECONDS, Heard, Inbox, samples_in
from s2s.runtime.jobs import Jobs

log = logging.getLogger(__name__)

Listener = Callable[[Event], None]
"""Called on the session's thread, so it must not block."""

TICK = 0.02
LIVE_BACKLOG = 10.0
"""With more seconds of audio waiting, it is a recording: nobody is waiting in real time for its words."""


class Session:
    """Made by `Runtime.open`. Any thread may call it."""

    def __init__(
        self,
        id: str,
        dialogue: Dialogue,
        inbox: Inbox,
        jobs: Jobs,
        detector: Callable[[Audio], float],
        listener: Listener,
    ) -> None:
        self.id = id
        self._dialogue, self._inbox, self._jobs = dialogue, inbox, jobs
        self._detector, self._listener = detector, listener
        self._frames = Chunker(VAD_FRAME)
        self._reducer: NoiseReducer | None = None
        self._live = True
        self.thread = threading.Thread(target=self._run, name=f"session-{id}", daemon=True)

    @property
    def room(self) -> float:
        """Seconds of audio that it can take for now."""
        return MAX_AUDIO_SECONDS - self._inbox.backlog

    def hear(self, samples: Audio, echo: bool = False) -> None:
        """Add microphone audio at `LISTENING_RATE`. Raises `Busy` if minutes of it are waiting."""
        self._inbox.put_audio(np.array(samples, np.float32), echo)

    def send(self, command: Command) -> None:
        """Raises `Busy` if very many commands are waiting."""
        self._inbox.put_command(command)

    def wait_idle(self, timeout: float | None = None) -> bool:
        """Wait until all input is handled and the reply has been played. False if the time ran out."""
        return self._inbox.wait_idle(timeout)

    def close(self) -> None:
        """Cancel everything. It does not wait; `Closed` is the last event."""
        self._inbox.close()

    def _run(self) -> None:
        failure = None
        try:
            self._step(None)
            while not self._inbox.closed:
                self._handle(self._inbox.get(None if self._dialogue.idle else TICK, not self._jobs.behind))
        except Exception as error:
            log.exception("Session %s failed", self.id)
            failure = error
        self._inbox.close()
        self._jobs.close()
        self._listener(Closed(failure))

    def _handle(self, item: Heard | Command | Result | None) -> None:
        self._live = self._inbox.backlog + samples_in(item) / LISTENING_RATE <= LIVE_BACKLOG
        if isinstance(item, Heard):
            self._detect(self._reduce_noise(np.nan_to_num(item.samples).clip(-1, 1)), item.at, item.echo)
            return
        if isinstance(item, CommitAudio | ClearAudio):
            if self._reducer:
                self._detect(self._reducer.flush(), time.monotonic())
            for samples in self._frames.flush():
                self._step(Frame(samples, 0.0, time.monotonic()))
        self._step(item)

    def _reduce_noise(self, samples: Audio) -> Audio:
        kind, reducer = self._dialogue.options.noise_reduction, self._reducer
        if kind != (reducer.kind if reducer else None):
            samples = np.concatenate([reducer.flush(), samples]) if reducer else samples
            self._reducer = reducer = NoiseReducer(kind) if kind else None
        return reducer.push(samples) if reducer else samples

    def _detect(self, samples: Audio, at: float, echo: bool = False) -> None:
        for frame in self._frames.push(samples):
            self._step(Frame(frame, self._detector(frame), at, echo))

    def _step(self, item: Frame | Command | Result | None) -> None:
        for effect in self._dialogue.step(item, time.monotonic()):
            if isinstance(effect, Transcribe) and not self._live:
                self._jobs.run(replace(effect, urgency=max(effect.urgency, Urgency.GUESS)))
            elif isinstance(effect, Work):
                self._jobs.run(effect)
            else:
                self._listener(effect)
