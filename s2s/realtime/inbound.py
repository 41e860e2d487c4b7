"""From a client's messages to a session's audio and commands.

Nothing is answered from here. Even an error travels through the session, as a `Mark`, so that answers
reach the client in the order of its events.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from s2s.contracts import LISTENING_RATE, Audio, Message
from s2s.dialogue import commands
from s2s.dialogue.commands import Command
from s2s.dialogue.settings import Options
from s2s.realtime import client_events as client
from s2s.realtime.audio import Decoder
from s2s.realtime.extensions import Extensions
from s2s.realtime.session import Served, SessionConfig
from s2s.realtime.wire import Json, ProtocolError

_PIECE_BYTES = 48_000
"""A long append is decoded in pieces, so that other sessions are served between them."""


@dataclass(frozen=True)
class Sound:
    samples: Audio
    echo: bool = False


@dataclass(frozen=True)
class Origin:
    """The tag of every command: the client's event, and the settings that hold once it is obeyed."""

    event_id: str | None
    config: SessionConfig
    error: ProtocolError | None = None
    metadata: Json | None = None


class Inbound:
    def __init__(self, served: Served, config: SessionConfig, extensions: Extensions) -> None:
        self._served, self._config, self._extensions = served, config, extensions
        self._decoder = self._new_decoder()

    @property
    def options(self) -> Options:
        return self._options(self._config)

    def receive(self, message: str | bytes) -> Iterable[Sound | Command]:
        fields: Json = {}
        try:
            fields = client.read_json(message)
            return self._translate(client.client_event(fields))
        except ProtocolError as error:
            event_id = fields.get("event_id")
            return [
                commands.Mark(
                    tag=Origin(event_id if isinstance(event_id, str) else None, self._config, error)
                )
            ]

    def _translate(self, event: client.ClientEvent) -> Iterable[Sound | Command]:
        tag = Origin(event.event_id, self._config)
        match event:
            case client.AppendAudio():
                return self._hear(event)
            case client.CommitBuffer():
                return [Sound(self._decoder.flush()), commands.CommitAudio(tag=tag)]
            case client.ClearBuffer():
                return [Sound(self._decoder.flush()), commands.ClearAudio(tag=tag)]
            case client.SessionUpdate():
                return self._update(event)
            case client.CreateItem(item=item):
                spoken = item.untranscribed if isinstance(item, client.MessageItem) else b""
                audio = self._new_decoder().whole(spoken) if spoken else None
                return [commands.AddMessage(item.message(), item.id, event.previous_item_id, audio, tag=tag)]
            case client.RetrieveItem():
                return [commands.Retrieve(event.item_id, tag=tag)]
            case client.DeleteItem():
                return [commands.Delete(event.item_id, tag=tag)]
            case client.TruncateItem():
                return [commands.Truncate(event.item_id, event.audio_end_ms / 1000, tag=tag)]
            case client.CreateResponse():
                return [self._create_reply(event.response or client.ResponseRequest(), event.event_id)]
            case client.CancelResponse():
                return [commands.CancelReply(event.response_id, tag=tag)]
        raise AssertionError(event)

    def _hear(self, event: client.AppendAudio) -> Iterator[Sound]:
        for start in range(0, len(event.audio), _PIECE_BYTES):
            yield Sound(self._decoder.push(event.audio[start : start + _PIECE_BYTES]), event.echo)

    def _update(self, event: client.SessionUpdate) -> list[Sound | Command]:
        before = self._config
        self._config = before.updated(event.session | {"model": before.model}, self._served)
        held_back = []
        if self._config.audio.input.format.type != before.audio.input.format.type:
            held_back, self._decoder = [Sound(self._decoder.flush())], self._new_decoder()
        tag = Origin(event.event_id, self._config)
        return [*held_back, commands.Configure(self.options, tag=tag), commands.Mark(tag=tag)]

    def _create_reply(self, asked: client.ResponseRequest, event_id: str | None) -> Command:
        if self._config.type == "transcription":
            raise ProtocolError("invalid_event", "A transcription session gives no responses.", "type")
        overrides = asked.overrides
        config = self._config.updated(overrides, self._served, "response") if overrides else self._config
        if config.choice == "required" and not (config.offered and self._served.calls_tools):
            lack = (
                "No such tool has been given"
                if self._served.calls_tools
                else "This server's LLM cannot call tools"
            )
            raise ProtocolError(
                "invalid_tool_choice", f"{lack}, so none can be required.", "response.tool_choice"
            )
        return commands.CreateReply(
            self._options(config) if overrides else None,
            None if asked.input is None else [_context(item) for item in asked.input],
            aside=asked.conversation == "none",
            tag=Origin(event_id, config, metadata=asked.metadata),
        )

    def _options(self, config: SessionConfig) -> Options:
        return self._extensions.applied(config.options(self._served))

    def _new_decoder(self) -> Decoder:
        return Decoder(self._config.audio.input.format, LISTENING_RATE)


def _context(item: client.InputItem) -> Message | str:
    if isinstance(item, client.ItemReference):
        return item.id
    if isinstance(item, client.MessageItem) and item.untranscribed:
        message = "Add audio to the conversation with conversation.item.create, and give its item_reference."
        raise ProtocolError("unsupported_feature", message, "response.input")
    return item.message()
