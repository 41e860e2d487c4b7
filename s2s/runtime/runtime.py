"""Loaded models and their workers, on which sessions are opened."""

import secrets
import threading
import time
from collections.abc import Callable
from typing import Self

from s2s.config import Settings, TelemetryArguments
from s2s.contracts import LLMHandler, Prompt, S2SError, STTHandler, TTSHandler, TurnHandler, VADHandler
from s2s.dialogue.dialogue import Dialogue
from s2s.dialogue.events import Closed, Event, TurnReport
from s2s.dialogue.settings import (
    ConversationArguments,
    Options,
    Rules,
    SpeculativeTurns,
    TurnTakingArguments,
)
from s2s.runtime.handlers import Handlers, Progress, check_voices
from s2s.runtime.inbox import Inbox
from s2s.runtime.jobs import Jobs
from s2s.runtime.session import Listener, Session
from s2s.runtime.telemetry import Telemetry
from s2s.runtime.voice_places import voice_places
from s2s.runtime.workers import Worker

__all__ = ["Handlers", "Runtime"]

REMOTE_THREADS = 16
CLOSING_TIME = 1.5


class Runtime:
    def __init__(
        self,
        handlers: Handlers,
        turn_taking: TurnTakingArguments | None = None,
        speculation: SpeculativeTurns | None = None,
        conversation: ConversationArguments | None = None,
        telemetry: TelemetryArguments | None = None,
    ) -> None:
        self.handlers = handlers
        self.turn_taking = turn_taking or TurnTakingArguments()
        self.speculation = speculation or SpeculativeTurns()
        self.conversation = conversation or ConversationArguments()
        self.observers: list[Listener] = []
        """Each is told the events of every session."""
        self._telemetry = Telemetry(telemetry or TelemetryArguments())
        self._workers: tuple[Worker, ...] = ()
        self._sessions: dict[str, Session] = {}
        self._lock = threading.Lock()

    @classmethod
    def from_settings(
        cls,
        settings: Settings,
        *,
        vad: VADHandler | None = None,
        stt: STTHandler | None = None,
        llm: LLMHandler | None = None,
        tts: TTSHandler | None = None,
        turn: TurnHandler | None = None,
        speculation: SpeculativeTurns | None = None,
    ) -> Self:
        """The settings choose whatever is not given."""
        handlers = Handlers(
            vad=vad or settings.vad.create(),
            stt=stt or settings.stt.create(),
            llm=llm or settings.llm.create(),
            tts=tts or settings.tts.create(),
            turn=turn or settings.turn.create(),
        )
        speculation = speculation or settings.speculation
        return cls(handlers, settings.turn_taking, speculation, settings.conversation, settings.telemetry)

    def load(self, progress: Progress | None = None) -> None:
        """Load and warm every model, unless that is done."""
        if self._workers:
            return
        self._telemetry.open()
        try:
            for name, handler in self.handlers.named().items():
                handler.load()
                if progress:
                    progress(name)
            check_voices(self.handlers.tts, self.conversation.voices)
        except BaseException:
            self.close()
            raise
        self._asides = threading.Semaphore(voice_places(self.handlers.tts).spare)
        self._workers = (
            Worker("stt", REMOTE_THREADS if self.handlers.stt.remote else 1),
            Worker("llm", REMOTE_THREADS if self.handlers.llm.remote else 1),
        )

    def open(
        self,
        listener: Listener,
        options: Options | None = None,
        new_dialogue: Callable[[str, Rules, Options], Dialogue] = Dialogue,
    ) -> Session:
        """Start a conversation that shares nothing with the others but the weights."""
        session_id, handlers, inbox = secrets.token_hex(6), self.handlers, Inbox()

        def observe(event: Event) -> None:
            if isinstance(event, TurnReport):
                self._telemetry.record(session_id, event)
            elif isinstance(event, Closed):
                with self._lock:
                    del self._sessions[session_id]
            for observer in self.observers:
                observer(event)
            listener(event)

        with self._lock:
            if not self._workers:
                raise S2SError("The runtime is not loaded.")
            stt, llm = self._workers
            dialogue = new_dialogue(session_id, self._rules(), options or Options())
            jobs = Jobs(handlers, stt, llm, self._asides, inbox.put_result)
            session = Session(session_id, dialogue, inbox, jobs, handlers.vad.detector(), observe)
            self._sessions[session_id] = session
            session.thread.start()
        return session

    def close(self) -> None:
        """End every session and handler. A model that is stuck in a call is not waited for."""
        with self._lock:
            sessions, workers, self._workers = list(self._sessions.values()), self._workers, ()
        for session in sessions:
            session.close()
        for worker in workers:
            worker.close()
        deadline = time.monotonic() + CLOSING_TIME
        for thread in [session.thread for session in sessions] + [t for w in workers for t in w.threads]:
            thread.join(max(0.0, deadline - time.monotonic()))
        self._telemetry.close()
        for handler in self.handlers.named().values():
            handler.close()

    def __enter__(self) -> Self:
        self.load()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _rules(self) -> Rules:
        return Rules(
            self.turn_taking,
            self.speculation,
            self.conversation,
            sample_rate=self.handlers.tts.sample_rate,
            remote_llm=self.handlers.llm.remote,
            remote_stt=self.handlers.stt.remote,
            judges_sound=self.handlers.turn is not None,
            fullness=self._fullness,
        )

    def _fullness(self, prompt: Prompt) -> float:
        """A prompt that cannot be measured, such as one that the chat template refuses, fails as a reply."""
        try:
            return self.handlers.llm.fullness(prompt)
        except Exception:
            return 0.0
