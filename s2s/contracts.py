"""What a handler is, and the values that handlers exchange with the pipeline.

A handler is built from its `Arguments` without touching a model, so that settings are checked first.
One handler serves every session; whatever belongs to one session is a value that the handler gives out.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

Audio = NDArray[np.float32]
"""Mono samples between -1 and 1."""

LISTENING_RATE = 16_000
VAD_FRAME = 512


class S2SError(Exception):
    """A failure that the user can mend. Its message is one line that names the cause."""


class Busy(S2SError):
    """New work was refused so that the work under way stays on time."""


class Arguments(BaseModel):
    """A section of the settings. Each field's description is its documentation."""

    model_config = ConfigDict(extra="forbid", frozen=True)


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
    def transcribe(self, audio: Audio, language: str | None = None, usual: str | None = None) -> Transcript:
        """`language` fixes the language. If it is detected, `usual` stands unless the audio is plain."""


Role = Literal["system", "user", "assistant"]


@dataclass(frozen=True)
class Message:
    role: Role
    content: str


class Chat(Protocol):
    """One session's line to the LLM. It may keep a cache, but the messages are always given whole."""

    def prepare(self, messages: Sequence[Message]) -> Iterable[None]:
        """Do now, in short steps, whatever makes a reply to messages that start like these quicker."""

    def reply(self, messages: Sequence[Message], max_tokens: int | None = None) -> Generator[str, None, None]:
        """The reply in pieces; closing the generator abandons it.

        No step blocks for long: a piece is empty while the model is still reading or the server is silent.
        """


class LLMHandler(Handler, Protocol):
    @property
    def remote(self) -> bool:
        """Whether replies are computed elsewhere: they may cost money, and they run side by side."""

    def chat(self) -> Chat: ...

    def fullness(self, messages: Sequence[Message]) -> float:
        """The share of the room for a prompt that these messages take."""


class TTSArguments(Arguments):
    streaming_chunk_size: int = Field(512, ge=64, le=48_000, description="Samples in each chunk of speech.")


@dataclass(frozen=True)
class SpeechRequest:
    """How to say one utterance. `None` leaves a choice to the handler's settings."""

    voice: str | None = None
    language: str | None = None
    instructions: str | None = None
    speed: float = 1.0
    held: bool = False
    """A guess: make only its first audio, at the lowest priority, until `Utterance.release`."""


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
        """The names that `SpeechRequest.voice` accepts, the default first."""

    def speak(self, request: SpeechRequest, listener: SpeechListener) -> Utterance:
        """Raises `Busy` past capacity, and `S2SError` for a voice or language that the model lacks."""


class AudioStreamer(Protocol):
    """A microphone and a speaker, or their stand-ins. Both run in real time; no call blocks for long."""

    def start(
        self, hear: Callable[[Audio], None], ended: Callable[[Exception | None], None], rate: int
    ) -> None:
        """Pass input to `hear` at `LISTENING_RATE`, and expect replies at `rate`.

        Call `ended` if the input fails or runs out. After running out, pass silence until closed.
        """

    def play(self, samples: Audio) -> None: ...

    def flush(self) -> None:
        """The reply is whole: play its last samples too."""

    def silence(self) -> float:
        """Drop what has not been played, and return its length in seconds."""

    def close(self) -> None: ...
