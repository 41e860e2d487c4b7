"""What a session tells its client. Speculation never shows here.

A spoken turn gives `SpeechStarted`, `SpeechStopped`, `TurnCommitted` and `Transcribed`, under one item id.
Noise may stop after the second; a manual turn starts at the third.
Speech over a reply shows only as `ReplyPaused` until it is sure to be an interruption.
A reply gives `ReplyStarted`; then `ReplyItemAdded`, text and audio if it has words, and `ToolCalled` for each
call; then one `ReplyEnded`, before the next reply starts. Only asides overlap other replies.
"""

from dataclasses import dataclass
from typing import Literal

from s2s.contracts import Audio, Message, ToolCall, Usage
from s2s.dialogue.commands import Command, CreateReply
from s2s.dialogue.settings import Options

ReplyStatus = Literal["completed", "cut_short", "interrupted", "cancelled", "failed"]
ItemStatus = Literal["in_progress", "completed", "incomplete"]
Refusal = Literal[
    "no_audio",
    "reply_active",
    "too_many_replies",
    "no_reply",
    "unknown_reply",
    "unknown_item",
    "duplicate_item",
    "unknown_call",
    "duplicate_call",
    "not_speech",
    "too_long",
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
class Caption(Event):
    """All the words so far of the turn under way, with `Options.captions`. Later ones may differ."""

    item_id: str
    text: str


@dataclass(frozen=True)
class TimedOut(Event):
    """`Options.idle_timeout` has passed. The silence is committed as a turn with no words."""

    item_id: str
    audio_start: float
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
    spoken: bool = False


@dataclass(frozen=True)
class Retrieved(Event):
    item_id: str
    message: Message
    spoken: bool
    status: ItemStatus


@dataclass(frozen=True)
class Deleted(Event):
    item_id: str


@dataclass(frozen=True)
class ReplyStarted(Event):
    reply_id: str
    request: CreateReply | None
    """`None` when the session answers a turn unasked."""
    options: Options
    """Those that hold for this reply."""


@dataclass(frozen=True)
class ReplyItemAdded(Event):
    """The reply has words, and this item holds them."""

    reply_id: str
    item_id: str
    previous_id: str | None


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
class ToolCalled(Event):
    """From here on the reply's audio is not paced, so that a client which waits for its end is not kept."""

    reply_id: str
    item_id: str
    previous_id: str | None
    call: ToolCall


@dataclass(frozen=True)
class ReplyPaused(Event):
    """The user may be speaking. `ReplyResumed` or `Silenced` follows, perhaps after the reply has ended."""

    reply_id: str


@dataclass(frozen=True)
class ReplyResumed(Event):
    reply_id: str


@dataclass(frozen=True)
class ReplyEnded(Event):
    reply_id: str
    status: ReplyStatus
    text: str
    """What the history keeps."""
    usage: Usage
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
class Reached(Event):
    mark: Command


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
