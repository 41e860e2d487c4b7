"""What a session tells its client. Speculation never shows here.

A spoken turn gives `SpeechStarted`, `SpeechStopped`, `TurnCommitted` and `Transcribed`, under one item id.
Noise may stop after the second; a manual turn starts at the third.
A reply gives `ReplyStarted`, then text and audio, then one `ReplyEnded`, before the next reply starts.
"""

from dataclasses import dataclass
from typing import Literal

from s2s.contracts import Audio, Message
from s2s.dialogue.commands import Command, CreateReply

ReplyStatus = Literal["completed", "interrupted", "cancelled", "failed"]
Refusal = Literal[
    "no_audio", "reply_active", "no_reply", "unknown_reply", "unknown_item", "duplicate_item", "not_speech"
]


@dataclass(frozen=True)
class Event:
    pass


@dataclass(frozen=True)
class SpeechStarted(Event):
    item_id: str
    audio_start: float
    """Seconds into all the audio that the session has heard, pre-roll included."""


@dataclass(frozen=True)
class SpeechStopped(Event):
    item_id: str
    audio_end: float


@dataclass(frozen=True)
class TurnCommitted(Event):
    item_id: str
    previous_id: str | None


@dataclass(frozen=True)
class Transcribed(Event):
    item_id: str
    text: str
    seconds: float
    error: str | None = None


@dataclass(frozen=True)
class AudioCleared(Event):
    pass


@dataclass(frozen=True)
class MessageAdded(Event):
    item_id: str
    previous_id: str | None
    message: Message


@dataclass(frozen=True)
class ReplyStarted(Event):
    reply_id: str
    item_id: str
    previous_id: str | None
    request: CreateReply | None
    """`None` when the session answers a turn unasked."""


@dataclass(frozen=True)
class ReplyText(Event):
    reply_id: str
    text: str


@dataclass(frozen=True)
class ReplyAudio(Event):
    """Speech at the TTS handler's rate, sent a little ahead of its playback; unpaced with manual turns."""

    reply_id: str
    samples: Audio


@dataclass(frozen=True)
class ReplyEnded(Event):
    reply_id: str
    status: ReplyStatus
    text: str
    """What the history keeps."""
    error: str | None = None


@dataclass(frozen=True)
class Silenced(Event):
    """Drop whatever of this reply is still to be played. It can come after the reply has ended."""

    item_id: str
    sent: float
    """Seconds of its audio that were sent."""


@dataclass(frozen=True)
class Truncated(Event):
    item_id: str
    seconds: float
    text: str


@dataclass(frozen=True)
class Refused(Event):
    command: Command
    reason: Refusal


@dataclass(frozen=True)
class TurnReport(Event):
    """Where one reply's time went, in seconds; `None` for a stage that did not run.

    It follows `ReplyEnded`. Each stage's latency includes its wait in the queue.
    """

    reply_id: str
    status: ReplyStatus
    vad_latency: float | None
    """From the user's last speech sample to the pause being noticed."""
    stt_latency: float | None
    stt_wait: float | None
    llm_latency: float | None
    """From the request to the first text."""
    llm_wait: float | None
    tts_latency: float | None
    """From the first text in to the first audible sample."""
    tts_wait: float | None
    hold_latency: float | None
    """How long finished audio waited until the turn was surely over."""
    first_audio_latency: float | None
    """From the user's last speech sample, or a typed request, to the first sound."""
    discarded_guesses: int
    discarded_tokens: int
    underruns: int
    heard: str
    said: str


@dataclass(frozen=True)
class Closed(Event):
    """The last event of a session."""

    error: Exception | None = None
