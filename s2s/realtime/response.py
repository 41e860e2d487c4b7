"""The server events of one response, from `response.created` to `response.done`."""

import base64

from s2s.audio.pcm import to_pcm16
from s2s.audio.resample import Resampler
from s2s.contracts import Audio
from s2s.dialogue.events import ReplyEnded, ReplyStarted
from s2s.realtime.items import item_event, message_item
from s2s.realtime.wire import WIRE_RATE, Json, server_event

_CANCEL_REASONS = {"interrupted": "turn_detected", "cancelled": "client_cancelled"}


class Response:
    def __init__(self, reply: ReplyStarted, settings: Json, speech_rate: int) -> None:
        """`settings` are the fields of the response object that stay as they are."""
        self._reply = reply
        self._fixed = {"id": reply.reply_id, "object": "realtime.response", **settings}
        self._resampler = Resampler(speech_rate, WIRE_RATE)

    def start(self) -> list[Json]:
        item = message_item(self._reply.item_id, "assistant", [], "in_progress")
        return [
            self._response_event("created", "in_progress", None, []),
            self._output_item_event("added", item),
            item_event("added", item, self._reply.previous_id),
            self._part_event("content_part.added", part={"type": "audio", "transcript": ""}),
        ]

    def text(self, delta: str) -> list[Json]:
        return [self._part_event("output_audio_transcript.delta", delta=delta)]

    def audio(self, samples: Audio) -> list[Json]:
        return self._audio_events(self._resampler.push(samples))

    def end(self, ended: ReplyEnded) -> list[Json]:
        whole = ended.status == "completed"
        content = [{"type": "output_audio", "transcript": ended.text}]
        item = message_item(self._reply.item_id, "assistant", content, "completed" if whole else "incomplete")
        return [
            *(self._audio_events(self._resampler.flush()) if whole else []),
            self._part_event("output_audio.done"),
            self._part_event("output_audio_transcript.done", transcript=ended.text),
            self._part_event("content_part.done", part={"type": "audio", "transcript": ended.text}),
            item_event("done", item, self._reply.previous_id),
            self._output_item_event("done", item),
            self._response_event("done", *_outcome(ended), [item]),
        ]

    def _audio_events(self, samples: Audio) -> list[Json]:
        delta = base64.b64encode(to_pcm16(samples)).decode()
        return [self._part_event("output_audio.delta", delta=delta)] if delta else []

    def _response_event(self, stage: str, status: str, details: Json | None, output: list[Json]) -> Json:
        response = {**self._fixed, "status": status, "status_details": details, "output": output}
        return server_event(f"response.{stage}", response=response)

    def _output_item_event(self, stage: str, item: Json) -> Json:
        place = {"response_id": self._reply.reply_id, "output_index": 0}
        return server_event(f"response.output_item.{stage}", **place, item=item)

    def _part_event(self, kind: str, **fields: object) -> Json:
        place = {"response_id": self._reply.reply_id, "item_id": self._reply.item_id}
        return server_event(f"response.{kind}", **place, output_index=0, content_index=0, **fields)


def _outcome(ended: ReplyEnded) -> tuple[str, Json | None]:
    if ended.status == "completed":
        return "completed", None
    if ended.status == "failed":
        error = {"type": "server_error", "code": "response_failed", "message": ended.error}
        return "failed", {"type": "failed", "error": error}
    return "cancelled", {"type": "cancelled", "reason": _CANCEL_REASONS[ended.status]}
