"""What a client may ask of its session, beside hearing audio."""

from dataclasses import dataclass, field

from s2s.contracts import Message
from s2s.dialogue.settings import Options


@dataclass(frozen=True)
class Command:
    tag: object = field(default=None, kw_only=True)
    """The sender's own mark. It comes back in the events that carry their command."""


@dataclass(frozen=True)
class Configure(Command):
    options: Options


@dataclass(frozen=True)
class CommitAudio(Command):
    """End the user's turn now. It starts no reply."""


@dataclass(frozen=True)
class ClearAudio(Command):
    """Forget the turn under way."""


@dataclass(frozen=True)
class AddMessage(Command):
    """Append typed text to the history. It starts no reply."""

    message: Message
    item_id: str | None = None


@dataclass(frozen=True)
class CreateReply(Command):
    """Answer the history, once every committed turn has its transcript."""

    instructions: str | None = None
    max_tokens: int | None = None


@dataclass(frozen=True)
class CancelReply(Command):
    reply_id: str | None = None


@dataclass(frozen=True)
class Truncate(Command):
    """Report how much of a reply was played, during it or after. Without a report, the clock decides."""

    item_id: str
    seconds: float
