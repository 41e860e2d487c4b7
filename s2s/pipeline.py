"""A conversation between one microphone and one speaker, on models in this process."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from s2s.client.conversation import Conversation, Line
from s2s.client.journal import JournaledDialogue
from s2s.client.tools import Function
from s2s.config import Settings, load_settings
from s2s.contracts import (
    AudioStreamer,
    LLMHandler,
    S2SError,
    STTHandler,
    TTSHandler,
    TurnHandler,
    VADHandler,
)
from s2s.dialogue.dialogue import Dialogue
from s2s.dialogue.events import Event
from s2s.dialogue.settings import Options, SpeculativeTurns
from s2s.runtime.handlers import Progress
from s2s.runtime.runtime import Runtime


class SpeechToSpeechPipeline(Conversation):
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
        tools: Iterable[Function] = (),
        options: Options | None = None,
        record: Path | str | None = None,
        settings: Settings | None = None,
        on_event: Callable[[Event], None] | None = None,
    ) -> None:
        settings = settings or load_settings()
        super().__init__(settings, audio_streamer, tools, options, record, on_event)
        self.runtime = Runtime.from_settings(
            settings,
            vad=vad_handler,
            stt=stt_handler,
            llm=llm_handler,
            tts=tts_handler,
            turn=turn_handler,
            speculation=speculative_turns,
        )

    def load(self, progress: Progress | None = None) -> None:
        self.runtime.load(progress)
        if self._options.tools and not self.runtime.handlers.llm.calls_tools:
            self.runtime.close()
            raise S2SError(
                "This LLM cannot call tools. Set llm.model to one that can, "
                "such as HuggingFaceTB/SmolLM2-1.7B-Instruct or Qwen/Qwen2.5-1.5B-Instruct."
            )

    @property
    def _rate(self) -> int:
        return self.runtime.handlers.tts.sample_rate

    def _open(self) -> Line:
        dialogue = partial(JournaledDialogue, self._recorder.note) if self._recorder else Dialogue
        return self.runtime.open(self._relay, self._options, dialogue)

    def _close(self) -> None:
        self.runtime.close()
