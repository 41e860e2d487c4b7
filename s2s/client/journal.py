"""A dialogue that notes every input and decision, and the form that its values take in the turn log."""

import sys
import zlib
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from s2s.audio.pcm import to_pcm16
from s2s.contracts import Arguments, Audio, Prompt, S2SError
from s2s.dialogue.commands import Command
from s2s.dialogue.dialogue import Dialogue
from s2s.dialogue.events import Event
from s2s.dialogue.settings import Options, Rules
from s2s.dialogue.work import Frame, Result, Work, describe

FORMAT = "s2s turn log"
VERSION = 1

_MODULES = ["s2s.contracts", *(f"s2s.dialogue.{name}" for name in ("commands", "events", "settings", "work"))]
_TYPES: dict[str, Any] = {
    name: kind
    for module in _MODULES
    for name, kind in vars(sys.modules[module]).items()
    if isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, Arguments))
}
"""All that a log can name, so that reading one runs nobody's code."""


class JournaledDialogue(Dialogue):
    def __init__(self, note: Callable[..., None], session_id: str, rules: Rules, options: Options) -> None:
        def fullness(prompt: Prompt) -> float:
            note(fullness=(share := rules.fullness(prompt)))
            return share

        super().__init__(session_id, replace(rules, fullness=fullness), options)
        self._note = note
        note(session=session_id, rules=rules, options=options)

    def step(self, input: Frame | Command | Result | None, now: float) -> list[Work | Event]:
        effects = super().step(input, now)
        check = {"checksum": checksum(input.samples)} if isinstance(input, Frame) else {}
        self._note(now=now, input=input, effects=effects, **check)
        return effects


def checksum(samples: Audio) -> int:
    return zlib.crc32(to_pcm16(samples))


def encode(value: Any) -> Any:
    """As JSON, with a value's type under "$". Audio keeps only its length."""
    name = type(value).__name__
    match value:
        case None | str() | int() | float():
            return value
        case np.generic():
            return value.item()
        case np.ndarray():
            return {"$": "Audio", "length": len(value)}
        case list() | tuple():
            return [encode(each) for each in value]
        case Mapping():
            return {"$": "Mapping", "items": encode(list(value.items()))}
        case S2SError():
            return {"$": "S2SError", "message": describe(value)}
        case Exception():  # its message may be private, and no decision rests on it
            return {"$": "Exception", "name": name}
        case Arguments():
            return {"$": name, **{key: encode(each) for key, each in value}}
    if is_dataclass(value):
        return {"$": name, **{field.name: encode(getattr(value, field.name)) for field in fields(value)}}
    return None


def decode(value: Any) -> Any:
    match value:
        case list():
            return tuple(map(decode, value))
        case {"$": "Audio", "length": int(length)}:
            return np.zeros(length, np.float32)
        case {"$": "Mapping", "items": items}:
            return dict(decode(items))
        case {"$": "S2SError", "message": message}:
            return S2SError(message)
        case {"$": "Exception", "name": name}:
            return type(name, (Exception,), {})()
        case {"$": name, **given}:
            return _TYPES[name](**{str(key): decode(each) for key, each in given.items()})
    return value
