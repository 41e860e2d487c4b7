"""From items to a prompt that any LLM accepts, in whatever order things happened."""

from collections.abc import Sequence
from itertools import groupby

from s2s.contracts import Message, Prompt, Role
from s2s.dialogue.item import Item
from s2s.dialogue.settings import Options

NO_RESULT_YET = "The tool has not answered yet."
LONG_SILENCE = "(The user has been silent for a while.)"


def compose(options: Options, items: Sequence[Item], turn: str = "") -> Prompt:
    """`turn` is the user's newest words.

    Neighbours of one role are joined, because chat templates want roles to alternate. A call moves to where
    its result came in, so that the two are always adjacent and a late result is the newest thing to answer.
    """
    whole = [Item("", "system", options.instructions or ""), *items, Item("", "user", turn)]
    results = {item.call.id: item for item in whole if item.call and item.role == "tool"}
    parts = (
        item for item in whole if (results.get(item.call.id, item) is item if item.call else _text(item))
    )
    messages: list[Message] = []
    for (role, _), run in groupby(parts, _kind):
        if role == "tool":
            preamble = messages.pop().content if messages and messages[-1].role == "assistant" else ""
            messages += _calls_and_results(preamble, list(run))
        else:
            messages.append(Message(role, " ".join(map(_text, run))))
    return Prompt(messages, options.tools, options.tool_choice, options.parallel_calls, options.max_tokens)


def _kind(item: Item) -> tuple[Role, str | None]:
    return "tool" if item.call else item.role, item.reply_id


def _text(item: Item) -> str:
    return LONG_SILENCE if item.timed_out else item.kept


def _calls_and_results(preamble: str, items: list[Item]) -> list[Message]:
    pairs = [(item.call, item.text if item.role == "tool" else NO_RESULT_YET) for item in items if item.call]
    results = (Message("tool", result, call_id=call.id) for call, result in pairs)
    return [Message("assistant", preamble, tuple(call for call, _ in pairs)), *results]
