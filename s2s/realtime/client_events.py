"""The events that a client may send, as checked values."""

import base64
from typing import Annotated, Any, Literal

import pydantic_core
from pydantic import BeforeValidator, Field

from s2s.realtime.wire import (
    Ignored,
    Json,
    Modalities,
    ProtocolError,
    Shape,
    TokenLimit,
    ToolChoice,
    Tools,
    checked,
    lacking,
)

MAX_APPEND_BYTES = 15 * 2**20


def _audio_bytes(text: Any) -> bytes:
    try:
        audio = base64.b64decode(text, validate=True)
    except (TypeError, ValueError):
        raise ValueError("give 16-bit PCM as base64 text") from None
    if len(audio) > MAX_APPEND_BYTES:
        raise ValueError("give at most 15 MiB in one event")
    return audio


class ClientEvent(Shape):
    type: str
    event_id: str | None = None


class SessionUpdate(ClientEvent):
    session: Json


class AppendAudio(ClientEvent):
    audio: Annotated[bytes, BeforeValidator(_audio_bytes)]


class CommitBuffer(ClientEvent):
    pass


class ClearBuffer(ClientEvent):
    pass


class TextPart(Shape):
    type: Annotated[str, lacking("items that hold audio or images", "input_text", "output_text")]
    text: str


class MessageItem(Shape):
    type: Annotated[str, lacking("items other than messages", "message")]
    role: Literal["system", "user", "assistant"]
    content: list[TextPart] = Field(min_length=1)
    id: str | None = Field(None, min_length=1, max_length=64)
    object: Ignored = None
    status: Ignored = None


class CreateItem(ClientEvent):
    item: MessageItem
    previous_item_id: str | None = None


class TruncateItem(ClientEvent):
    item_id: str
    content_index: Literal[0]
    audio_end_ms: int = Field(ge=0, lt=2**53)


Metadata = Annotated[
    dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]], Field(max_length=16)
]


class ResponseOverrides(Shape):
    instructions: str | None = None
    max_output_tokens: TokenLimit | None = None
    metadata: Metadata | None = None
    output_modalities: Modalities | None = None
    tools: Tools = None
    tool_choice: ToolChoice = None
    conversation: Annotated[str | None, lacking("out-of-band responses", "auto")] = None
    input: Annotated[None, lacking("out-of-band responses")] = None
    audio: Annotated[None, lacking("audio settings for one response")] = None
    prompt: Annotated[None, lacking("stored prompts")] = None
    parallel_tool_calls: Ignored = None
    reasoning: Ignored = None


class CreateResponse(ClientEvent):
    response: ResponseOverrides | None = None


class CancelResponse(ClientEvent):
    response_id: str | None = None


_EVENTS: dict[str, type[ClientEvent]] = {
    "session.update": SessionUpdate,
    "input_audio_buffer.append": AppendAudio,
    "input_audio_buffer.commit": CommitBuffer,
    "input_audio_buffer.clear": ClearBuffer,
    "conversation.item.create": CreateItem,
    "conversation.item.truncate": TruncateItem,
    "response.create": CreateResponse,
    "response.cancel": CancelResponse,
}


def read_json(message: str | bytes) -> Json:
    try:
        value = pydantic_core.from_json(message, allow_inf_nan=False, cache_strings=False)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise ProtocolError("invalid_json", "Send one JSON object.")
    return value


def client_event(fields: Json) -> ClientEvent:
    if "type" not in fields:
        raise ProtocolError("invalid_event", "The event has no type.", "type")
    if (shape := _EVENTS.get(str(fields["type"]))) is None:
        raise ProtocolError("invalid_value", f"This server takes these events: {', '.join(_EVENTS)}.", "type")
    return checked(shape, fields)
