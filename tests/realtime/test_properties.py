"""Random sequences of events, good and bad. `Wired` checks each server event's shape and order."""

import json
import random

import pytest

from s2s.contracts import ToolCall
from tests.dialogue.simulation import assert_paired
from tests.realtime.wired import CLOCK, WEATHER, Wired, encoded, spoken, typed

ANSWERS = {
    "session.update": "session.updated",
    "input_audio_buffer.commit": "input_audio_buffer.committed",
    "input_audio_buffer.clear": "input_audio_buffer.cleared",
    "conversation.item.create": "conversation.item.added",
    "conversation.item.retrieve": "conversation.item.retrieved",
    "conversation.item.truncate": "conversation.item.truncated",
    "conversation.item.delete": "conversation.item.deleted",
    "response.cancel": "response.done",
}
JUNK = [None, True, -1, 0, 0.5, 2**70, "", "auto", "mcp", "é" * 600, [], [None], {}, {"type": []}, {"id": 1}]


class Monkey:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.call = Wired(self.answer, self.pick(["", "captions,playback,timings"]))

    def answer(self, messages):
        assert_paired(messages)
        calls = [ToolCall("weather", "{}"), ToolCall("clock", "{}")]
        return self.pick(
            ["Yes.", "one two three four five six", "", calls, ["Wait.", *calls], ["So", OSError()]]
        )

    def some(self, **choices):
        return {name: self.pick(values) for name, values in choices.items() if self.random.random() < 0.3}

    def known(self, field):
        """Mostly a recent item's."""
        items = [event["item"] for event in self.call.all("conversation.item.added")]
        return self.pick(["absent", *2 * [item[field] for item in items if field in item][-4:]])

    def item(self):
        sound = [{"type": "input_audio", "audio": spoken("Good day.", 0.2)}]
        call = {"type": "function_call", "name": "clock", "arguments": "{}"}
        result = {"type": "function_call_output", "call_id": self.known("call_id"), "output": "noon"}
        message = typed("Hello.", self.pick(["user", "system", "assistant"]))
        return self.pick([message, typed("", content=sound), call, result, result]) | self.some(id="abc")

    def replying(self):
        return self.some(
            instructions=["", "Hum."],
            output_modalities=[["text"], ["audio"]],
            max_output_tokens=[1, "inf"],
            tools=[[], [WEATHER, CLOCK]],
            tool_choice=["auto", "none", "required", {"type": "function", "name": "clock"}],
        )

    def session(self):
        server_vad = self.some(
            silence_duration_ms=[0, 500], idle_timeout_ms=[500], interrupt_response=[False]
        )
        detection = [
            None,
            {"type": "semantic_vad"},
            {"type": "server_vad"} | server_vad,
            {"create_response": False},
        ]
        listening = self.some(turn_detection=detection, transcription=[None, {}])
        speaking = self.some(format=[{"type": "audio/pcm"}, {"type": "audio/pcma"}], voice=["ash", "plain"])
        kind = self.some(type=["realtime"] * 5 + ["transcription"])
        return kind | self.replying() | {"audio": {"input": listening, "output": speaking}}

    def event(self):
        reference = {"type": "item_reference", "id": self.known("id")}
        response = self.replying() | self.some(conversation=["none"], input=[[], [reference, self.item()]])
        sound = self.pick(
            [spoken(self.pick(["Hello there.", "Stop.", "Mm-hmm.", ""]), 0.4), encoded(bytes(30_001))]
        )
        place = {"content_index": 0, "audio_end_ms": self.pick([0, 400, 99_999])}
        kind, fields = self.pick(
            [
                *[("input_audio_buffer.append", {"audio": sound} | self.some(echo=[True, False]))] * 7,
                *[("response.create", {"response": response})] * 3,
                *[
                    (
                        "conversation.item.create",
                        {"item": self.item()} | self.some(previous_item_id=["root", self.known("id")]),
                    )
                ]
                * 3,
                *[("session.update", {"session": self.session()})] * 2,
                ("input_audio_buffer.commit", {}),
                ("input_audio_buffer.clear", {}),
                ("conversation.item.retrieve", {"item_id": self.known("id")}),
                ("conversation.item.delete", {"item_id": self.known("id")}),
                ("conversation.item.truncate", {"item_id": self.known("id"), **place}),
                ("response.cancel", self.some(response_id=["absent", *self.call.order.responses])),
            ]
        )
        return {"type": kind, **(self.spoiled(fields) if fields and self.random.random() < 0.2 else fields)}

    def spoiled(self, value):
        if isinstance(value, dict) and value:
            name = self.pick(list(value))
            return value | {
                name: self.spoiled(value[name]) if self.random.random() < 0.7 else self.pick(JUNK)
            }
        return [self.spoiled(value[0]), *value[1:]] if isinstance(value, list) and value else self.pick(JUNK)


@pytest.mark.parametrize("seed", range(40))
def test_every_event_is_answered_once_and_the_session_stays_usable(seed):
    monkey = Monkey(seed)
    call = monkey.call
    for number in range(80):
        event, before = monkey.event(), call.inbound.options
        answers = call.raw(json.dumps(event | {"event_id": f"mine_{number}"}))
        kinds = [answer["type"] for answer in answers]
        refusals = [
            answer for answer in answers if answer.get("error", {}).get("event_id") == f"mine_{number}"
        ]
        if refusals:
            assert (len(refusals), call.inbound.options) == (1, before)
        elif event["type"] in ANSWERS:
            assert ANSWERS[event["type"]] in kinds, event
        call.wait(monkey.pick([0, 0, 0.05, 0.3]))

    call.update(tools=[], tool_choice="auto", audio={"input": {"turn_detection": None}})
    call.wait(10)
    assert not call.order.responses and call.simulation.dialogue.idle
    call.llm.answer = "Still here."
    call.add(typed("Hello?"))
    assert call.respond(max_output_tokens="inf")["response"]["status"] == "completed"
