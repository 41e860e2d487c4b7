"""From a client's messages to a session's audio and commands.

Nothing is answered from here. Even an error travels through the session, as a `Mark`, so that answers
reach the client in the order of its events.
"""

import math
from dataclasses import dataclass

from s2s.contracts import LISTENING_RATE, Audio, Message
from s2s.dialogue import commands
from s2s.dialogue.commands import Command
from s2s.dialogue.settings import Options
from s2s.realtime import client_events as client
from s2s.realtime.audio import Decoder
from s2s.realtime.extensions import Extensions
from s2s.realtime.limits import MAX_NAME, MAX_UNCOMMITTED_SECONDS
from s2s.realtime.parsing import parsed, within_limits
from s2s.realtime.session import Served, SessionConfig
from s2s.realtime.wire import Json, ProtocolError


@dataclass(frozen=True)
class Sound:
    samples: Audio
    echo: bool = False


@dataclass(frozen=True)
class Origin:
    """The tag of every command: the client's event, and the settings that hold once it is obeyed."""

    event_id: str | None
    config: SessionConfig
    error: Json | None = None
    """The event that refuses it."""
    metadata: Json | None = None


class Inbound:
    def __init__(self, served: Served, config: SessionConfig, extensions: Extensions) -> None:
        self._served, self._config, self._extensions = served, config, extensions
        self._decoder = self._new_decoder()
        self._uncommitted = 0.0
        """Seconds of audio in a manual turn. The session ends a detected turn by itself."""

    @property
    def options(self) -> Options:
        return self._options(self._config)

    def receive(self, message: str | bytes, room: float = math.inf) -> list[Sound | Command]:
        """`room` is how many more seconds of audio the session can take for now."""
        fields: Json = {}
        try:
            fields = parsed(message)
            return self._translate(client.client_event(within_limits(fields)), room)
        except ProtocolError as error:
            given = fields.get("event_id")
            event_id = given if isinstance(given, str) and len(given) <= MAX_NAME else None
            return [commands.Mark(tag=Origin(event_id, self._config, error.event(event_id)))]

    def _translate(self, event: client.ClientEvent, room: float) -> list[Sound | Command]:
        tag = Origin(event.event_id, self._config)
        match event:
            case client.AppendAudio():
                return [self._hear(event, room)]
            case client.CommitBuffer():
                return [self._end_of_turn(), commands.CommitAudio(tag=tag)]
            case client.ClearBuffer():
                return [self._end_of_turn(), commands.ClearAudio(tag=tag)]
            case client.SessionUpdate():
                return self._update(event)
            case client.CreateItem(item=item):
                spoken = item.untranscribed if isinstance(item, client.MessageItem) else b""
                self._check_room(spoken, room, "item.content")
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

    def _hear(self, event: client.AppendAudio, room: float) -> Sound:
        listening = self._config.audio.input
        self._check_room(event.audio, room, "audio")
        turn = 0 if listening.turn_detection else self._uncommitted + listening.format.seconds(event.audio)
        if turn > MAX_UNCOMMITTED_SECONDS:
            message = f"A turn may last {MAX_UNCOMMITTED_SECONDS} s. Commit or clear the buffer."
            raise ProtocolError("input_audio_buffer_full", message, "audio")
        self._uncommitted = turn
        return Sound(self._decoder.push(event.audio), event.echo)

    def _check_room(self, audio: bytes, room: float, param: str) -> None:
        if (seconds := self._config.audio.input.format.seconds(audio)) > room:
            message = (
                f"The audio lasts {seconds:.2f} s, and the session has room for {room:.2f} s until it has "
                "listened to more. Send it more slowly, and in shorter pieces."
            )
            raise ProtocolError("rate_limit_exceeded", message, param)

    def _end_of_turn(self) -> Sound:
        self._uncommitted = 0
        return Sound(self._decoder.flush())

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
