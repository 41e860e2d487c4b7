"""What a client may ask of its session, beside hearing audio."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from s2s.contracts import Audio, Message
from s2s.dialogue.settings import Options

FIRST = "root"
"""In place of an item's id: before all the others."""


@dataclass(frozen=True)
class Command:
    tag: object = field(default=None, kw_only=True)
    """The sender's own mark. It comes back in the events that carry their command."""


@dataclass(frozen=True)
class Mark(Command):
    """Changes nothing, and comes back as `Reached` once the commands before it have been answered."""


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
class Pace(Command):
    """Send audio further ahead than `conversation.playback_lead`, for a network whose delay varies."""

    extra: float


@dataclass(frozen=True)
class AddMessage(Command):
    """Add text, one tool call or a tool's result to the history. It starts no reply."""

    message: Message
    item_id: str | None = None
    after: str | None = None
    """An item's id or `FIRST`; by default it goes last."""
    audio: Audio | None = None
    """A user's speech at `LISTENING_RATE`. Its transcript is added to the message's text."""


@dataclass(frozen=True)
class Retrieve(Command):
    item_id: str


@dataclass(frozen=True)
class Delete(Command):
    item_id: str


@dataclass(frozen=True)
class CreateReply(Command):
    """Answer the history, once every committed turn has its transcript.

    After a new tool result, it waits until neither the user nor the agent is speaking.
    """

    options: Options | None = None
    """In place of the session's, for this reply."""
    context: Sequence[Message | str] | None = None
    """Messages and items' ids to answer in place of the history."""
    aside: bool = False
    """Leave the reply out of the history. It runs beside the others, unpaced, and speech does not stop it."""


@dataclass(frozen=True)
class CancelReply(Command):
    reply_id: str | None = None


@dataclass(frozen=True)
class Truncate(Command):
    """Report how much of a reply was played, during it or after. Without a report, the clock decides."""

    item_id: str
    seconds: float
