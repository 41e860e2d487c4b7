"""A client's JSON, refused early if reading or checking it would take long."""

import math

import pydantic_core

from s2s.realtime.limits import MAX_DEPTH, MAX_TEXT, MAX_VALUES
from s2s.realtime.wire import Json, ProtocolError

_MOST_MARKS = MAX_TEXT + 2 * MAX_VALUES
"""Commas and opening brackets. They are counted without parsing, so those in text count too."""
_STEP = 2**20


def read_json(message: str | bytes) -> Json:
    return within_limits(parsed(message))


def parsed(message: str | bytes) -> Json:
    if len(message) > _MOST_MARKS:
        _count_marks(message.encode() if isinstance(message, str) else message)
    try:
        value = pydantic_core.from_json(message, allow_inf_nan=False, cache_strings=False)
    except ValueError as error:
        if "recursion" in str(error):
            raise _too_deep() from None
        raise ProtocolError("invalid_json", f"Send one JSON object: {error}.") from None
    if not isinstance(value, dict):
        raise ProtocolError("invalid_json", "Send one JSON object.")
    return value


def within_limits(fields: Json) -> Json:
    level: list[object] = [fields]
    values = 0
    for _ in range(MAX_DEPTH + 1):
        inner: list[object] = []
        for value in level:
            if isinstance(value, dict | list):
                inner += value.values() if isinstance(value, dict) else value
            elif isinstance(value, float) and math.isinf(value):  # as 1e999, which could not be echoed
                raise ProtocolError("invalid_json", "A number is too large.")
        if (values := values + len(inner)) > MAX_VALUES:
            raise _too_many_values()
        if not (level := inner):
            return fields
    raise _too_deep()


def _count_marks(data: bytes) -> None:
    marks = 0
    for start in range(0, len(data), _STEP):
        if (marks := marks + sum(data.count(mark, start, start + _STEP) for mark in b",[{")) > _MOST_MARKS:
            raise _too_many_values()


def _too_many_values() -> ProtocolError:
    return ProtocolError("request_too_large", f"Send at most {MAX_VALUES} JSON values in one message.")


def _too_deep() -> ProtocolError:
    return ProtocolError("request_too_large", f"Nest JSON at most {MAX_DEPTH} deep.")
