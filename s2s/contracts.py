"""What a handler is, and the values that handlers exchange with the pipeline.

A handler is built from its `Arguments` without touching a model, so that settings are checked first.
One handler serves every session; whatever belongs to one session is a value that the handler gives out.
"""

import re
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

Audio = NDArray[np.float32]
"""Mono samples between -1 and 1."""

LISTENING_RATE = 16_000
VAD_FRAME = 512


class S2SError(Exception):
    """A failure that the user can mend. Its message is one line that names the cause."""

    public: str | None = None
    """What callers are told instead, if the message holds more than they should know."""


class Busy(S2SError):
    """New work was refused so that the work under way stays on time."""


class Urgency(IntEnum):
    """Shared workers and cores serve the lowest first."""

    RUNNING_DRY = 0
    AWAITED = 1
    AHEAD = 2
    GUESS = 3
    SPARE = 4
    """Reading ahead and live captions, which wait altogether while the machine is strained."""


class Arguments(BaseModel):
    """A section of the settings. Each field's description is its documentation."""

    model_config = ConfigDict(extra="forbid", frozen=True)


def from_home(path: Path) -> Path:
    with suppress(RuntimeError):  # ~draft.wav names no user
        return path.expanduser()
    return path


File = Annotated[Path, AfterValidator(from_home)]
"""In a settings file, this and any other `Path` is relative to that file."""
PathOrName = Annotated[str, "a path, or the name of something to fetch"]
"""It is a path if it starts with a dot, ends in .onnx, or exists beside the settings file."""


class Handler(Protocol):
    def download(self) -> None:
        """Fetch and convert what `load` needs. With a warm cache this makes no network call."""

    def load(self) -> None:
        """Download, load, and run the model once, so that the first real call is quick."""

    def close(self) -> None:
        """End the handler's threads and connections."""


class VADHandler(Handler, Protocol):
    def detector(self) -> Callable[[Audio], float]:
        """One session's detector: the next `VAD_FRAME` samples in, the chance of speech out."""


class TurnHandler(Handler, Protocol):
    def finished(self, audio: Audio) -> float:
        """The chance, from its sound, that a turn is over."""


@dataclass(frozen=True)
class Transcript:
    text: str
    """Empty when the audio holds no speech."""
    language: str
    last_word: float = 1.0
    """The chance that the last word is right. A model that hears half a sentence may invent its end."""


class STTHandler(Handler, Protocol):
    @property
    def remote(self) -> bool:
        """Whether transcriptions are made elsewhere: they may cost money, and they run side by side."""

    def transcribe(self, audio: Audio, language: str | None = None, usual: str | None = None) -> Transcript:
        """`language` fixes the language. If it is detected, `usual` stands unless the audio is plain."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Mapping[str, Any]
    """A JSON Schema."""


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str
    """A JSON object."""
    id: str = ""
    """Given by the session, not by the LLM."""


Role = Literal["system", "user", "assistant", "tool"]
ToolChoice = Literal["auto", "none", "required"]


@dataclass(frozen=True)
class Message:
    """In a prompt, a message with `calls` is followed by one "tool" message for each of them, in order."""

    role: Role
    content: str
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    """The call that a "tool" message answers."""


@dataclass(frozen=True)
class Prompt:
    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    tool_choice: ToolChoice = "auto"
    parallel_calls: bool = True
    max_tokens: int | None = None


@dataclass(frozen=True)
class Usage:
    """Tokens, as the model counts them."""

    input: int = 0
    output: int = 0
    cached: int = 0
    """How many of the input tokens did not have to be read again."""
    cut_short: bool = False
    """The reply stopped at a limit on its length."""


class Chat(Protocol):
    """One session's line to the LLM. It may keep a cache, but the prompt is always given whole."""

    def prepare(self, prompt: Prompt) -> Iterable[None]:
        """Do now, in short steps, whatever makes a reply to a prompt that starts like this one quicker."""

    def reply(self, prompt: Prompt) -> Generator[str | ToolCall | Usage, None, None]:
        """The reply's text in pieces, and its calls, each whole; closing the generator abandons it.

        No step blocks for long: a piece is empty while the model is still reading or the server is silent.
        Each `Usage` replaces the one before, so an early one serves a reply that is abandoned.
        """


class LLMHandler(Handler, Protocol):
    @property
    def remote(self) -> bool:
        """Whether replies are computed elsewhere: they may cost money, and they run side by side."""

    @property
    def calls_tools(self) -> bool:
        """Known once it is loaded. A model that cannot call tools answers as if it had been given none."""

    def chat(self) -> Chat: ...

    def fullness(self, prompt: Prompt) -> float:
        """The share of the room for a prompt that this one takes."""


class TTSArguments(Arguments):
    streaming_chunk_size: int = Field(512, ge=64, le=48_000, description="Samples in each chunk of speech.")


class NamedVoice(Arguments):
    """A voice of the user's own, from a recording or from a description."""

    model_config = ConfigDict(str_strip_whitespace=True, str_min_length=1)

    recording: File | None = Field(None, description="A few seconds of the voice, in any ordinary file.")
    transcript: str | None = Field(None, description="The recording's words, for cloning in context.")
    description: str | None = Field(None, description="How the voice sounds, in words.")
    cloning: Literal["context", "embedding"] | None = Field(
        None, description="Unset: context for a recording with a transcript, else the quicker embedding."
    )

    @property
    def in_context(self) -> bool:
        """Such a voice must wait for a whole sentence, so it has to be asked for."""
        return self.cloning == "context" if self.cloning else bool(self.recording and self.transcript)

    @field_validator("transcript")
    @classmethod
    def _not_a_file(cls, transcript: str | None) -> str | None:
        if transcript and transcript.lower().endswith(".txt"):
            raise ValueError("give the words themselves, not a file")
        return transcript

    @model_validator(mode="before")
    @classmethod
    def _bare_text_says_neither(cls, given: object) -> object:
        return {} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.recording is None) == (self.description is None):
            raise ValueError('give either a recording or a description, as in {recording = "anna.wav"}')
        return self


class NamedVoicesArguments(TTSArguments):
    """For a model that takes voices from the settings. Clients choose by name, and never name a file."""

    voices: dict[str, NamedVoice] = Field(
        {}, description="Voices of your own, as name = {recording = FILE} or {description = TEXT}."
    )

    @field_validator("voices")
    @classmethod
    def _plainly_named(cls, voices: dict[str, NamedVoice]) -> dict[str, NamedVoice]:
        if not all(re.fullmatch(r"[^\s./\\]([^./\\\n]{0,62}\S)?", name) for name in voices):
            raise ValueError("a name has up to 64 characters, and no dot or slash")
        if len({name.lower() for name in voices}) < len(voices):
            raise ValueError("two names differ only in case, which clients may ignore")
        return voices


@dataclass(frozen=True)
class SpeechRequest:
    """How to say one utterance. `None` leaves a choice to the handler's settings."""

    voice: str | None = None
    language: str | None = None
    instructions: str | None = None
    speed: float = 1.0
    held: bool = False
    """A guess: make only its first audio, at the lowest priority, until `Utterance.release`."""
    background: bool = False
    """It is no part of a call, so it waits for the utterances that are."""


@dataclass(frozen=True)
class SpeechChunk:
    samples: Audio
    """`streaming_chunk_size` samples; only the last chunk before a wait for text or the end is shorter."""
    spoken: int
    """About how many characters of the utterance's text have been said by the end of this chunk."""
    waited: float = 0.0
    """Seconds for which the utterance's first audio waited behind other utterances."""


@dataclass(frozen=True)
class SpeechEnd:
    error: Exception | None = None


SpeechListener = Callable[[SpeechChunk | SpeechEnd], None]
"""Called on the handler's thread, so it must not block. `SpeechEnd` comes last and once, cancelled or not."""


class Utterance(Protocol):
    """Speech under way. Any thread may call these; none blocks, and all are harmless after the end."""

    def write(self, text: str) -> None:
        """Add text, cut anywhere."""

    def finish(self) -> None:
        """No more text will come."""

    def release(self) -> None:
        """A held utterance starts playing now."""

    def cancel(self) -> None: ...


class TTSHandler(Handler, Protocol):
    @property
    def sample_rate(self) -> int: ...

    @property
    def voices(self) -> Sequence[str]:
        """The names that `SpeechRequest.voice` accepts, the default first. Known before `load`."""

    def speak(self, request: SpeechRequest, listener: SpeechListener) -> Utterance:
        """Raises `Busy` past capacity, and `S2SError` for a voice or language that the model lacks.

        What only a server can know comes as the error of `SpeechEnd`, even if there is no text.
        """


@runtime_checkable
class Bounded(Protocol):
    """A TTS handler that says when it would be `Busy`, so that a server admits no more than it can serve."""

    @property
    def capacity(self) -> int:
        """Utterances under way at once. Known after `load`."""


Transcribe = Callable[[Audio], Transcript]


@runtime_checkable
class NeedsTranscripts(Protocol):
    """A TTS handler that has to know the words in its voices' recordings."""

    def transcribe_with(self, transcribe: Transcribe) -> None:
        """Lends it the pipeline's STT, which it may call during `load`."""


class Hear(Protocol):
    def __call__(self, samples: Audio, echo: bool = False) -> None:
        """`echo` says that what the speaker has just played may be all that there is to hear in them."""


class AudioStreamer(Protocol):
    """A microphone and a speaker, or their stand-ins. Both run in real time; no call blocks for long."""

    def start(self, hear: Hear, ended: Callable[[Exception | None], None], rate: int) -> None:
        """Pass input to `hear` at `LISTENING_RATE`, and expect replies at `rate`.

        Call `ended` if the input fails or runs out. After running out, pass silence until closed.
        """

    def play(self, samples: Audio) -> None: ...

    def flush(self) -> None:
        """The reply is whole: play its last samples too."""

    def pause(self) -> None:
        """Fade out, and keep what has not been played."""

    def resume(self) -> None:
        """Fade in where the pause began."""

    def silence(self) -> float:
        """Drop what has not been played, end a pause, and return the length dropped in seconds."""

    def close(self) -> None: ...
