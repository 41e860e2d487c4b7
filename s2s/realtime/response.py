"""The server events of one response, from `response.created` to `response.done`."""

from s2s.contracts import Audio, Message, Usage
from s2s.dialogue.events import ReplyEnded, ReplyItemAdded, ReplyStarted, ReplyStatus, ToolCalled
from s2s.realtime.audio import Encoder
from s2s.realtime.items import item, item_event
from s2s.realtime.session import AudioOutput
from s2s.realtime.wire import Json, server_event

_UNFINISHED: dict[ReplyStatus, Json] = {
    "cut_short": {"type": "incomplete", "reason": "max_output_tokens"},
    "interrupted": {"type": "cancelled", "reason": "turn_detected"},
    "cancelled": {"type": "cancelled", "reason": "client_cancelled"},
}


class Response:
    """Its output is at most one message and any number of calls, in the order in which they begin."""

    def __init__(
        self,
        started: ReplyStarted,
        sound: AudioOutput,
        rate: int,
        conversation_id: str | None,
        metadata: Json | None,
    ) -> None:
        self._id, self._spoken = started.reply_id, started.options.speak
        self._in_conversation = conversation_id is not None
        self._fixed = {
            "id": self._id,
            "object": "realtime.response",
            "conversation_id": conversation_id,
            "output_modalities": ["audio" if self._spoken else "text"],
            "max_output_tokens": started.options.max_tokens or "inf",
            "audio": {"output": sound.echo()},
            "metadata": metadata,
        }
        self._encoder = Encoder(sound.format, rate)
        self._output: list[Json] = []
        self._message: ReplyItemAdded | None = None
        self._place: Json = {}
        """Where the message's one part is."""

    def start(self) -> list[Json]:
        response: Json = self._fixed | {"status": "in_progress", "status_details": None, "output": []}
        return [server_event("response.created", response=response)]

    def message(self, added: ReplyItemAdded) -> list[Json]:
        self._message, self._place = added, self._next_place(added.item_id) | {"content_index": 0}
        empty: Json = item(added.item_id, Message("assistant", ""), status="in_progress") | {"content": []}
        return [
            *self._open(empty, added.previous_id),
            self._part_event("content_part.added", part=self._part("")),
        ]

    def text(self, delta: str) -> list[Json]:
        kind = "output_audio_transcript" if self._spoken else "output_text"
        return [self._part_event(f"{kind}.delta", delta=delta)]

    def audio(self, samples: Audio) -> list[Json]:
        return self._audio_events(self._encoder.push(samples))

    def call(self, called: ToolCalled) -> list[Json]:
        call, index = called.call, len(self._output)
        whole = item(called.item_id, Message("assistant", "", (call,)))
        place = self._next_place(called.item_id) | {"call_id": call.id}
        return [
            # The agents SDKs run any call that they see as completed.
            *self._open(whole | {"status": "in_progress", "arguments": ""}, called.previous_id),
            server_event("response.function_call_arguments.delta", **place, delta=call.arguments),
            server_event(
                "response.function_call_arguments.done", **place, name=call.name, arguments=call.arguments
            ),
            *self._close(index, whole, called.previous_id),
        ]

    def end(self, ended: ReplyEnded) -> list[Json]:
        closing = self._end_message(self._message, ended) if self._message else []
        details = _UNFINISHED.get(ended.status)
        if ended.status == "failed":
            error = {"type": "server_error", "code": "response_failed", "message": ended.error}
            details = {"type": "failed", "error": error}
        outcome = {"status": details["type"] if details else "completed", "status_details": details}
        response = self._fixed | outcome | {"output": self._output, "usage": _usage(ended.usage)}
        return [*closing, server_event("response.done", response=response)]

    def _end_message(self, message: ReplyItemAdded, ended: ReplyEnded) -> list[Json]:
        if self._spoken:
            played_out = ended.status in ("completed", "cut_short")
            events = [
                *self._audio_events(self._encoder.flush() if played_out else ""),
                self._part_event("output_audio.done"),
                self._part_event("output_audio_transcript.done", transcript=ended.text),
            ]
        else:
            events = [self._part_event("output_text.done", text=ended.text)]
        said = Message("assistant", ended.text)
        whole = item(
            message.item_id, said, self._spoken, "completed" if ended.status == "completed" else "incomplete"
        )
        return [
            *events,
            self._part_event("content_part.done", part=self._part(ended.text)),
            *self._close(self._place["output_index"], whole, message.previous_id),
        ]

    def _next_place(self, item_id: str) -> Json:
        return {"response_id": self._id, "item_id": item_id, "output_index": len(self._output)}

    def _open(self, begun: Json, previous_id: str | None) -> list[Json]:
        added = self._output_event("added", len(self._output), begun)
        self._output.append(begun)
        return [added, item_event("added", begun, previous_id)] if self._in_conversation else [added]

    def _close(self, index: int, whole: Json, previous_id: str | None) -> list[Json]:
        self._output[index] = whole
        done = self._output_event("done", index, whole)
        return [item_event("done", whole, previous_id), done] if self._in_conversation else [done]

    def _output_event(self, stage: str, index: int, item: Json) -> Json:
        return server_event(
            f"response.output_item.{stage}", response_id=self._id, output_index=index, item=item
        )

    def _audio_events(self, delta: str) -> list[Json]:
        return [self._part_event("output_audio.delta", delta=delta)] if delta else []

    def _part(self, text: str) -> Json:
        return {"type": "audio", "transcript": text} if self._spoken else {"type": "text", "text": text}

    def _part_event(self, kind: str, **fields: object) -> Json:
        return server_event(f"response.{kind}", **self._place, **fields)


def _usage(usage: Usage) -> Json:
    """The LLM reads and writes only text."""
    no_other = {"audio_tokens": 0, "image_tokens": 0}
    cached = {
        "cached_tokens": usage.cached,
        "cached_tokens_details": {"text_tokens": usage.cached, **no_other},
    }
    return {
        "total_tokens": usage.input + usage.output,
        "input_tokens": usage.input,
        "output_tokens": usage.output,
        "input_token_details": {"text_tokens": usage.input, **no_other, **cached},
        "output_token_details": {"text_tokens": usage.output, "audio_tokens": 0},
    }
