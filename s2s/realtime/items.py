"""Conversation items as clients see them."""

from s2s.contracts import Message
from s2s.realtime.wire import Json, server_event


def message_item(item_id: str, role: str, content: list[Json], status: str = "completed") -> Json:
    kind = {"object": "realtime.item", "type": "message"}
    return {"id": item_id, **kind, "role": role, "status": status, "content": content}


def typed_item(item_id: str, message: Message) -> Json:
    kind = "output_text" if message.role == "assistant" else "input_text"
    return message_item(item_id, message.role, [{"type": kind, "text": message.content}])


def spoken_item(item_id: str) -> Json:
    # The JS agents SDK needs the `transcript` key, even while it is null.
    return message_item(item_id, "user", [{"type": "input_audio", "transcript": None}])


def item_event(stage: str, item: Json, previous_id: str | None) -> Json:
    return server_event(f"conversation.item.{stage}", item=item, previous_item_id=previous_id)


def whole_item_events(item: Json, previous_id: str | None) -> list[Json]:
    return [item_event("added", item, previous_id), item_event("done", item, previous_id)]
