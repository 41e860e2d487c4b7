"""A request for a chat completion, and its streamed answer, as real servers write it."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from s2s.contracts import Prompt, ToolCall, Usage

from .chat_format import TOOL_TAG, Json, as_text, json_object, offered, turn

# Many servers would read a control token's name in a message as the token.
_INSIDE_CONTROL_TOKEN = re.compile(
    rf"{TOOL_TAG}|(?<=<)(?=[|｜]|\w+\|>|/?s>|(?:start|end)_of_turn>)"
    r"|(?<=\[)(?=/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_CALLS|TOOL_RESULTS)\])"
)

_LONGEST_REPLY = 200_000  # characters: hours of speech


def request_body(prompt: Prompt) -> Json:
    turns, tools = as_text([list(map(turn, prompt.messages)), offered(prompt)], _INSIDE_CONTROL_TOKEN)
    for each in turns:
        for call in each.get("tool_calls", ()):
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    body: Json = {"messages": turns, "stream": True}
    if tools:  # llama.cpp makes parallel calls only when asked to
        body |= {
            "tools": tools,
            "tool_choice": prompt.tool_choice,
            "parallel_tool_calls": prompt.parallel_calls,
        }
    return body


@dataclass
class _Draft:
    index: object
    id: object
    name: str = ""
    arguments: str = ""


class Completion:
    """Gathers one reply, and holds it to the prompt: some servers ignore `tool_choice` and its kin."""

    def __init__(self, prompt: Prompt) -> None:
        self.finished = False
        self._prompt = prompt
        self._drafts: list[_Draft] = []
        self._usage = Usage()
        self._length = 0

    def read(self, chunk: Json) -> Iterator[str | Usage]:
        """Only `content` is the reply: reasoning comes in other fields. A part of a call gives empty text."""
        for choice in chunk.get("choices") or []:
            delta = choice.get("delta") or {}
            if isinstance(text := delta.get("content"), str) and text:
                self._count(len(text))
                yield text
            for part in delta.get("tool_calls") or []:
                self._count(len(str(part.get("function"))))
                self._add(part)
                yield ""
            if reason := choice.get("finish_reason"):
                self.finished = True
                self._usage = replace(self._usage, cut_short=reason == "length")
        if counts := chunk.get("usage"):
            self._usage = Usage(
                input=int(counts.get("prompt_tokens") or 0),
                output=int(counts.get("completion_tokens") or 0),
                cached=int((counts.get("prompt_tokens_details") or {}).get("cached_tokens") or 0),
                cut_short=self._usage.cut_short,
            )
            yield self._usage

    def end(self) -> Iterator[ToolCall | Usage]:
        """The calls. The finish reason does not tell whether there are any: some servers say "stop"."""
        yield self._usage
        prompt, drafts = self._prompt, self._drafts if offered(self._prompt) else []
        if self._usage.cut_short:
            drafts = [each for each in drafts if each.arguments and json_object(each.arguments) is not None]
        elif prompt.tools and prompt.tool_choice == "required" and not drafts:
            raise ValueError("it holds no tool call, though one is required")
        if any(not each.name or json_object(each.arguments) is None for each in drafts):
            raise ValueError("a tool call lacks its name, or its arguments are not a JSON object")
        for draft in drafts if prompt.parallel_calls else drafts[:1]:
            yield ToolCall(draft.name, draft.arguments.strip() or "{}")

    def _count(self, characters: int) -> None:
        self._length += characters
        if self._length > _LONGEST_REPLY:
            raise ValueError(f"it has no end after {_LONGEST_REPLY} characters")

    def _add(self, part: Json) -> None:
        """Ollama gives every call the index 0, or none, so a name with a new id also starts a call."""
        function, index, call_id = part.get("function") or {}, part.get("index"), part.get("id")
        name, arguments = function.get("name"), function.get("arguments")
        draft = next((each for each in reversed(self._drafts) if each.index == index), None)
        if draft and name and draft.name:
            whole = draft.arguments and json_object(draft.arguments) is not None
            if call_id != draft.id if call_id else whole and arguments:
                draft = None
        if draft is None:
            self._drafts.append(draft := _Draft(index, call_id))
        draft.name = str(name or draft.name)
        draft.arguments += json.dumps(arguments) if isinstance(arguments, dict) else arguments or ""
