import json

import pytest

from tests.realtime.wired import CLOCK, WEATHER, Wired, encoded, outline, typed


@pytest.fixture
def call():
    return Wired()


def detect(call, detection):
    return call.listen_with(turn_detection=detection)["turn_detection"], call.inbound.options


def test_a_new_session_is_adaptive_and_says_so(call):
    [created] = call.events
    listening, speaking = created["session"]["audio"].values()
    flags = {"create_response": True, "interrupt_response": True}
    assert listening["turn_detection"] == {"type": "semantic_vad", "eagerness": "auto", **flags}
    assert listening["format"] == speaking["format"] == {"type": "audio/pcm", "rate": 24_000}
    assert (created["session"]["instructions"], speaking["voice"]) == ("Be brief.", "alloy")
    assert (call.inbound.options.turn_detection, call.inbound.options.patience) == ("adaptive", 1)


def test_updates_merge_and_a_bad_one_changes_nothing(call):
    detection = {"type": "server_vad", "silence_duration_ms": 800}
    call.update(instructions="Hum.", audio={"input": {"turn_detection": detection}})
    merged = call.update(audio={"input": {"turn_detection": {"threshold": 0.7}}})
    assert merged["instructions"] == "Hum."
    assert merged["audio"]["input"]["turn_detection"].items() >= (detection | {"threshold": 0.7}).items()
    options = call.inbound.options
    assert (options.turn_detection, options.silence, options.threshold) == ("silence", 0.8, 0.7)
    bad = {"instructions": "Sing.", "audio": {"input": {"turn_detection": {"threshold": 7}}}}
    assert call.refused("session.update", session=bad) == "invalid_value"
    assert call.update() == call.update(audio=None) == call.update(**merged) == merged


def test_server_vad_may_be_tuned_without_being_named(call):
    detect(call, {"create_response": False})
    echoed, options = detect(call, {"prefix_padding_ms": 200})
    assert (echoed["type"], echoed["create_response"]) == ("server_vad", False)
    assert (options.turn_detection, options.pre_roll) == ("adaptive", 0.2)


@pytest.mark.parametrize(("eagerness", "patience"), [("auto", 1), ("medium", 1), ("low", 2), ("high", 0.5)])
def test_eagerness_scales_the_wait(call, eagerness, patience):
    assert detect(call, {"type": "semantic_vad", "eagerness": eagerness})[1].patience == patience


def test_manual_turns_last_until_they_are_turned_off(call):
    assert detect(call, None)[0] is None
    call.update(instructions="Hum.")
    assert call.inbound.options.turn_detection == "manual"
    assert detect(call, {"type": "server_vad", "interrupt_response": False})[1].interrupt_reply is False


def test_what_the_agent_sdks_send_by_default_is_accepted(call):
    listening = {
        "format": {"type": "audio/pcm", "rate": 24_000},
        "noise_reduction": {"type": "far_field"},
        "transcription": {"model": "gpt-4o-mini-transcribe", "languages": ["fr-CA"], "prompt": "Names."},
        "turn_detection": {"type": "semantic_vad", "eagerness": "medium", "interrupt_response": True},
    }
    audio = {"input": listening, "output": {"voice": "marin", "speed": 1.2}}
    session = call.update(model="another", tools=[], tracing="auto", truncation="auto", audio=audio)
    assert (session["model"], session["audio"]["output"]["voice"]) == ("s2s", "marin")
    options = call.inbound.options
    assert (options.language, options.speed, options.noise_reduction) == ("fr", 1.2, "far_field")
    assert call.listen_with(noise_reduction=None)["noise_reduction"] is None


@pytest.mark.parametrize(
    ("asked", "local"), [("marin", None), ("coral", "Coral"), ("plain", "plain"), ({"id": "plain"}, "plain")]
)
def test_an_openai_voice_is_the_local_one_of_that_name_or_else_the_servers_choice(call, asked, local):
    call.update(audio={"output": {"voice": asked}})
    assert call.inbound.options.voice == local


def test_a_client_that_names_no_voice_leaves_the_choice_to_the_server():
    call = Wired(voices=("plain", "alloy"))
    call.update(audio={"output": {"speed": 1.1}})
    assert call.inbound.options.voice is None


def test_a_tools_schema_is_kept_as_it_is(call):
    schema = {"type": "object", "properties": {"unit": {"type": ["string", "null"], "default": None}}}
    call.update(tools=[WEATHER | {"parameters": schema}, CLOCK])
    assert call.update(instructions="")["tools"][0]["parameters"] == schema
    assert [tool.parameters for tool in call.inbound.options.tools] == [schema, WEATHER["parameters"]]


def test_a_tool_may_be_forced_before_it_is_given(call):
    call.update(tool_choice={"type": "function", "name": "clock"})
    assert (call.inbound.options.tools, call.inbound.options.tool_choice) == ((), "auto")
    call.update(tools=[WEATHER, CLOCK])
    options = call.inbound.options
    assert ([tool.name for tool in options.tools], options.tool_choice) == (["clock"], "required")


def test_a_transcription_session_only_transcribes(call):
    session = call.update(type="transcription")
    assert (session["type"], list(session["audio"])) == ("transcription", ["input"])
    events = call.say("Hello there.") + call.pause(3)
    delta, completed = events[-2:]
    assert delta["delta"] == completed["transcript"] == "Hello there."
    assert call.refused("response.create") == "invalid_event"
    assert not call.llm.requests


def changing(**session):
    return {"type": "session.update", "session": {"instructions": "Changed.", **session}}


def hearing(**settings):
    return changing(audio={"input": settings})


def creating(**item):
    return {"type": "conversation.item.create", "item": typed("Hi") | item}


def responding(**response):
    return {"type": "response.create", "response": response}


MCP = {"type": "mcp", "server_label": "shop"}
SOUND = [{"type": "input_audio", "audio": encoded(bytes(4800))}]
CALL = {"type": "function_call", "name": "clock", "arguments": "{"}
DETECTION = "session.audio.input.turn_detection"


@pytest.mark.parametrize(
    ("event", "code", "param"),
    [
        ({}, "invalid_event", "type"),
        ({"type": "response.make"}, "invalid_value", "type"),
        ({"type": "output_audio_buffer.clear"}, "unsupported_feature", "type"),
        ({"type": "transcription_session.update"}, "unsupported_feature", "type"),
        ({"type": "session.update"}, "missing_required_parameter", "session"),
        (changing(max_output_tokens=0), "invalid_value", "session.max_output_tokens"),
        (changing(output_modalities=["text", "audio"]), "invalid_value", "session.output_modalities"),
        (changing(voice="ash"), "unknown_parameter", "session.voice"),
        (changing(prompt={"id": "pmpt_1"}), "unsupported_feature", "session.prompt"),
        (changing(tools=[WEATHER, MCP]), "unsupported_feature", "session.tools.1"),
        (changing(tools=[{"type": "function"}]), "missing_required_parameter", "session.tools.0.name"),
        (changing(tool_choice=MCP), "unsupported_feature", "session.tool_choice"),
        (changing(tool_choice="clock"), "invalid_value", "session.tool_choice"),
        (changing(audio={"output": {"voice": "x"}}), "invalid_value", "session.audio.output.voice"),
        (changing(audio={"output": {"speed": 2}}), "invalid_value", "session.audio.output.speed"),
        (hearing(format={"rate": 16_000}), "invalid_value", "session.audio.input.format"),
        (
            hearing(transcription={"language": "xx"}),
            "invalid_value",
            "session.audio.input.transcription.language",
        ),
        (hearing(turn_detection={"type": "other"}), "invalid_value", DETECTION),
        (hearing(turn_detection={"eagerness": "most"}), "invalid_value", f"{DETECTION}.eagerness"),
        ({"type": "input_audio_buffer.append", "audio": "?"}, "invalid_value", "audio"),
        (creating(content=[]), "empty_array", "item.content"),
        (creating(content=[{"type": "input_image"}]), "unsupported_feature", "item.content.0"),
        (creating(role="assistant", content=SOUND), "unsupported_feature", "item"),
        (creating(type="mcp_approval_response"), "unsupported_feature", "item"),
        (creating() | {"item": CALL}, "invalid_value", "item.arguments"),
        (responding(tools=[MCP]), "unsupported_feature", "response.tools.0"),
        (responding(modalities=["text"]), "unsupported_feature", "response.modalities"),
        (responding(metadata={"key": "x" * 513}), "string_above_max_length", "response.metadata.key"),
        (responding(audio={"output": {"voice": "x"}}), "invalid_value", "response.audio.output.voice"),
        (responding(tool_choice={"name": "absent"}), "invalid_tool_choice", "response.tool_choice"),
        (responding(input=[typed("", content=SOUND)]), "unsupported_feature", "response.input"),
    ],
)
def test_a_bad_event_is_refused_and_changes_nothing(call, event, code, param):
    before = call.update()
    [answer] = call.raw(json.dumps(event | {"event_id": "mine"}))
    assert [answer["error"][name] for name in ("code", "param", "event_id")] == [code, param, "mine"]
    assert call.update() == before


@pytest.mark.parametrize("message", ["", "[]", "{", b"\x00\x01", '{"type": "\\ud800"}'])
def test_what_is_not_a_json_object_is_refused(call, message):
    assert call.raw(message)[0]["error"]["code"] == "invalid_json"


def test_the_betas_flat_session_is_named_as_such(call):
    [answer] = call.send("session.update", session={"modalities": ["text"], "instructions": "Hum."})
    assert "retired beta" in answer["error"]["message"]


def test_only_a_client_that_opts_in_receives_our_own_events():
    def kinds(extensions):
        call = Wired("one two three four five six seven eight nine ten", extensions)
        call.say("Count for me.", 2), call.pause(1.5), call.say("", 0.2), call.pause(1)
        call.say("Stop now."), call.pause(0.3)
        return call, {kind for kind in outline(call.events) if kind.startswith("s2s.")}

    assert not kinds("")[1]
    assert kinds("timings")[1] == {"s2s.turn_report"}
    call, every = kinds("captions,playback,timings,voices")
    playback = {f"s2s.playback.{stage}" for stage in ("paused", "resumed", "silenced")}
    assert every == {"s2s.voices", "s2s.caption", "s2s.turn_report", *playback}
    assert (call.events[1]["voices"], call.events[1]["calls_tools"]) == (["plain", "Coral"], True)
    assert call.all("s2s.caption")[0]["text"] == "Count for me."
    assert call.all("s2s.turn_report")[0]["report"]["first_audio_latency"] > 0
    assert call.all("s2s.playback.silenced")[0]["audio_sent_ms"] > 0
