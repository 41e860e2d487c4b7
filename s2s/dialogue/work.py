"""The work that a dialogue asks of the models, and what comes back.

A job has a number. Results of a job that the dialogue no longer knows are dropped,
so nothing depends on a cancel arriving in time.
"""

from dataclasses import dataclass
from itertools import count

from s2s.contracts import (
    Audio,
    Prompt,
    S2SError,
    SpeechChunk,
    SpeechEnd,
    SpeechRequest,
    ToolCall,
    Transcript,
    Urgency,
    Usage,
)
from s2s.dialogue.events import Event


@dataclass(frozen=True)
class Work:
    job: int


@dataclass(frozen=True)
class Transcribe(Work):
    audio: Audio
    language: str | None
    usual: str | None
    urgency: Urgency


@dataclass(frozen=True)
class Judge(Work):
    """Ask the turn model whether this audio sounds finished."""

    audio: Audio


@dataclass(frozen=True)
class Prepare(Work):
    """Let the LLM read ahead."""

    prompt: Prompt


@dataclass(frozen=True)
class Answer(Work):
    """Start the LLM and open an utterance, unless the reply is text alone."""

    prompt: Prompt
    speech: SpeechRequest | None
    urgency: Urgency
    apart: bool
    """It runs beside the session's other replies, so it cannot share their cache."""


@dataclass(frozen=True)
class Write(Work):
    text: str


@dataclass(frozen=True)
class Finish(Work):
    """The utterance has all its text."""


@dataclass(frozen=True)
class Release(Work):
    """The guess was right."""


@dataclass(frozen=True)
class Prioritize(Work):
    urgency: Urgency


@dataclass(frozen=True)
class Cancel(Work):
    pass


@dataclass(frozen=True)
class Frame:
    """A few milliseconds from the microphone."""

    samples: Audio
    chance: float
    """That they are speech."""
    at: float
    """When they arrived."""
    echo: bool = False
    """They may hold nothing but what the speaker has just played."""


@dataclass(frozen=True)
class Began:
    """The job has left its queue."""


@dataclass(frozen=True)
class Generated:
    """The LLM's reply is whole."""


Outcome = (
    Began | Transcript | float | str | ToolCall | Usage | Generated | SpeechChunk | SpeechEnd | Exception
)
"""A float is the turn model's chance, and a string is the LLM's next piece."""


@dataclass(frozen=True)
class Result:
    job: int
    outcome: Outcome


def describe(error: Exception) -> str:
    """What a client may be told. Only our own errors are known to hold nothing private."""
    if isinstance(error, S2SError):
        return error.public or str(error)
    return f"A model failed with {type(error).__name__}; see the log."


class Outbox:
    """Collects one step's effects, and gives out a session's job numbers and ids."""

    def __init__(self, session_id: str) -> None:
        self._session_id = session_id
        self._numbers = count(1)
        self._effects: list[Work | Event] = []

    def new_job(self) -> int:
        return next(self._numbers)

    def new_id(self, kind: str) -> str:
        return f"{kind}_{self._session_id}{next(self._numbers)}"

    def put(self, effect: Work | Event) -> None:
        self._effects.append(effect)

    def take(self) -> list[Work | Event]:
        effects, self._effects = self._effects, []
        return effects
