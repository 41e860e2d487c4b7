"""Messages to tokens, by the checkpoint's own chat template.

Importing transformers for this would cost seconds and hundreds of megabytes.
"""

import json
import re
import time
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from s2s.contracts import Message, S2SError

_CURSOR = "\ufdd0"  # a noncharacter, so no template holds it


class Prompter:
    def __init__(self, checkpoint: Path) -> None:
        self.tokenizer = Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        settings = json.loads((checkpoint / "tokenizer_config.json").read_bytes())
        self._named_tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in settings.items()
            if name.endswith("_token") and isinstance(token, dict | str)
        }
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.globals.update(raise_exception=_refuse, strftime_now=time.strftime)
        self._template = environment.from_string(_template_source(checkpoint, settings))

        added = [token.content for token in self.tokenizer.get_added_tokens_decoder().values()]
        controls = [
            f"(?<={re.escape(text[0])})(?={re.escape(text[1:])})" for text in added if text[1:].strip()
        ]
        self._inside_control_token = re.compile("|".join(controls) or "(?!)")

        generation = checkpoint / "generation_config.json"
        stops = json.loads(generation.read_bytes()).get("eos_token_id") if generation.exists() else None
        own_stop = self.tokenizer.token_to_id(self._named_tokens.get("eos_token", ""))
        self.stop_tokens = {own_stop, *(stops if isinstance(stops, list) else [stops])}

    def whole(self, messages: Sequence[Message]) -> list[int]:
        """The prompt for a reply."""
        return self._encode(self._render(messages))

    def opening(self, messages: Sequence[Message]) -> list[int]:
        """How the prompt will start once the user has said more."""
        return self._encode(
            self._render([*messages, Message("user", _CURSOR)]).rpartition(_CURSOR)[0].rstrip()
        )

    def _encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def _render(self, messages: Sequence[Message]) -> str:
        try:
            return self._fill(messages)
        except TemplateError:  # some templates have no system role, or want the user to speak first
            as_user = [Message("user", each.content) if each.role == "system" else each for each in messages]
            return self._fill([Message("user", ""), *as_user])

    def _fill(self, messages: Sequence[Message]) -> str:
        turns = [
            {"role": role, "content": self._as_text("\n".join(each.content for each in run if each.content))}
            for role, run in groupby(messages, lambda message: message.role)
        ]
        return self._template.render(
            messages=turns, add_generation_prompt=True, enable_thinking=False, **self._named_tokens
        )

    def _as_text(self, content: str) -> str:
        """A space after its first character turns a control token's name into plain text."""
        return self._inside_control_token.sub(" ", content.encode(errors="replace").decode())


def _template_source(checkpoint: Path, settings: dict[str, Any]) -> str:
    file = checkpoint / "chat_template.jinja"
    source = file.read_text("utf-8") if file.exists() else settings.get("chat_template")
    if isinstance(source, list):
        source = {entry["name"]: entry["template"] for entry in source}.get("default")
    if not source:
        raise S2SError(f"The model {checkpoint} has no chat template: set llm.model to an instruct model.")
    return re.sub(r"(\{%-?\s*(?:end)?)generation\b", r"\1with", source)  # a tag that only training reads


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
