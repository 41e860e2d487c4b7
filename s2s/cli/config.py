"""`s2s config`: the effective settings, as a file that `--config` reads back."""

import json
import re
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from s2s.cli.terminal import show
from s2s.config import Backend, Settings, backend_names
from s2s.contracts import Arguments

_URL_SECRETS = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=\?)\S+")


def run(_options: Namespace, settings: Settings) -> None:
    show("\n\n".join("\n".join(_lines(name, section)) for name, section in settings.sections()))


def _lines(name: str, section: Backend[Any] | Arguments) -> Iterator[str]:
    yield f"[{name}]"
    if isinstance(section, Backend):
        yield f"# One of: {', '.join(backend_names(name))}."
        yield f"backend = {_toml(section.name)}"
        section = section.arguments
    for key, value in section.model_dump(mode="json").items():
        yield f"# {type(section).model_fields[key].description}"
        yield f"# {key} is unset" if value is None else f"{key} = {_toml(value)}"


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{_toml(key)} = {_toml(inner)}" for key, inner in value.items() if inner is not None)
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, str) and re.match(r"\w+://\S+$", value):
        value = _URL_SECRETS.sub("***", value)
    return json.dumps(value, ensure_ascii=False)
