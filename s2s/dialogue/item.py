"""One entry of the history: something said, a tool call, or a tool's result."""

from bisect import bisect_left
from dataclasses import dataclass, field

import regex

from s2s.contracts import Message, Role, ToolCall
from s2s.dialogue.events import ItemStatus

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_REST_OF_WORD = regex.compile(rf"(?<=\S)[^\s{_UNSPACED}]*")


@dataclass(eq=False)
class Item:
    id: str
    role: Role
    text: str = ""
    spoken: bool = False
    status: ItemStatus = "completed"
    call: ToolCall | None = None
    """The call that an assistant's item makes, or that a tool's item answers."""
    reply_id: str | None = None
    """The reply that made the call."""
    timed_out: bool = False
    """The user's turn was a long silence."""
    forgotten: bool = False
    """Left out of prompts. Clients can still name it."""
    marks: list[tuple[float, int]] = field(default_factory=list)
    """For a spoken reply: seconds of audio sent, and the characters that they say."""
    cut: int | None = None
    """How much of the text was heard, if not all."""

    @property
    def kept(self) -> str:
        return self.text[: self.cut].strip()

    @property
    def message(self) -> Message:
        text = self.kept if self.spoken else self.text
        if self.call and self.role == "tool":
            return Message("tool", text, call_id=self.call.id)
        return Message(self.role, text, (self.call,) if self.call else ())

    @property
    def characters(self) -> int:
        return len(self.text) + (len(self.call.arguments) if self.call else 0)

    @property
    def seconds(self) -> float:
        return self.marks[-1][0] if self.marks else 0.0

    def mark(self, seconds: float, characters: int) -> None:
        if self.marks and self.marks[-1][1] == characters:
            self.marks.pop()
        self.marks.append((seconds, characters))

    def reached(self, seconds: float) -> int:
        """The length of the text up to the end of the last word that had begun by this time."""
        if seconds <= 0 or not self.marks:
            return 0
        _, characters = self.marks[bisect_left(self.marks, (min(seconds, self.seconds), 0))]
        rest = _REST_OF_WORD.match(self.text, characters)
        return rest.end() if rest else characters

    def truncate(self, seconds: float) -> None:
        self.cut = self.reached(seconds)
