"""From a session's events to the server events that a client receives."""

from s2s.contracts import Message
from s2s.dialogue import commands, events
from s2s.dialogue.history import MAX_CHARACTERS
from s2s.realtime.extensions import Extensions
from s2s.realtime.inbound import Origin
from s2s.realtime.items import item, whole_item_events
from s2s.realtime.response import Response
from s2s.realtime.session import Served, SessionConfig
from s2s.realtime.wire import Json, ProtocolError, milliseconds, new_id, server_event

_REFUSALS: dict[events.Refusal, tuple[str, str]] = {
    "no_audio": ("input_audio_buffer_commit_empty", "The buffer holds less than 100 ms of audio."),
    "reply_active": ("conversation_already_has_active_response", "A response is already in progress."),
    "too_many_replies": ("rate_limit_exceeded", "Too many out-of-band responses are in progress."),
    # LiveKit recognises a harmless cancel by these first two words.
    "no_reply": ("response_cancel_not_active", "Cancellation failed: no response is in progress."),
    "unknown_reply": ("response_cancel_not_found", "Cancellation failed: that response is not in progress."),
    "duplicate_item": ("item_create_duplicate_item_id", "The conversation already has an item with that id."),
    "unknown_call": ("invalid_tool_call_id", "The conversation has no function call with that call_id."),
    "duplicate_call": ("invalid_tool_call_id", "That call_id has been used already."),
    "not_speech": ("unsupported_content_type", "Only the assistant's audio can be truncated."),
    "too_long": ("request_too_large", f"A response's input may have {MAX_CHARACTERS} characters."),
}
_UNKNOWN_ITEM_CODES: dict[type[commands.Command], str] = {
    commands.AddMessage: "item_create_invalid_previous_item_id",
    commands.Retrieve: "item_retrieve_invalid_item_id",
    commands.Truncate: "item_truncate_invalid_item_id",
    commands.Delete: "item_delete_invalid_item_id",
    commands.CreateReply: "invalid_reference_item_id",
}


class Outbound:
    def __init__(self, served: Served, config: SessionConfig, extensions: Extensions) -> None:
        self._served, self._extensions = served, extensions
        self._config = config
        """As the session has it by now; `Inbound` may be ahead."""
        self._conversation_id = new_id("conv")
        self._responses: dict[str, Response] = {}

    def greeting(self, session_id: str) -> list[Json]:
        self._session_id = session_id
        return [self._session_event("created"), *self._extensions.greeting(self._served)]

    def report(self, event: events.Event) -> list[Json]:
        return (
            self._reply(event) or self._speech(event) or self._answer(event) or self._extensions.report(event)
        )

    def _reply(self, event: events.Event) -> list[Json]:
        match event:
            case events.ReplyAudio(reply_id, samples):
                return self._responses[reply_id].audio(samples)
            case events.ReplyText(reply_id, text):
                return self._responses[reply_id].text(text)
            case events.ReplyStarted(reply_id):
                self._responses[reply_id] = self._new_response(event)
                return self._responses[reply_id].start()
            case events.ReplyItemAdded(reply_id):
                return self._responses[reply_id].message(event)
            case events.ToolCalled(reply_id):
                return self._responses[reply_id].call(event)
            case events.ReplyEnded(reply_id):
                return self._responses.pop(reply_id).end(event)
        return []

    def _speech(self, event: events.Event) -> list[Json]:
        match event:
            case events.SpeechStarted(item_id, start):
                return [_buffer_event("speech_started", item_id=item_id, audio_start_ms=milliseconds(start))]
            case events.SpeechStopped(item_id, end):
                return [_buffer_event("speech_stopped", item_id=item_id, audio_end_ms=milliseconds(end))]
            case events.TimedOut(item_id, start, end):
                span = {"audio_start_ms": milliseconds(start), "audio_end_ms": milliseconds(end)}
                return [_buffer_event("timeout_triggered", item_id=item_id, **span)]
            case events.TurnCommitted(item_id, previous_id):
                committed = _buffer_event("committed", item_id=item_id, previous_item_id=previous_id)
                return [committed, *whole_item_events(item(item_id, Message("user", ""), True), previous_id)]
            case events.Transcribed() if self._config.transcription:
                return _transcription_events(event)
            case events.AudioCleared():
                return [_buffer_event("cleared")]
        return []

    def _answer(self, event: events.Event) -> list[Json]:
        match event:
            case events.Reached(commands.Mark(tag=Origin() as origin)):
                if origin.error:
                    return [origin.error]
                self._config = origin.config
                return [self._session_event("updated")]
            case events.MessageAdded(item_id, previous_id, message, spoken):
                return whole_item_events(item(item_id, message, spoken), previous_id)
            case events.Retrieved(item_id, message, spoken, status):
                return [
                    server_event("conversation.item.retrieved", item=item(item_id, message, spoken, status))
                ]
            case events.Deleted(item_id):
                return [server_event("conversation.item.deleted", item_id=item_id)]
            case events.Truncated(item_id, seconds):
                place = {"item_id": item_id, "content_index": 0, "audio_end_ms": milliseconds(seconds)}
                return [server_event("conversation.item.truncated", **place)]
            case events.Refused(commands.Command(tag=Origin() as origin) as command, reason):
                return [_refusal(command, reason).event(origin.event_id)]
        return []

    def _new_response(self, started: events.ReplyStarted) -> Response:
        request = started.request
        origin = request.tag if request and isinstance(request.tag, Origin) else Origin(None, self._config)
        # A request that had to wait is answered with the settings of now, unless it brought its own.
        config = origin.config if request and request.options else self._config
        conversation_id = None if request and request.aside else self._conversation_id
        return Response(
            started, config.audio.output, self._served.speech_rate, conversation_id, origin.metadata
        )

    def _session_event(self, stage: str) -> Json:
        return server_event(f"session.{stage}", session=self._config.echo(self._session_id))


def _refusal(command: commands.Command, reason: events.Refusal) -> ProtocolError:
    if reason == "unknown_item":
        return ProtocolError(_UNKNOWN_ITEM_CODES[type(command)], "The conversation has no item with that id.")
    return ProtocolError(*_REFUSALS[reason])


def _buffer_event(kind: str, **fields: object) -> Json:
    return server_event(f"input_audio_buffer.{kind}", **fields)


def _transcription_events(event: events.Transcribed) -> list[Json]:
    def told(stage: str, **fields: object) -> Json:
        kind = f"conversation.item.input_audio_transcription.{stage}"
        return server_event(kind, item_id=event.item_id, content_index=0, **fields)

    if event.error:
        error = {"type": "transcription_error", "code": "transcription_failed", "message": event.error}
        return [told("failed", error=error)]
    completed = told("completed", transcript=event.text, usage={"type": "duration", "seconds": event.seconds})
    return [told("delta", delta=event.text), completed] if event.text else [completed]
