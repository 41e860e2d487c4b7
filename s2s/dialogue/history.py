"""What has been said, as far as the user heard it."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, takewhile

from s2s.contracts import Message, Prompt
from s2s.dialogue.commands import FIRST
from s2s.dialogue.events import Refusal
from s2s.dialogue.item import Item
from s2s.dialogue.prompt import compose
from s2s.dialogue.settings import Options

# Trimming changes the start of the prompt and so voids the LLM's cache: it is done rarely, and deeply.
CROWDED = 0.75
ROOMY = 0.4
MAX_ITEMS = 1000
MAX_CHARACTERS = 1_000_000


class Refuse(Exception):
    """A command cannot be obeyed. Nothing has been changed."""

    def __init__(self, reason: Refusal) -> None:
        self.reason = reason


class History:
    def __init__(self, fullness: Callable[[Prompt], float]) -> None:
        self._fullness = fullness
        self._items: list[Item] = []

    @property
    def last(self) -> Item | None:
        return self._items[-1] if self._items else None

    @property
    def awaits_result(self) -> bool:
        """Whether a call since the user's last turn is unanswered."""
        recent = list(takewhile(lambda item: item.role != "user", reversed(self._items)))
        answered = {item.call for item in recent if item.role == "tool"}
        return any(item.call and item.call not in answered for item in recent)

    def __contains__(self, item: Item) -> bool:
        return item in self._items

    def find(self, item_id: str) -> Item:
        for item in reversed(self._items):
            if item.id == item_id:
                return item
        raise Refuse("unknown_item")

    def add(self, item: Item, after: Item | None = None) -> str | None:
        """Insert after that item if it is still here, or else last. Returns the id of the item before."""
        return self._insert(
            item, self._items.index(after) + 1 if after and after in self else len(self._items)
        )

    def add_message(self, message: Message, item_id: str, after: str | None) -> tuple[Item, str | None]:
        """A client's own item, and the id of the one before it."""
        if item_id == FIRST or any(item.id == item_id for item in self._items):
            raise Refuse("duplicate_item")
        item = _as_item(message, item_id, self._items)
        if message.calls and _find_call(message.calls[0].id, self._items):
            raise Refuse("duplicate_call")
        if after == FIRST:
            return item, self._insert(item, 0)
        return item, self.add(item, None if after is None else self.find(after))

    def remove(self, item: Item) -> None:
        self._items.remove(item)

    def select(self, context: Sequence[Message | str]) -> list[Item]:
        """The items that a client names or spells out, for a prompt of its own."""
        items: list[Item] = []
        for part in context:
            items.append(
                self.find(part) if isinstance(part, str) else _as_item(part, "", self._items + items)
            )
        if sum(item.characters for item in items) > MAX_CHARACTERS:
            raise Refuse("too_long")
        return items

    def prompt(self, options: Options, turn: str = "") -> Prompt:
        return compose(options, self._remembered(), turn)

    def fitting_prompt(self, options: Options, turn: str) -> Prompt:
        """It leaves out what has no room under these options, and forgets nothing."""
        items = self._remembered()
        return compose(options, _without(items, self._excess(options, items, turn, 1.0)), turn)

    def trim(self, options: Options) -> None:
        for item in self._excess(options, self._remembered(), "", CROWDED):
            item.forgotten, item.marks = True, item.marks[-1:]

    def forget_closing_noise(self) -> bool:
        """Whether all that has come since the last reply is turns without a word. They count only once."""
        said = (item for item in reversed(self._remembered()) if item.role != "assistant" or item.kept)
        fresh = list(takewhile(lambda item: item.role != "assistant", said))
        if any(item.text or item.call or item.timed_out for item in fresh):
            return False
        for item in fresh:
            item.forgotten = True
        return bool(fresh)

    def _excess(self, options: Options, items: list[Item], turn: str, limit: float) -> list[Item]:
        """What must go if the items fill over `limit` of the room that instructions and tools leave."""

        def fullness(gone: list[Item]) -> float:
            return self._fullness(compose(options, _without(items, gone), turn))

        if (full := fullness([])) <= limit:
            return []
        fixed = self._fullness(compose(options, ())) if options.instructions or options.tools else 0
        if full <= fixed + limit * (1 - fixed):
            return []

        def fewest(gone: list[Item], spare: list[Item], cuts: list[int]) -> list[Item]:
            enough = bisect_left(
                cuts, True, key=lambda cut: fullness(gone + spare[:cut]) <= fixed + ROOMY * (1 - fixed)
            )
            return gone + spare[: [*cuts, len(spare)][enough]]

        questions = [index for index, item in enumerate(items) if item.role == "user"]
        newest_question = len(items) if turn else max(questions, default=-1)
        old = _expendable_first(items[: max(newest_question, 0)])
        gone = fewest([], old, [index for index, item in enumerate(old) if item.role in ("user", "system")])
        if fullness(gone) <= 1:
            return gone
        since = items[newest_question + 1 : -1]  # such as many rounds of tools
        return fewest(gone, since, [index for index, item in enumerate(since) if item.role != "tool"])

    def _remembered(self) -> list[Item]:
        return [item for item in self._items if not item.forgotten]

    def _insert(self, item: Item, index: int) -> str | None:
        previous = self._items[index - 1].id if index else None
        self._items.insert(index, item)
        surplus = sum(each.characters for each in self._items) - MAX_CHARACTERS
        if len(self._items) > MAX_ITEMS or surplus > 0:  # half goes, so that this is rare
            others = _expendable_first(_without(self._items, [item]))
            freed = list(accumulate(each.characters for each in others))
            count = bisect_left(freed, surplus + MAX_CHARACTERS // 2) + 1 if surplus > 0 else MAX_ITEMS // 2
            self._items = _without(self._items, others[:count])
        return previous


def _as_item(message: Message, item_id: str, earlier: Sequence[Item]) -> Item:
    if message.role != "tool":
        return Item(item_id, message.role, message.content, call=next(iter(message.calls), None))
    if not (asking := _find_call(message.call_id, earlier)):
        raise Refuse("unknown_call")
    return Item(item_id, "tool", message.content, call=asking.call, reply_id=asking.reply_id)


def _find_call(call_id: str | None, items: Sequence[Item]) -> Item | None:
    calls = (item for item in reversed(items) if item.role == "assistant")
    return next((item for item in calls if item.call and item.call.id == call_id), None)


def _expendable_first(items: Iterable[Item]) -> list[Item]:
    """The oldest first, but a client's system messages last."""
    return sorted(items, key=lambda item: item.role == "system")


def _without(items: Iterable[Item], unwanted: Iterable[Item]) -> list[Item]:
    gone = set(unwanted)
    return [item for item in items if item not in gone]
