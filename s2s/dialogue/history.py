"""What has been said, as far as the user heard it."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby, takewhile

import regex

from s2s.contracts import Message, Role

# Trimming changes the start of the prompt and so voids the LLM's cache: it is done rarely, and deeply.
CROWDED = 0.75
ROOMY = 0.4
MAX_ITEMS = 1000

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_REST_OF_WORD = regex.compile(rf"(?<=\S)[^\s{_UNSPACED}]*")


@dataclass
class Item:
    id: str
    role: Role
    text: str = ""
    spoken: bool = False
    marks: list[tuple[float, int]] = field(default_factory=list)
    """For a spoken reply: seconds of audio sent, and the characters that they say."""
    cut: int | None = None
    """How much of the text was heard, if not all."""

    @property
    def kept(self) -> str:
        return self.text[: self.cut].strip()

    @property
    def seconds(self) -> float:
        return self.marks[-1][0] if self.marks else 0.0

    def mark(self, seconds: float, characters: int) -> None:
        if self.marks and self.marks[-1][1] == characters:
            self.marks.pop()
        self.marks.append((seconds, characters))

    def truncate(self, seconds: float) -> None:
        """Keep the words that had begun by this time."""
        if seconds <= 0 or not self.marks:
            self.cut = 0
            return
        _, characters = self.marks[bisect_left(self.marks, (min(seconds, self.seconds), 0))]
        rest = _REST_OF_WORD.match(self.text, characters)
        self.cut = rest.end() if rest else characters


class History:
    def __init__(self, fullness: Callable[[Sequence[Message]], float]) -> None:
        self._fullness = fullness
        self._items: dict[str, Item] = {}

    def get(self, item_id: str) -> Item | None:
        return self._items.get(item_id)

    def only_noise_before(self, reply: Item) -> bool:
        """Whether the user has taken turns since the last reply, and none of them held a word."""
        earlier = list(takewhile(lambda item: item is not reply, self._items.values()))
        fresh = takewhile(lambda item: item.role != "assistant" or not item.kept, reversed(earlier))
        turns = [item.text for item in fresh if item.role == "user"]
        return bool(turns) and not any(turns)

    def append(self, item: Item) -> str | None:
        """Returns the id of the item before it."""
        previous = next(reversed(self._items), None)
        self._items[item.id] = item
        if len(self._items) > MAX_ITEMS:
            self._items = self._without(self._oldest(MAX_ITEMS)[: MAX_ITEMS // 2])
        return previous

    def messages(self, instructions: str, turn: str = "") -> list[Message]:
        """The prompt, with `turn` as the user's newest words."""
        return _prompt(instructions, self._items.values(), turn)

    def trim(self, instructions: str, limit: float, turn: str = "") -> None:
        """If the exchanges fill over `limit` of the room that the instructions leave, forget old ones."""
        fullness = self._fullness(self.messages(instructions, turn))
        if fullness <= limit:
            return
        fixed = self._fullness(_prompt(instructions, (), "")) if instructions else 0
        if fullness <= fixed + limit * (1 - fixed):
            return
        questions = [index for index, item in enumerate(self._items.values()) if item.role == "user"]
        old = self._oldest(len(self._items) if turn else max(questions, default=0))
        exchanges = [index for index, item in enumerate(old) if item.role != "assistant"]

        def roomy(start: int) -> bool:
            rest = _prompt(instructions, self._without(old[:start]).values(), turn)
            return self._fullness(rest) <= fixed + ROOMY * (1 - fixed)

        start = [*exchanges, len(old)][bisect_left(exchanges, True, key=roomy)]
        self._items = self._without(old[:start])

    def _oldest(self, count: int) -> list[Item]:
        """In the order in which to forget them: a client's system messages go last."""
        return sorted(list(self._items.values())[:count], key=lambda item: item.role == "system")

    def _without(self, items: list[Item]) -> dict[str, Item]:
        gone = {item.id for item in items}
        return {item.id: item for item in self._items.values() if item.id not in gone}


def _prompt(instructions: str, items: Iterable[Item], turn: str) -> list[Message]:
    """Neighbours of one role are joined, because chat templates want roles to alternate."""
    said = (Message(item.role, item.kept) for item in items)
    parts = (part for part in (Message("system", instructions), *said, Message("user", turn)) if part.content)
    runs = groupby(parts, key=lambda part: part.role)
    return [Message(role, " ".join(part.content for part in run)) for role, run in runs]
