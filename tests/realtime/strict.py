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


class Order:
    """Follows one socket's events, and holds them to the order that clients rely on."""

    def __init__(self):
        self.responses = {}
        """For each open response: whether it is in the conversation, and its open items by id."""
        self.items, self._speaking, self._event_ids = set(), None, set()

    def check(self, event):
        kind = event["type"]
        assert kind == "error" or (kind == "session.created") == (not self._event_ids)
        assert event["event_id"] not in self._event_ids
        self._event_ids.add(event["event_id"])
        if not kind.startswith("s2s."):
            family = kind.partition(".")[0]
            getattr(self, f"_{family}", lambda *_: None)(kind.removeprefix(f"{family}."), valid(event))
        return event

    def _input_audio_buffer(self, kind, event):
        if kind == "speech_started":
            assert self._speaking is None
            self._speaking = event["item_id"]
        elif kind == "speech_stopped":
            assert self._speaking == event["item_id"]
            self._speaking = None
        elif kind == "committed":
            assert self._speaking != event["item_id"]

    def _conversation(self, kind, event):
        if kind == "item.added":
            assert event["item"]["id"] not in self.items
            assert event["previous_item_id"] in (None, *self.items)
            self.items.add(event["item"]["id"])
        elif kind == "item.deleted":
            self.items.remove(event["item_id"])
        elif kind == "item.truncated":
            assert event["item_id"] in self.items

    def _response(self, kind, event):
        if kind == "created":
            conversing = event["response"]["conversation_id"] is not None
            assert not (conversing and any(other for other, _ in self.responses.values()))
            self.responses[event["response"]["id"]] = conversing, {}
        elif kind == "done":
            assert not self.responses.pop(event["response"]["id"])[1]
            assert all(item["status"] != "in_progress" for item in event["response"]["output"])
        else:
            _, begun = self.responses[event["response_id"]]
            if kind == "output_item.added":
                assert event["item"]["status"] == "in_progress"
                begun[event["item"]["id"]] = event["output_index"]
            elif kind == "output_item.done":
                assert begun.pop(event["item"]["id"]) == event["output_index"]
            else:
                assert begun[event["item_id"]] == event["output_index"]
