"""The Realtime protocol from the client's side: commands to its events, and a server's events to ours."""

import base64
from collections.abc import Iterator
from dataclasses import asdict, fields

from s2s.contracts import Message, ToolCall, Usage
from s2s.dialogue import commands, events
from s2s.dialogue.settings import Options
from s2s.realtime.audio import PCM, Decoder
from s2s.realtime.wire import WIRE_RATE, Json

TRANSCRIPTION = "conversation.item.input_audio_transcription."
_STATUSES: dict[str, events.ReplyStatus] = {
    "completed": "completed",
    "incomplete": "cut_short",
    "cancelled": "cancelled",
}


def session_update(options: Options) -> Json:
    """What `options` leave open stays the server's choice."""
    detections = {
        "adaptive": {"type": "semantic_vad"},
        "silence": {"type": "server_vad", "silence_duration_ms": round(options.silence * 1000)},
        "manual": None,
    }
    transcription = _given(model="gpt-4o-mini-transcribe", language=options.language)
    hearing = {"transcription": transcription, "turn_detection": detections[options.turn_detection]}
    session = _given(
        type="realtime",
        instructions=options.instructions,
        max_output_tokens=options.max_tokens,
        tools=[{"type": "function", **asdict(tool)} for tool in options.tools] or None,
        tool_choice=options.tool_choice if options.tools else None,
        audio={
            "input": {"format": PCM.model_dump(), **hearing},
            "output": _given(format=PCM.model_dump(), voice=options.voice, speed=options.speed),
        },
    )
    return {"type": "session.update", "session": session}


def client_event(command: commands.Command) -> Json:
    """For the commands that a `Conversation` gives."""
    match command:
        case commands.AddMessage(Message("tool", result, call_id=call_id)):
            output = {"type": "function_call_output", "call_id": call_id, "output": result}
            return {"type": "conversation.item.create", "item": output}
        case commands.AddMessage(Message("user", text)):
            message = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
            return {"type": "conversation.item.create", "item": message}
        case commands.CreateReply(options):
            return _given(type="response.create", response=options and {"tool_choice": options.tool_choice})
        case commands.CancelReply():
            return {"type": "response.cancel"}
        case commands.Truncate(item_id, seconds):
            place = {"item_id": item_id, "content_index": 0, "audio_end_ms": int(seconds * 1000)}
            return {"type": "conversation.item.truncate", **place}
        case commands.CommitAudio():
            return {"type": "input_audio_buffer.commit"}
        case commands.ClearAudio():
            return {"type": "input_audio_buffer.clear"}
    raise TypeError(f"{type(command).__name__} cannot be sent to a server.")


class Translator:
    """Tells a server's events as a local session would."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._decoder = Decoder(PCM, WIRE_RATE)
        self._text = self._item_id = ""
        self._sent = 0.0

    def read(self, event: Json) -> Iterator[events.Event]:
        group = event["type"].partition(".")[0]
        return self._of_reply(event) if group in ("response", "s2s") else self._of_user(event)

    def _of_user(self, event: Json) -> Iterator[events.Event]:
        item_id, previous_id = event.get("item_id", ""), event.get("previous_item_id")
        match event["type"].removeprefix(TRANSCRIPTION), event.get("item", {}):
            case "input_audio_buffer.speech_started", _:
                yield events.SpeechStarted(item_id, event.get("audio_start_ms", 0) / 1000)
                yield from self._silenced()
            case "input_audio_buffer.speech_stopped", _:
                yield events.SpeechStopped(item_id, event.get("audio_end_ms", 0) / 1000)
            case "input_audio_buffer.committed", _:
                yield events.TurnCommitted(item_id, previous_id)
            case "completed", _:
                seconds = (event.get("usage") or {}).get("seconds", 0.0)
                yield events.Transcribed(item_id, str(event["transcript"]).strip(), seconds)
            case "failed", _:
                yield events.Transcribed(item_id, "", 0.0, reason(event))
            case "conversation.item.truncated", _:
                yield events.Truncated(item_id, event["audio_end_ms"] / 1000, "")
            case "conversation.item.added", {"type": "function_call_output", "output": str(result)} as item:
                message = Message("tool", result, call_id=item["call_id"])
                yield events.MessageAdded(item["id"], previous_id, message)
            case "conversation.item.added", {"role": "user", "content": [{"text": str(text)}]} as item:
                yield events.MessageAdded(item["id"], previous_id, Message("user", text))

    def _of_reply(self, event: Json) -> Iterator[events.Event]:
        reply_id = event.get("response_id", "")
        match event["type"], event.get("item", {}):
            case "response.created", _:
                self._text = ""
                yield events.ReplyStarted(event["response"]["id"], None, self._options)
            case "response.output_item.added", {"type": "message", "id": item_id}:
                self._item_id, self._sent = item_id, 0.0
                yield events.ReplyItemAdded(reply_id, item_id, None)
            case "response.output_audio_transcript.delta" | "response.output_text.delta", _:
                self._text += event["delta"]
                yield events.ReplyText(reply_id, event["delta"])
            case "response.output_audio.delta", _:
                samples = self._decoder.push(base64.b64decode(event["delta"]))
                self._sent += len(samples) / WIRE_RATE
                yield events.ReplyAudio(reply_id, samples)
            case "response.output_item.done", {"type": "function_call", "status": "completed"} as item:
                call = ToolCall(item["name"], item["arguments"], item["call_id"])
                yield events.ToolCalled(reply_id, item["id"], None, call)
            case "response.done", _:
                yield from self._ended(event["response"])
            case "s2s.playback.paused", _:
                yield events.ReplyPaused(reply_id)
            case "s2s.playback.resumed", _:
                yield events.ReplyResumed(reply_id)
            case "s2s.playback.silenced", _:
                yield from self._silenced()
            case "s2s.caption", _:
                yield events.Caption(event["item_id"], event["text"])
            case "s2s.turn_report", _:
                report = event["report"]
                yield events.TurnReport(
                    **{each.name: report.get(each.name) for each in fields(events.TurnReport)}
                )

    def _ended(self, response: Json) -> Iterator[events.Event]:
        status = _STATUSES.get(response["status"], "failed")
        details, counts = response.get("status_details") or {}, response.get("usage") or {}
        if status == "cancelled":
            status = "interrupted" if details.get("reason") == "turn_detected" else status
            yield from self._silenced()
        cached = (counts.get("input_token_details") or {}).get("cached_tokens", 0)
        usage = Usage(
            counts.get("input_tokens", 0), counts.get("output_tokens", 0), cached, status == "cut_short"
        )
        error = reason(details) if status == "failed" else None
        yield events.ReplyEnded(response["id"], status, self._text, usage, error)

    def _silenced(self) -> Iterator[events.Event]:
        """Other servers leave it to the client to fall silent when the user speaks."""
        if self._item_id:
            yield events.Silenced(self._item_id, self._sent)


def reason(holder: Json) -> str:
    error = holder.get("error") or {}
    return str(error.get("message") or error.get("code") or "The server gave no reason.")


def _given(**values: object) -> Json:
    return {name: value for name, value in values.items() if value is not None}
