"""A conversation between one microphone and one speaker, wherever its models run."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from s2s.audio.local import LocalAudioStreamer
from s2s.audio.noise import NoiseReducer
from s2s.client.recorder import Recorder
from s2s.client.speaker import Speaker
from s2s.client.tools import Function, Toolbox
from s2s.config import Settings
from s2s.contracts import Audio, AudioStreamer, Message, S2SError, ToolCall
from s2s.dialogue.commands import AddMessage, CancelReply, ClearAudio, Command, CommitAudio, CreateReply
from s2s.dialogue.events import Closed, Event, Refused, Silenced, ToolCalled, TurnCommitted
from s2s.dialogue.settings import Options

POLL = 0.05
MAX_TOOL_ROUNDS = 8
"""After this many replies with calls since the user's turn, the model has to answer in words."""


class Line(Protocol):
    """A session, in this process or on a server."""

    def hear(self, samples: Audio, echo: bool = False) -> None: ...

    def send(self, command: Command) -> None: ...

    def wait_idle(self, timeout: float) -> bool: ...


class Conversation(ABC):
    """Any thread may call it while it runs. `on_event` must not block."""

    def __init__(
        self,
        settings: Settings,
        streamer: AudioStreamer | None,
        tools: Iterable[Function],
        options: Options | None,
        record: Path | str | None,
        on_event: Callable[[Event], None] | None,
    ) -> None:
        if options and options.tools:
            raise S2SError("Give the tools as functions, in `tools`, not in `options`.")
        self.muted = False
        """While it is set, the microphone gives silence, to the agent and to the recording."""
        self._toolbox = Toolbox(tools)
        options = options or Options()
        # Noise is reduced here, so that a recording holds what the session heard.
        self._reducer = NoiseReducer(options.noise_reduction) if options.noise_reduction else None
        self._options = replace(
            options, tools=tuple(self._toolbox.tools), client_pauses=True, noise_reduction=None
        )
        self._recorder = Recorder(Path(record)) if record else None
        self._streamer = streamer or LocalAudioStreamer(**settings.audio.model_dump())
        self._on_event = on_event
        self._manual = self._options.turn_detection == "manual"
        self._listening = not self._manual
        self._calling_replies: set[str] = set()
        self._line: Line | None = None
        self._speaker: Speaker | None = None
        self._unsent: list[Command] = []
        self._lock = threading.Lock()
        self._input_over = self._stopping = False
        self._failure: Exception | None = None

    @abstractmethod
    def load(self, progress: Callable[[str], None] | None = None) -> None:
        """Get ready now rather than in `run`."""

    @property
    @abstractmethod
    def _rate(self) -> int:
        """Of the replies."""

    @abstractmethod
    def _open(self) -> Line: ...

    @abstractmethod
    def _close(self) -> None: ...

    def run(self) -> None:
        """Converse until `stop`, Ctrl-C, or the input has ended and been answered; then close everything."""
        if self._speaker:
            raise S2SError("A pipeline runs once. Make another for the next conversation.")
        with ExitStack() as closing:
            if self._recorder:
                closing.callback(self._recorder.close)
            for close in (self._streamer.close, self._close, self._toolbox.close, self.stop):
                closing.callback(close)
            self.load()
            copy = self._recorder.start(self._rate) if self._recorder else None
            self._speaker = Speaker(self._streamer, self._rate, copy)
            line = self._open()
            self._streamer.start(partial(self._hear, line), self._input_ended, self._rate)
            with self._lock:
                self._line = line
            self._send()
            while not (self._stopping or self._input_over):
                time.sleep(POLL)
            self.wait_idle()
        if self._failure:
            raise self._failure

    def send_text(self, text: str) -> None:
        """Say something by typing; it interrupts the reply. Text sent before `run` opens the conversation."""
        self._interrupt()
        self._send(AddMessage(Message("user", _encodable(text))), CreateReply())

    def begin_turn(self) -> None:
        """With manual turns, open the microphone. It interrupts the reply."""
        self._interrupt()
        self._send(ClearAudio())
        self._listening = True

    def end_turn(self) -> None:
        """With manual turns, close the microphone and have the turn answered."""
        self._listening = not self._manual
        self._send(CommitAudio())

    def wait_idle(self) -> None:
        """Wait until every turn is answered, tools and what they lead to included, or until it stops."""
        while not self._stopping:
            finished, line = self._toolbox.finished, None if self._unsent else self._line
            if line and line.wait_idle(POLL) and self._toolbox.started == finished:
                return
            time.sleep(POLL)

    def stop(self) -> None:
        """Make `run` return."""
        self._stopping = True

    def _hear(self, line: Line, samples: Audio, echo: bool = False) -> None:
        if self._reducer and not len(samples := self._reducer.push(samples)):
            return
        listening = self._listening
        if self.muted or not listening:
            samples = np.zeros_like(samples)
        if self._recorder:
            samples = self._recorder.hear(samples, echo, listening)
        if listening:
            line.hear(samples, echo)

    def _send(self, *commands: Command) -> None:
        with self._lock:
            self._unsent += commands
            while self._line and self._unsent:
                self._line.send(self._unsent[0])
                del self._unsent[0]

    def _interrupt(self) -> None:
        self._calling_replies.clear()
        self._send(CancelReply(), *(self._speaker.silence() if self._speaker else ()))

    def _input_ended(self, failure: Exception | None) -> None:
        if failure:
            self._failure, self._stopping = failure, True
        self._input_over = True

    def _answer(self, call: ToolCall, result: str) -> None:
        looping = len(self._calling_replies) >= MAX_TOOL_ROUNDS
        in_words = replace(self._options, tool_choice="none")
        self._send(
            AddMessage(Message("tool", _encodable(result), call_id=call.id)),
            CreateReply(in_words if looping else None),
        )

    def _relay(self, event: Event) -> None:
        assert self._speaker
        self._speaker.follow(event)
        match event:
            case Silenced():
                self._send(*self._speaker.silence())
            case ToolCalled(reply_id, call=call):
                self._calling_replies.add(reply_id)
                self._toolbox.start(call, partial(self._answer, call))
            case TurnCommitted():
                self._calling_replies.clear()
                if self._manual:
                    self._send(CreateReply())
            case Closed(failure):
                self._input_ended(failure)
            case Refused():  # a cancel found nothing to cancel, or a request was merged with another
                return
        if self._on_event:
            self._on_event(event)


def _encodable(text: str) -> str:
    """Bytes that were not UTF-8, from a terminal or a file's name, would fail every later prompt."""
    return text.encode(errors="replace").decode()
