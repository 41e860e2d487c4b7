"""One connection's translator. It has no socket, thread or clock.

`receive` turns a client's message into audio and commands for the session, or a direct answer.
`report` turns a session's event into server events.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from s2s.audio.pcm import from_pcm16
from s2s.audio.resample import Resampler
from s2s.contracts import LISTENING_RATE, Audio, Message
from s2s.dialogue import commands, events
from s2s.dialogue.settings import Options
from s2s.realtime import client_events as client
from s2s.realtime.items import spoken_item, typed_item, whole_item_events
from s2s.realtime.response import Response
from s2s.realtime.session import SessionConfig
from s2s.realtime.wire import WIRE_RATE, Json, ProtocolError, max_tokens, new_id, server_event

_REFUSALS: dict[events.Refusal, tuple[str, str]] = {
    "no_audio": ("input_audio_buffer_commit_empty", "The buffer holds less than 100 ms of audio."),
    "reply_active": ("conversation_already_has_active_response", "A response is already in progress."),
    # LiveKit recognises a harmless cancel by these first two words.
    "no_reply": ("response_cancel_not_active", "Cancellation failed: no response is in progress."),
    "unknown_reply": ("response_cancel_not_found", "Cancellation failed: that response is not in progress."),
    "unknown_item": ("item_truncate_invalid_item_id", "The conversation has no item with that id."),
    "duplicate_item": ("item_create_duplicate_item_id", "The conversation already has an item with that id."),
    "not_speech": ("unsupported_content_type", "Only the assistant's audio can be truncated."),
}


@dataclass(frozen=True)
class Served:
    """What the protocol must know of the models behind it."""

    instructions: str
    voices: Sequence[str]
    speech_rate: int


@dataclass(frozen=True)
class Received:
    """What a client's message calls for. The audio goes to the session before the command."""

    audio: Audio | None = None
    command: commands.Command | None = None
    answers: list[Json] = field(default_factory=list)


class RealtimeProtocol:
    def __init__(self, served: Served, model: str) -> None:
        self._served, self._model = served, model
        self._config = SessionConfig.initial(served.instructions, served.voices[0])
        self._session_id, self._conversation_id = "", new_id("conv")
        self._resampler = Resampler(WIRE_RATE, LISTENING_RATE)
        self._half_sample = b""
        self._last_item_id: str | None = None
        self._response: Response | None = None

    @property
    def options(self) -> Options:
        return self._config.options(self._served.voices)

    def greeting(self, session_id: str) -> Json:
        self._session_id = session_id
        return self._session_event("session.created")

    def receive(self, message: str | bytes) -> Received:
        fields: Json = {}
        try:
            fields = client.read_json(message)
            return self._translate(client.client_event(fields))
        except ProtocolError as error:
            event_id = fields.get("event_id")
            return Received(answers=[error.event(event_id if isinstance(event_id, str) else None)])

    def _translate(self, event: client.ClientEvent) -> Received:
        match event:
            case client.AppendAudio():
                return Received(self._hear(event.audio))
            case client.CommitBuffer():
                return Received(self._resampler.flush(), commands.CommitAudio(tag=event))
            case client.ClearBuffer():
                self._half_sample = b""
                return Received(self._resampler.flush(), commands.ClearAudio(tag=event))
            case client.SessionUpdate():
                config = self._config.updated(event.session)
                configure = commands.Configure(config.options(self._served.voices), tag=event)
                self._config = config
                return Received(command=configure, answers=[self._session_event("session.updated")])
            case client.CreateItem():
                return Received(command=self._add_message(event))
            case client.TruncateItem():
                return Received(
                    command=commands.Truncate(event.item_id, event.audio_end_ms / 1000, tag=event)
                )
            case client.CreateResponse():
                asked = event.response or client.ResponseOverrides()
                limit = max_tokens(asked.max_output_tokens)
                return Received(command=commands.CreateReply(asked.instructions, limit, tag=event))
            case client.CancelResponse():
                return Received(command=commands.CancelReply(event.response_id, tag=event))
        raise AssertionError(event)

    def _hear(self, data: bytes) -> Audio:
        data = self._half_sample + data  # a client may cut its stream at any byte
        whole = len(data) - len(data) % 2
        self._half_sample = data[whole:]
        return self._resampler.push(from_pcm16(data[:whole]))

    def _add_message(self, event: client.CreateItem) -> commands.AddMessage:
        if event.previous_item_id not in (None, self._last_item_id or "root"):
            message = "This server adds items only at the end of the conversation."
            raise ProtocolError("item_create_invalid_previous_item_id", message, "previous_item_id")
        # The next item may name this one before the session has confirmed it.
        self._last_item_id = event.item.id or self._last_item_id
        text = "\n".join(part.text for part in event.item.content)
        return commands.AddMessage(Message(event.item.role, text), event.item.id, tag=event)

    def report(self, event: events.Event) -> list[Json]:
        match event:
            case events.SpeechStarted(item_id, start):
                return [_buffer_event("speech_started", item_id=item_id, audio_start_ms=_ms(start))]
            case events.SpeechStopped(item_id, end):
                return [_buffer_event("speech_stopped", item_id=item_id, audio_end_ms=_ms(end))]
            case events.TurnCommitted(item_id, previous_id):
                self._follow(previous_id, item_id)
                committed = _buffer_event("committed", item_id=item_id, previous_item_id=previous_id)
                return [committed, *whole_item_events(spoken_item(item_id), previous_id)]
            case events.Transcribed() if self._config.audio.input.transcription:
                return [_transcription_event(event)]
            case events.AudioCleared():
                return [_buffer_event("cleared")]
            case events.MessageAdded(item_id, previous_id, message):
                self._follow(previous_id, item_id)
                return whole_item_events(typed_item(item_id, message), previous_id)
            case events.ReplyStarted():
                self._follow(event.previous_id, event.item_id)
                self._response = Response(event, self._response_settings(event), self._served.speech_rate)
                return self._response.start()
            case events.ReplyText() if self._response:
                return self._response.text(event.text)
            case events.ReplyAudio() if self._response:
                return self._response.audio(event.samples)
            case events.ReplyEnded() if self._response:
                response, self._response = self._response, None
                return response.end(event)
            case events.Truncated(item_id, seconds):
                place = {"item_id": item_id, "content_index": 0, "audio_end_ms": _ms(seconds)}
                return [server_event("conversation.item.truncated", **place)]
            case events.Refused(command, reason):
                event_id = command.tag.event_id if isinstance(command.tag, client.ClientEvent) else None
                return [ProtocolError(*_REFUSALS[reason]).event(event_id)]
            case events.Closed(error) if error:
                return [
                    server_event("error", error={"type": "server_error", "message": "The session failed."})
                ]
        return []

    def _follow(self, previous_id: str | None, item_id: str) -> None:
        if previous_id == self._last_item_id:
            self._last_item_id = item_id

    def _session_event(self, kind: str) -> Json:
        identity = {"id": self._session_id, "object": "realtime.session", "model": self._model}
        return server_event(kind, session=identity | self._config.echo())

    def _response_settings(self, reply: events.ReplyStarted) -> Json:
        request = reply.request.tag if reply.request else None
        asked = request.response if isinstance(request, client.CreateResponse) else None
        return {
            "conversation_id": self._conversation_id,
            "output_modalities": self._config.output_modalities,
            "max_output_tokens": (asked and asked.max_output_tokens) or self._config.max_output_tokens,
            "audio": {"output": self._config.audio.output.model_dump(include={"format", "voice"})},
            "metadata": asked and asked.metadata,
        }


def _ms(seconds: float) -> int:
    return round(seconds * 1000)


def _buffer_event(kind: str, **fields: object) -> Json:
    return server_event(f"input_audio_buffer.{kind}", **fields)


def _transcription_event(event: events.Transcribed) -> Json:
    kind, place = (
        "conversation.item.input_audio_transcription",
        {"item_id": event.item_id, "content_index": 0},
    )
    if event.error:
        error = {"type": "transcription_error", "code": "transcription_failed", "message": event.error}
        return server_event(f"{kind}.failed", **place, error=error)
    usage = {"type": "duration", "seconds": event.seconds}
    return server_event(f"{kind}.completed", **place, transcript=event.text, usage=usage)
