"""Prompts to tokens, by the checkpoint's own chat template."""

import json
import re
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from jinja2 import TemplateError
from tokenizers import Tokenizer

from s2s.contracts import Message, Prompt, Tool, ToolCall

from ..chat_format import TOOL_TAG, Json, as_text, offered, turn, without_tools
from .calls import CallFormat
from .template import ChatTemplate

_CURSOR = "\ufdd0"  # a noncharacter, so no template holds it
_LONG_TEXT = 20_000
_SAMPLE_CALL = ToolCall("sample_tool", '{"word": "yes"}')
_SAMPLE = Prompt(
    [Message("user", "Hello.")],
    [Tool(_SAMPLE_CALL.name, "A tool.", {"properties": {"word": {"type": "string", "description": "Any."}}})],
)


class Prompter:
    def __init__(self, checkpoint: Path, template_for_tools: Path | None = None) -> None:
        self.tokenizer = Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        settings = json.loads((checkpoint / "tokenizer_config.json").read_bytes())
        self._template = ChatTemplate(checkpoint, settings, template_for_tools)

        added = self.tokenizer.get_added_tokens_decoder()
        names = [token.content for token in added.values() if token.content[1:].strip()]
        controls = [f"(?<={re.escape(name[0])})(?={re.escape(name[1:])})" for name in names]
        self._inside_control_token = re.compile("|".join([TOOL_TAG, *controls]))

        generation = checkpoint / "generation_config.json"
        stops = json.loads(generation.read_bytes()).get("eos_token_id") if generation.exists() else None
        own_stop = self.tokenizer.token_to_id(self._template.named_tokens.get("eos_token", ""))
        self.stop_tokens = {own_stop, *(stops if isinstance(stops, list) else [stops])}

        self._calls_as_words = False
        sample = self._sample_call()
        written = self.tokenizer.decode(sample, skip_special_tokens=False)
        self.call_format = (
            CallFormat.of(written, _SAMPLE_CALL, offered(_SAMPLE), settings) if sample else None
        )
        """`None` for a model that cannot call tools."""
        self.silent_tokens = {number for number, token in added.items() if token.special} - set(sample)
        """Control tokens that are no part of a call."""

    def whole(self, prompt: Prompt) -> list[int]:
        """The prompt for a reply."""
        return self._encode(self._render(self._usable(prompt)) + self.forced(prompt))

    def forced(self, prompt: Prompt) -> str:
        """The start of the reply, where it has to be a call."""
        if not (self.call_format and prompt.tools and prompt.tool_choice == "required"):
            return ""
        name = as_text(prompt.tools[0].name, self._inside_control_token) if len(prompt.tools) == 1 else ""
        return self.call_format.opening + name

    def opening(self, prompt: Prompt) -> list[int]:
        """How the prompt will start once the user has said more."""
        longer = replace(prompt, messages=[*prompt.messages, Message("user", _CURSOR)])
        return self._encode(self._render(self._usable(longer)).rpartition(_CURSOR)[0].rstrip())

    def _usable(self, prompt: Prompt) -> Prompt:
        return prompt if self.call_format else without_tools(prompt)

    def _encode(self, text: str) -> list[int]:
        if len(text) > _LONG_TEXT:  # only this form lets other threads run meanwhile
            return list(self.tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids)
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def _render(self, prompt: Prompt, reply: bool = True) -> str:
        turns, tools = as_text(
            [list(map(turn, prompt.messages)), offered(prompt)], self._inside_control_token
        )
        if self._calls_as_words:
            turns = list(map(_with_calls_as_words, turns))
        return self._template.render(turns, tools, reply)

    def _sample_call(self) -> list[int]:
        """A call as this model would write it; nothing if its template leaves tools out."""
        called = replace(_SAMPLE, messages=[*_SAMPLE.messages, Message("assistant", "", (_SAMPLE_CALL,))])
        try:
            asked = self._render(_SAMPLE)
            if _SAMPLE_CALL.name not in asked:
                return []
            if self._render(called).count(_SAMPLE_CALL.name) == asked.count(_SAMPLE_CALL.name):
                self._calls_as_words = (
                    "<tool_call>" in asked
                )  # SmolLM3's asks for calls, but cannot write one
            answered = self._encode(self._render(called, reply=False))
        except (TemplateError, TypeError):
            return []
        written = answered[shared_length(self._encode(asked), answered) :]
        return list(takewhile(lambda token: token not in self.stop_tokens, written))


def _with_calls_as_words(shaped: Json) -> Json:
    calls = [json.dumps(call["function"], ensure_ascii=False) for call in shaped.pop("tool_calls", ())]
    lines = [shaped["content"], *(f"<tool_call>\n{call}\n</tool_call>" for call in calls)]
    return shaped | {"content": "\n".join(filter(None, lines))}


def shared_length(first: list[int], second: list[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
