"""Tool calls in a local model's output, found by transformers' streaming response parser."""

import json
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Self

from s2s.contracts import S2SError, ToolCall

from ..chat_format import Json, json_object

_FIELD = "tool_calls"


class BrokenCall(S2SError):
    def __init__(self) -> None:
        super().__init__(
            "The LLM wrote a tool call that cannot be read. A larger llm.model does so less often."
        )


@dataclass(frozen=True)
class CallFormat:
    field: Mapping[str, Any]
    opening: str
    """What comes before the tool's name. A reply that starts with this is a call."""

    @classmethod
    def of(cls, written: str, call: ToolCall, tools: Sequence[Json], settings: Json) -> Self | None:
        """The format in which `written` is `call`. The tokenizer's `settings` may bring their own."""
        own = (settings.get("response_template") or {}).get("fields", {}).get(_FIELD)
        known = tomllib.loads((files(__package__) / "call_formats.toml").read_text("utf-8"))
        for field in filter(None, [own, *known.values()]):
            with suppress(BrokenCall):
                reader = CallReader(field, tools)
                if call in [*reader.push(written), *reader.flush()]:
                    return cls(field, written.partition(call.name)[0])
        return None


class CallReader:
    """Parts one reply into words and whole calls. What may be the start of a call is held back."""

    def __init__(self, field: Mapping[str, Any], tools: Sequence[Json]) -> None:
        from transformers.utils.chat_parsing import ResponseParser

        stray_close = {"close": field["close"]} if "close" in field else {}  # is dropped too
        fields = {_FIELD: {**field, "repeats": True}, "words": stray_close}
        template = {"start_anchor_pattern": "^", "fields": fields}
        self._parser = ResponseParser(template, prefix="", tools=list(tools))

    def push(self, text: str) -> list[str | ToolCall]:
        try:
            return list(_pieces(self._parser.feed(text)))
        except (ValueError, KeyError) as error:
            raise BrokenCall from error

    def flush(self) -> list[str | ToolCall]:
        try:
            return list(_pieces(self._parser.finalize()[1]))
        except (ValueError, KeyError) as error:
            raise BrokenCall from error


def _pieces(events: list[Json]) -> Iterator[str | ToolCall]:
    for event in events:
        if event["field"] == _FIELD and event["type"] == "region_close":
            yield from _calls(event["value"])
        elif event["field"] != _FIELD and event["type"] == "region_chunk":
            yield event["text"]


def _calls(value: Any) -> Iterator[ToolCall]:
    match value:
        case list():
            for each in value:
                yield from _calls(each)
        case {"function": dict(call)}:
            yield from _calls(call)
        case {"name": str(name)}:
            arguments = value.get("arguments") or {}
            if isinstance(arguments, str):
                arguments = json_object(arguments)
            if not isinstance(arguments, dict):
                raise BrokenCall
            yield ToolCall(name, json.dumps(arguments, ensure_ascii=False, allow_nan=False))
        case _:
            raise BrokenCall
