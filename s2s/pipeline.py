"""A conversation between one microphone and one speaker."""

import threading
from collections.abc import Callable

from s2s.audio.local import LocalAudioStreamer
from s2s.config import Settings, load_settings
from s2s.contracts import (
    AudioStreamer,
    LLMHandler,
    Message,
    STTHandler,
    TTSHandler,
    TurnHandler,
    VADHandler,
)
from s2s.dialogue.commands import AddMessage, CancelReply, Command, CreateReply, Truncate
from s2s.dialogue.events import (
    Closed,
    Event,
    Refused,
    ReplyAudio,
    ReplyEnded,
    ReplyPaused,
    ReplyResumed,
    Silenced,
)
from s2s.dialogue.settings import Options, SpeculativeTurns
from s2s.runtime.handlers import Progress
from s2s.runtime.runtime import Runtime
from s2s.runtime.session import Session

POLL = 0.05


class SpeechToSpeechPipeline:
    """Whatever is not given comes from `settings`, which default to what suits this machine.

    `on_event` is called on the conversation's thread, so it must not block.
    """

    def __init__(
        self,
        *,
        vad_handler: VADHandler | None = None,
        stt_handler: STTHandler | None = None,
        llm_handler: LLMHandler | None = None,
        tts_handler: TTSHandler | None = None,
        turn_handler: TurnHandler | None = None,
        audio_streamer: AudioStreamer | None = None,
        speculative_turns: SpeculativeTurns | None = None,
        settings: Settings | None = None,
        on_event: Callable[[Event], None] | None = None,
    ) -> None:
        settings = settings or load_settings()
        self.runtime = Runtime.from_settings(
            settings,
            vad=vad_handler,
            stt=stt_handler,
            llm=llm_handler,
            tts=tts_handler,
            turn=turn_handler,
            speculation=speculative_turns,
        )
        self._streamer = audio_streamer or LocalAudioStreamer(**settings.audio.model_dump())
        self._on_event = on_event
        self._session: Session | None = None
        self._unsent: list[Command] = []
        self._lock = threading.Lock()
        self._input_over = threading.Event()
        self._stopping = False
        self._failure: Exception | None = None

    def load(self, progress: Progress | None = None) -> None:
        """Load the models now rather than in `run`."""
        self.runtime.load(progress)

    def run(self) -> None:
        """Converse until `stop`, Ctrl-C, or the input has ended and been answered; then close everything."""
        try:
            self.load()
            session = self.runtime.open(self._relay, Options(client_pauses=True))
            self._streamer.start(session.hear, self._input_ended, self.runtime.handlers.tts.sample_rate)
            with self._lock:
                self._session = session
            self._send()
            while not (self._stopping or (self._input_over.wait(POLL) and session.wait_idle(POLL))):
                pass
        finally:
            self.runtime.close()
            self._streamer.close()
        if self._failure:
            raise self._failure

    def send_text(self, text: str) -> None:
        """Say something by typing; it interrupts the reply. Text sent before `run` opens the conversation."""
        self._send(CancelReply(), AddMessage(Message("user", text)), CreateReply())

    def stop(self) -> None:
        """Make `run` return. Any thread may call this."""
        self._stopping = True

    def _send(self, *commands: Command) -> None:
        with self._lock:
            self._unsent += commands
            while self._session and self._unsent:
                self._session.send(self._unsent.pop(0))

    def _input_ended(self, failure: Exception | None) -> None:
        if failure:
            self._failure, self._stopping = failure, True
        self._input_over.set()

    def _relay(self, event: Event) -> None:
        match event:
            case ReplyAudio(_, samples):
                self._streamer.play(samples)
            case ReplyEnded(status="completed" | "cut_short" | "failed"):
                self._streamer.flush()
            case ReplyPaused():
                self._streamer.pause()
            case ReplyResumed():
                self._streamer.resume()
            case Silenced(item_id, sent):
                self._send(Truncate(item_id, sent - self._streamer.silence()))
            case Closed(failure):
                self._input_ended(failure)
            case Refused():  # only a cancel that found nothing to cancel
                return
        if self._on_event:
            self._on_event(event)
