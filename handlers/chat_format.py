"""Prompts in the shape of OpenAI's chat completions, which servers and chat templates both read."""

import hashlib
import json
import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from s2s.contracts import Message, Prompt, S2SError, Tool

log = logging.getLogger(__name__)

Json = dict[str, Any]

TOOL_TAG = r"(?<=<)(?=/?tool_(?:call|response)>)"
"""The place inside a tag that many models obey, whether or not it is one of their tokens."""


def turn(message: Message) -> Json:
    """A call's arguments are an object here. Servers want them as JSON text."""
    shaped: Json = {"role": message.role, "content": message.content}
    if message.calls:
        shaped["tool_calls"] = [
            {
                "id": _short_id(call.id),
                "type": "function",
                "function": {"name": call.name, "arguments": json_object(call.arguments) or {}},
            }
            for call in message.calls
        ]
    if message.role == "tool":
        shaped["tool_call_id"] = _short_id(message.call_id or "")
    return shaped


def offered(prompt: Prompt) -> list[Json]:
    """Tools that may not be called are not shown: a model that sees one writes a call all the same."""
    return [] if prompt.tool_choice == "none" else list(map(_described, prompt.tools))


def json_object(text: str) -> Json | None:
    try:
        value = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def as_text(value: Any, inside_control_token: re.Pattern[str]) -> Any:
    """A space in a control token's name makes it plain text. This treats every string, at any depth."""
    match value:
        case str():
            return inside_control_token.sub(" ", value.encode(errors="replace").decode())
        case dict():
            return dict(as_text(list(value.items()), inside_control_token))
        case list() | tuple():
            return [as_text(each, inside_control_token) for each in value]
    return value


def without_tools(prompt: Prompt) -> Prompt:
    """For a model that knows no tools. It reads the results that the history holds as the user's words."""
    return replace(prompt, messages=_retold(prompt.messages), tools=())


class MissingTools:
    """What is said when a model that cannot call tools is asked to."""

    def __init__(self, reason: str) -> None:
        self._reason = reason
        self._warned = False

    def report(self, prompt: Prompt) -> None:
        if prompt.tools and prompt.tool_choice == "required":
            error = S2SError(f"A tool call is required. {self._reason}")
            error.public = "A tool call is required, and the LLM cannot call tools."
            raise error
        if offered(prompt) and not self._warned:
            self._warned = True
            log.warning("%s It answers without them.", self._reason)


def _retold(messages: Sequence[Message]) -> list[Message]:
    calls = {call.id: f"{call.name}({call.arguments})" for message in messages for call in message.calls}
    return [
        Message("user", f"{calls.get(each.call_id or '', 'A tool')} gave: {each.content}")
        if each.role == "tool"
        else Message(each.role, each.content)
        for each in messages
        if each.content or not each.calls
    ]


def _described(tool: Tool) -> Json:
    parameters = {"type": "object", "properties": {}, **tool.parameters}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def _short_id(call_id: str) -> str:
    """Mistral's templates take only ids of nine letters and digits."""
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:9]
