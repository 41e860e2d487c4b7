"""Conversation items as clients see them."""

from s2s.contracts import Message
from s2s.dialogue.events import ItemStatus
from s2s.realtime.wire import Json, server_event


def item(item_id: str, message: Message, spoken: bool = False, status: ItemStatus = "completed") -> Json:
    head = {"id": item_id, "object": "realtime.item", "status": status}
    if message.calls:
        [call] = message.calls
        return head | {
            "type": "function_call",
            "name": call.name,
            "call_id": call.id,
            "arguments": call.arguments,
        }
    if message.role == "tool":
        return head | {"type": "function_call_output", "call_id": message.call_id, "output": message.content}
    return head | {"type": "message", "role": message.role, "content": [_part(message, spoken)]}


def _part(message: Message, spoken: bool) -> Json:
    side = "output" if message.role == "assistant" else "input"
    if not spoken:
        return {"type": f"{side}_text", "text": message.content}
    # The JS agents SDK needs the `transcript` key, even while it is null.
    unknown = side == "input" and not message.content
    return {"type": f"{side}_audio", "transcript": None if unknown else message.content}


def item_event(stage: str, item: Json, previous_id: str | None) -> Json:
    return server_event(f"conversation.item.{stage}", item=item, previous_item_id=previous_id)


def whole_item_events(item: Json, previous_id: str | None) -> list[Json]:
    return [item_event("added", item, previous_id), item_event("done", item, previous_id)]
