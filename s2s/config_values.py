"""Values as people give them, in a file or on the command line, and what each means for its key."""

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ValidationError

from s2s.contracts import Arguments, PathOrName, S2SError, from_home

Values = dict[str, dict[str, Any]]
"""Unchecked values, by section and key."""


def read_file(path: Path) -> Values:
    path = from_home(path)
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise S2SError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise S2SError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from error
    except tomllib.TOMLDecodeError as error:
        advice = r"""Write key = "text" or key = 'C:\path', with straight quotes and plain spaces."""
        raise S2SError(f"{path} is not valid TOML: {error}. {advice}") from error
    for name, section in values.items():
        if not isinstance(section, dict):
            raise S2SError(f"In {path}, {name} must stand under one [section] heading, such as [llm].")
    return {name: _filed(section, path.parent.absolute()) for name, section in values.items()}


class _Filed(str):
    """Text from a settings file. If it is a path, it means the same from any working directory."""

    folder: Path

    def located(self, kind: Any) -> str:
        kinds = list(_within(kind))
        if not (self and (Path in kinds or PathOrName in kinds)):
            return str(self)
        if re.search(r"[\x00-\x1f]", self):
            raise S2SError(rf"The path {self!r} has an escape in it. Use single quotes, as in 'C:\new'.")
        path = self.folder / from_home(Path(self))
        is_path = Path in kinds or self.startswith(".") or self.endswith(".onnx") or os.access(path, os.F_OK)
        return str(path if is_path else self)


def _filed(value: Any, folder: Path) -> Any:
    match value:
        case dict():
            return {key: _filed(each, folder) for key, each in value.items()}
        case list():
            return [_filed(each, folder) for each in value]
        case str():
            (text := _Filed(value)).folder = folder
            return text
    return value


def _located(value: Any, kind: Any) -> Any:
    """Only the type says what is a path: a server's model may share its name with a folder."""
    match value:
        case _Filed():
            return value.located(kind)
        case list():
            return [_located(each, kind) for each in value]
        case dict():
            return {key: _located(each, _kind_of(key, kind)) for key, each in value.items()}
    return value


def _kind_of(key: str, table: Any) -> Any:
    for kind in _within(table):
        if get_origin(kind) is dict:
            return get_args(kind)[1]
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            return get_type_hints(kind, include_extras=True).get(key)
    return None


def _within(kind: Any) -> Iterator[Any]:
    """A type, and those that it is made of."""
    yield kind
    for part in get_args(kind):
        yield from _within(part)


class _Typed(str):
    """Text from the command line, which may also spell a list, a table or nothing."""

    def readings(self) -> Iterator[Any]:
        if not self:
            yield None
        yield str(self)
        with suppress(tomllib.TOMLDecodeError):
            yield tomllib.loads(f"value = {self}")["value"]
        yield [part.strip() for part in self.split(",")]


def apply_override(values: Values, override: str) -> None:
    name, equals, text = override.partition("=")
    section, dot, key = name.strip().partition(".")
    if not (equals and dot):
        raise S2SError("A setting is given as section.key=value, such as llm.backend=openai.")
    table = values.setdefault(section, {})
    *outer, key = key.split(".")
    for part in outer:
        if not isinstance(table := table.setdefault(part, {}), dict):
            raise S2SError(f"{name.strip()} cannot be set, because {part} is already given whole.")
    table[key] = _Typed(text.strip())


def read_as(arguments_class: type[Arguments], key: str, value: Any) -> Any:
    """A file's value with its paths made whole, or the first reading of typed text that suits the key."""
    if not isinstance(value, _Typed):
        return _located(value, _kind_of(key, arguments_class))
    for reading in value.readings():
        try:
            arguments_class(**{key: reading})
        except ValidationError as error:
            if any(problem["loc"][:1] == (key,) for problem in error.errors()):
                continue
        return reading
    return str(value)
