"""Checks server events against the openai package's own types."""

from openai.types.realtime import RealtimeServerEvent
from pydantic import BaseModel, TypeAdapter

_SERVER_EVENT = TypeAdapter(RealtimeServerEvent)
_SENT_BY_OPENAI_TOO = {"session.id", "session.object"}


def valid(event):
    """The event, once it has passed with no coercion, and with no field that the SDK does not know."""
    assert set(_unknown_fields(_SERVER_EVENT.validate_python(event, strict=True))) <= _SENT_BY_OPENAI_TOO
    return event


def _unknown_fields(value, path=""):
    if isinstance(value, BaseModel):
        yield from (path + name for name in value.model_extra)
        for name in type(value).model_fields:
            yield from _unknown_fields(getattr(value, name), f"{path}{name}.")
    elif isinstance(value, list):
        for item in value:
            yield from _unknown_fields(item, path)
