"""Each limit, from both sides. tests/server/test_limits.py has what needs a socket."""

import json

import pytest

from s2s.dialogue.history import MAX_CHARACTERS
from s2s.realtime import inbound, limits
from tests.realtime.wired import CLOCK, Wired, encoded, typed


def update(**session):
    return {"type": "session.update", "session": session}


def create(item):
    return {"type": "conversation.item.create", "item": item}


def nested(depth):
    return json.loads('{"a":' * depth + "0" + "}" * depth)


def tools_of(length):
    bare = len(json.dumps([CLOCK | {"description": ""}], separators=(",", ":")))
    return [CLOCK | {"description": "é" * (length - bare)}]


def in_two_parts(length):
    return typed("", content=[{"type": "input_text", "text": "," * part} for part in (9, length - 9)])


def call_of(length):
    return {"type": "function_call", "name": "clock", "arguments": "{}".ljust(length)}


TEXT, ARRAY, LARGE = "string_above_max_length", "array_above_max_length", "request_too_large"
AT_A_SIZE = {
    "depth": (limits.MAX_DEPTH, LARGE, lambda n: update(tracing=nested(n - 2))),
    "values": (limits.MAX_VALUES, LARGE, lambda n: update(tracing=[0] * (n - 4))),
    "instructions": (limits.MAX_TEXT, TEXT, lambda n: update(instructions="a" * n)),
    "tools' text": (limits.MAX_TEXT, TEXT, lambda n: update(tools=tools_of(n))),
    "tools": (limits.MAX_TOOLS, ARRAY, lambda n: update(tools=[CLOCK] * n)),
    "name": (limits.MAX_NAME, TEXT, lambda n: update(audio={"input": {"transcription": {"model": "a" * n}}})),
    "item": (limits.MAX_TEXT, TEXT, lambda n: create(in_two_parts(n))),
    "parts": (limits.MAX_PARTS, ARRAY, lambda n: create(typed("", content=typed("a")["content"] * n))),
    "arguments": (limits.MAX_TEXT, TEXT, lambda n: create(call_of(n))),
    "input": (
        limits.MAX_INPUT_ITEMS,
        ARRAY,
        lambda n: {"type": "response.create", "response": {"input": [typed("a")] * n}},
    ),
}


@pytest.mark.parametrize("name", AT_A_SIZE)
def test_a_limit_itself_is_taken_and_one_more_is_refused(name):
    call, (limit, code, event) = Wired(), AT_A_SIZE[name]
    before, [refusal] = call.update(), call.raw(json.dumps(event(limit + 1) | {"event_id": "mine"}))
    assert (refusal["error"]["code"], refusal["error"]["event_id"], call.update()) == (code, "mine", before)
    assert call.raw(json.dumps(event(limit) | {"event_id": "mine"}))[0]["type"] != "error"


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("[" * 9999, "deep"),
        ("[" + "{}," * 200_000, "values"),
        (
            '{"type": "session.update", "session": {"tools": [{"name": "a", "parameters": {"b": 1e999}}]}}',
            "number",
        ),
        (json.dumps({"type": "response.cancel", "event_id": "a" * 9999}), "event_id"),
        (json.dumps({"type": "response.cancel", "a" * 9999: 0}), "aaa"),
    ],
    ids=["depth", "values", "infinity", "event_id", "key"],
)
def test_a_refusal_names_its_cause_and_is_short(message, cause):
    [refusal] = Wired().raw(message)
    assert cause in refusal["error"]["message"] and len(json.dumps(refusal)) < 2000


def test_a_manual_turn_has_an_end_and_a_commit_makes_room(monkeypatch):
    monkeypatch.setattr(inbound, "MAX_UNCOMMITTED_SECONDS", 2)
    call = Wired()
    call.pause(3)
    call.listen_with(turn_detection=None)
    call.say("Hello there.", 2)
    assert call.refused("input_audio_buffer.append", audio=encoded(bytes(2))) == "input_audio_buffer_full"
    call.send("input_audio_buffer.commit")
    call.pause(2)
    call.respond()
    assert (call.simulation.prompt, len(call.all("error"))) == (["Hello there."], 1)


def test_a_long_history_loses_its_oldest_items_and_keeps_its_system_messages():
    call, count = Wired(), 3 * MAX_CHARACTERS // limits.MAX_TEXT
    call.add(typed("Be kind.", "system", id="rule"))
    for number in range(count):
        call.add(typed("a" * limits.MAX_TEXT, id=str(number)))
    found = (
        call.send("conversation.item.retrieve", item_id=name)[0] for name in ("rule", *map(str, range(count)))
    )
    kept = [event["item"] for event in found if "item" in event]
    assert (kept[0]["id"], kept[-1]["id"]) == ("rule", str(count - 1))
    assert sum(len(item["content"][0]["text"]) for item in kept) <= MAX_CHARACTERS


def test_references_cannot_multiply_an_item():
    call = Wired()
    call.add(typed("a" * limits.MAX_TEXT, id="long"))
    response = {"input": [{"type": "item_reference", "id": "long"}] * 1000}
    assert call.refused("response.create", response=response) == LARGE
