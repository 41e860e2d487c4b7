"""The events that a client may send, as checked values."""

import base64
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from s2s.contracts import Message, ToolCall
from s2s.realtime.limits import MAX_APPEND_BYTES, MAX_INPUT_ITEMS, MAX_PARTS, Name, Text
from s2s.realtime.parsing import read_json
from s2s.realtime.wire import (
    Ignored,
    Json,
    ProtocolError,
    Shape,
    check_length,
    checked,
    lacking,
    new_id,
    one_of,
    unsupported,
)

_BASE64_STEP = 2**18
"""Long audio is decoded in steps, between which other threads may run."""


def _audio_bytes(text: Any) -> bytes:
    if not isinstance(text, str):
        raise ValueError("give audio as base64 text")
    if len(text) > MAX_APPEND_BYTES // 3 * 4:
        raise ValueError("give at most 15 MiB in one event")
    steps = (text[at : at + _BASE64_STEP] for at in range(0, len(text), _BASE64_STEP))
    try:
        return b"".join(base64.b64decode(step, validate=True) for step in steps)
    except ValueError:
        raise ValueError("give audio as base64 text") from None


def _json_object(text: str) -> str:
    try:
        read_json(text or "{}")
    except ProtocolError as error:
        raise ValueError(f"give a JSON object, as text. {error}") from None
    return text or "{}"


AudioBytes = Annotated[bytes, BeforeValidator(_audio_bytes)]
Id = Annotated[str, Field(min_length=1, max_length=64)]


class TextPart(Shape):
    type: str = "input_text"
    text: str
    # Some clients send every field that a part of any type may have.
    audio: None = None
    transcript: None = None


class AudioPart(Shape):
    type: str
    audio: AudioBytes | None = None
    transcript: str | None = None
    text: None = None


_part = one_of(
    {
        "input_text": TextPart,
        "output_text": TextPart,
        "input_audio": AudioPart,
        "output_audio": AudioPart,
        "input_image": "images",
    }
)


class _Item(Shape):
    id: Id | None = None
    object: Ignored = None
    status: Ignored = None


class MessageItem(_Item):
    type: Literal["message"] = "message"
    role: Literal["system", "user", "assistant"]
    content: list[Annotated[TextPart | AudioPart, BeforeValidator(_part)]] = Field(
        min_length=1, max_length=MAX_PARTS
    )

    @model_validator(mode="after")
    def _check_content(self) -> Self:
        check_length(sum(len(part.text or part.transcript or "") for part in self.content))
        if self.role != "user" and self.untranscribed:
            raise unsupported("audio from anyone but the user: give its transcript")
        return self

    @property
    def untranscribed(self) -> bytes:
        spoken = (part for part in self.content if isinstance(part, AudioPart) and not part.transcript)
        return b"".join(part.audio or b"" for part in spoken)

    def message(self) -> Message:
        texts = (part.text or part.transcript for part in self.content)
        return Message(self.role, "\n".join(filter(None, texts)))


class CallItem(_Item):
    type: Literal["function_call"]
    name: Name = Field(min_length=1)
    arguments: Annotated[Text, AfterValidator(_json_object)]
    call_id: Id | None = None

    def message(self) -> Message:
        return Message(
            "assistant", "", (ToolCall(self.name, self.arguments, self.call_id or new_id("call")),)
        )


class ResultItem(_Item):
    type: Literal["function_call_output"]
    call_id: Id
    output: Text

    def message(self) -> Message:
        return Message("tool", self.output, call_id=self.call_id)


class ItemReference(Shape):
    type: Literal["item_reference"]
    id: str


_ITEMS: dict[str, type[Shape] | str] = {
    "message": MessageItem,
    "function_call": CallItem,
    "function_call_output": ResultItem,
    **dict.fromkeys(("mcp_call", "mcp_list_tools", "mcp_approval_request", "mcp_approval_response"), "MCP"),
}
Item = Annotated[MessageItem | CallItem | ResultItem, BeforeValidator(one_of(_ITEMS))]
InputItem = Annotated[
    MessageItem | CallItem | ResultItem | ItemReference,
    BeforeValidator(one_of(_ITEMS | {"item_reference": ItemReference})),
]


class ClientEvent(Shape):
    type: str
    event_id: Name | None = None


class SessionUpdate(ClientEvent):
    session: Json


class AppendAudio(ClientEvent):
    audio: AudioBytes
    echo: bool = False
    """Our extension: the client's own speaker may be all that there is to hear in it."""


class CommitBuffer(ClientEvent):
    pass


class ClearBuffer(ClientEvent):
    pass


class CreateItem(ClientEvent):
    item: Item
    previous_item_id: str | None = None


class RetrieveItem(ClientEvent):
    item_id: str


class DeleteItem(ClientEvent):
    item_id: str


class TruncateItem(ClientEvent):
    item_id: str
    content_index: Literal[0]
    audio_end_ms: float = Field(ge=0, lt=2**53)


Metadata = Annotated[
    dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]], Field(max_length=16)
]


class _ResponseOutput(Shape):
    format: Any = None
    voice: Any = None


class _ResponseAudio(Shape):
    output: _ResponseOutput | None = None


class ResponseRequest(Shape):
    """The fields of type `Any` override the session's, and are checked as the session's are."""

    conversation: Literal["auto", "none"] | None = Field(None, exclude=True)
    input: list[InputItem] | None = Field(None, max_length=MAX_INPUT_ITEMS, exclude=True)
    metadata: Metadata | None = Field(None, exclude=True)
    audio: _ResponseAudio | None = None
    instructions: Any = None
    max_output_tokens: Any = None
    output_modalities: Any = None
    tools: Any = None
    tool_choice: Any = None
    parallel_tool_calls: Any = None
    prompt: Any = None
    reasoning: Ignored = None
    modalities: Annotated[None, lacking("the retired beta: use output_modalities")] = None

    @property
    def overrides(self) -> Json:
        return self.model_dump(exclude_none=True)


class CreateResponse(ClientEvent):
    response: ResponseRequest | None = None


class CancelResponse(ClientEvent):
    response_id: str | None = None


_EVENTS: dict[str, type[ClientEvent]] = {
    "session.update": SessionUpdate,
    "input_audio_buffer.append": AppendAudio,
    "input_audio_buffer.commit": CommitBuffer,
    "input_audio_buffer.clear": ClearBuffer,
    "conversation.item.create": CreateItem,
    "conversation.item.retrieve": RetrieveItem,
    "conversation.item.truncate": TruncateItem,
    "conversation.item.delete": DeleteItem,
    "response.create": CreateResponse,
    "response.cancel": CancelResponse,
}
_ELSEWHERE = {
    "output_audio_buffer.clear": "That event is for WebRTC and SIP. Here, drop your own audio and truncate.",
    "transcription_session.update": "That event belongs to the retired beta. Use session.update.",
}


def client_event(fields: Json) -> ClientEvent:
    if "type" not in fields:
        raise ProtocolError("invalid_event", "The event has no type.", "type")
    if (kind := str(fields["type"])) in _ELSEWHERE:
        raise ProtocolError("unsupported_feature", _ELSEWHERE[kind], "type")
    if kind not in _EVENTS:
        raise ProtocolError("invalid_value", f"This server takes these events: {', '.join(_EVENTS)}.", "type")
    return checked(_EVENTS[kind], fields)
