"""A checkpoint's chat template, rendered as transformers renders it.

Importing transformers' tokenizers for this would cost seconds and hundreds of megabytes.
"""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NoReturn

from jinja2 import TemplateError
from jinja2.ext import loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment

from s2s.contracts import S2SError

from ..chat_format import Json


class ChatTemplate:
    def __init__(self, checkpoint: Path, settings: Json, for_tools: Path | None = None) -> None:
        """`settings` are the tokenizer's. `for_tools` stands in wherever there are tools or calls."""
        self.named_tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in settings.items()
            if name.endswith("_token") and isinstance(token, dict | str)
        }
        sources = _sources(checkpoint, settings)
        if not sources.get("default"):
            raise S2SError(
                f"The model {checkpoint} has no chat template: set llm.model to an instruct model."
            )
        if for_tools:
            sources["tool_use"] = for_tools.read_text("utf-8")
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols]
        )
        environment.globals.update(raise_exception=_refuse, strftime_now=time.strftime)
        environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)  # Jinja's own escapes HTML
        self._plain, self._with_tools = (
            # `generation` is a tag that only training reads.
            environment.from_string(re.sub(r"(\{%-?\s*(?:end)?)generation\b", r"\1with", source))
            for source in (sources["default"], sources.get("tool_use", sources["default"]))
        )

    def render(self, turns: list[Json], tools: list[Json], reply: bool = True) -> str:
        """A template that refuses the turns gets them in ever plainer forms."""
        with suppress(TemplateError):
            return self._fill(turns, tools, reply)
        turns = list(_one_call_at_a_time(turns))
        with suppress(TemplateError):
            return self._fill(turns, tools, reply)
        # Some have no system role, or want the user to speak first.
        as_user = [each | {"role": "user"} if each["role"] == "system" else each for each in turns]
        return self._fill([{"role": "user", "content": ""}, *as_user], tools, reply)

    def _fill(self, turns: list[Json], tools: list[Json], reply: bool) -> str:
        template = self._with_tools if tools or any("tool_calls" in each for each in turns) else self._plain
        return template.render(
            messages=list(_merged(turns)),
            tools=tools or None,
            add_generation_prompt=reply,
            enable_thinking=False,
            **self.named_tokens,
        )


def _merged(turns: list[Json]) -> Iterator[Json]:
    for role, group in groupby(turns, lambda each: each["role"]):
        run = list(group)
        if role == "tool":
            yield from run
        else:  # only the last can have calls, since their results follow
            yield run[-1] | {"content": "\n".join(each["content"] for each in run if each["content"])}


def _one_call_at_a_time(turns: list[Json]) -> Iterator[Json]:
    """Llama takes one call to a message, and Mistral wants a reply between a result and the user."""
    for at, each in enumerate(turns):
        for number, call in enumerate(each.get("tool_calls", ())):
            yield each | {"tool_calls": [call], "content": "" if number else each["content"]}
            yield from turns[at + 1 + number : at + 2 + number]
        if each["role"] == "user" and at and turns[at - 1]["role"] == "tool":
            yield {"role": "assistant", "content": ""}
        if each["role"] != "tool" and "tool_calls" not in each:
            yield each


def _sources(checkpoint: Path, settings: Json) -> dict[str, str]:
    listed = settings.get("chat_template") or []
    sources = {"default": listed} if isinstance(listed, str) else {e["name"]: e["template"] for e in listed}
    files = {"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"}
    return sources | {
        name: file.read_text("utf-8") for name, path in files.items() if (file := checkpoint / path).exists()
    }


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
