import base64
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from s2s.audio.pcm import from_pcm16, to_pcm16
from s2s.audio.resample import resample
from s2s.dialogue import events
from s2s.realtime.protocol import RealtimeProtocol, Served
from tests.fakes import speech
from tests.realtime.strict import valid


def new_protocol():
    return RealtimeProtocol(Served("Be brief.", ("plain", "other"), 22_050), "gpt-realtime")


@pytest.fixture
def protocol():
    return new_protocol()


def send(protocol, kind, **fields):
    received = protocol.receive(json.dumps({"type": kind, **fields}))
    for answer in received.answers:
        valid(answer)
    return received


def update(protocol, **session):
    received = send(protocol, "session.update", session={"type": "realtime", **session})
    return received.answers[0]["session"], received.command.options


def detect(protocol, detection):
    session, options = update(protocol, audio={"input": {"turn_detection": detection}})
    return session["audio"]["input"]["turn_detection"], options


def test_a_new_session_is_adaptive_and_says_semantic_vad(protocol):
    session = valid(protocol.greeting("sess_1"))["session"]
    echoed = {"type": "semantic_vad", "create_response": True, "interrupt_response": True}
    assert session["audio"]["input"]["turn_detection"] == echoed
    assert session["audio"]["output"]["format"] == {"type": "audio/pcm", "rate": 24_000}
    assert (session["model"], session["instructions"]) == ("gpt-realtime", "Be brief.")
    assert protocol.options.turn_detection == "adaptive"


@pytest.mark.parametrize("kind", [{"type": "server_vad"}, {}])
def test_an_explicit_silence_is_obeyed_and_survives_other_updates(protocol, kind):
    detect(protocol, kind | {"silence_duration_ms": 800})
    echoed, options = detect(protocol, {"threshold": 0.7})
    assert (echoed["type"], echoed["silence_duration_ms"], echoed["threshold"]) == ("server_vad", 800, 0.7)
    assert (options.turn_detection, options.silence, options.threshold) == ("silence", 0.8, 0.7)
    assert detect(protocol, {"type": "semantic_vad"})[1].turn_detection == "adaptive"


def test_manual_turns_last_until_they_are_turned_off(protocol):
    assert detect(protocol, None)[0] is None
    assert update(protocol, instructions="Hum.")[1].turn_detection == "manual"
    assert detect(protocol, {"type": "server_vad", "create_response": False})[1].create_reply is False


def test_what_the_agent_sdks_send_by_default_is_accepted(protocol):
    listening = {
        "format": {"type": "audio/pcm", "rate": 24_000},
        "noise_reduction": None,
        "transcription": {"model": "gpt-4o-mini-transcribe", "language": "fr"},
        "turn_detection": {"type": "semantic_vad", "eagerness": "medium", "interrupt_response": True},
    }
    audio = {"input": listening, "output": {"voice": "marin", "speed": 1}}
    session, options = update(protocol, model="gpt-realtime-2.1", tools=[], tracing="auto", audio=audio)
    assert session["audio"]["output"]["voice"] == "marin"
    assert (options.voice, options.language) == (None, "fr")
    assert update(protocol, **session)[0] == session
    assert update(protocol, audio={"output": {"voice": "other"}})[1].voice == "other"


def changing(**session):
    return {"type": "session.update", "session": {"instructions": "Changed.", **session}}


def creating(**item):
    typed = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]}
    return {"type": "conversation.item.create", "item": typed | item}


@pytest.mark.parametrize(
    ("event", "code", "param"),
    [
        ({}, "invalid_event", "type"),
        ({"type": "response.make"}, "invalid_value", "type"),
        ({"type": "session.update"}, "missing_required_parameter", "session"),
        (changing(max_output_tokens=0), "invalid_value", "session.max_output_tokens"),
        (changing(voice="ash"), "unknown_parameter", "session.voice"),
        (changing(tools=[{"type": "function"}]), "unsupported_feature", "session.tools"),
        (changing(audio={"output": {"voice": "x"}}), "invalid_value", "session.audio.output.voice"),
        (
            changing(audio={"input": {"format": {"rate": 8}}}),
            "invalid_value",
            "session.audio.input.format.rate",
        ),
        ({"type": "input_audio_buffer.append", "audio": "?"}, "invalid_value", "audio"),
        (creating(content=[]), "empty_array", "item.content"),
        (creating(content=[{"type": "input_image"}]), "unsupported_feature", "item.content.0.type"),
        (creating() | {"previous_item_id": "x"}, "item_create_invalid_previous_item_id", "previous_item_id"),
    ],
)
def test_a_bad_event_is_refused_and_changes_nothing(protocol, event, code, param):
    before = protocol.options
    received = protocol.receive(json.dumps(event | {"event_id": "mine"}))
    [error] = (valid(answer)["error"] for answer in received.answers)
    assert (error["code"], error["param"], error["event_id"]) == (code, param, "mine")
    assert (received.command, received.audio, protocol.options) == (None, None, before)


@pytest.mark.parametrize("message", ["", "[]", "{", b"\x00\x01", '{"type": "\\ud800"}', "[" * 9999])
def test_what_is_not_a_json_object_is_refused(protocol, message):
    assert valid(protocol.receive(message).answers[0])["error"]["code"] == "invalid_json"


NAMES = "type audio input output format rate voice speed turn_detection silence_duration_ms transcription "
NAMES += "language instructions tools tool_choice output_modalities max_output_tokens threshold"
ATOMS = st.sampled_from([None, True, 0, 1, 0.5, 24_000.0, "", "inf", "auto", "server_vad", [], ["audio"]])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.recursive(ATOMS, lambda inner: st.dictionaries(st.sampled_from(NAMES.split()), inner))))
def test_any_updates_get_one_valid_answer_each(values):
    protocol = new_protocol()
    for value in values:
        for session in (value, {"audio": {"input": {"turn_detection": value}}}, {"audio": {"output": value}}):
            assert len(send(protocol, "session.update", session=session).answers) == 1


def test_audio_cut_at_any_byte_arrives_whole(protocol):
    pcm = to_pcm16(speech("", 0.5, 24_000))
    pieces = [base64.b64encode(pcm[at : at + 999]).decode() for at in range(0, len(pcm), 999)]
    heard = [send(protocol, "input_audio_buffer.append", audio=piece).audio for piece in pieces]
    heard.append(send(protocol, "input_audio_buffer.commit").audio)
    np.testing.assert_allclose(np.concatenate(heard), resample(from_pcm16(pcm), 24_000, 16_000), atol=1e-4)


def test_a_reply_is_sent_at_24_khz_to_its_last_sample(protocol):
    said = speech("", 1.0, 22_050)
    reply = [events.ReplyAudio("r", chunk) for chunk in np.array_split(said, 43)]
    reply = [events.ReplyStarted("r", "i", None, None), *reply, events.ReplyEnded("r", "completed", "Hi.")]
    sent = [valid(answer) for event in reply for answer in protocol.report(event)]
    pcm = b"".join(base64.b64decode(event["delta"]) for event in sent if "delta" in event)
    np.testing.assert_allclose(from_pcm16(pcm), resample(said, 22_050, 24_000), atol=1e-4)


def test_failures_are_reported_in_the_protocols_terms(protocol):
    update(protocol, audio={"input": {"transcription": {}}})
    [failed] = protocol.report(events.Transcribed("i", "", 1.0, "No such language."))
    assert valid(failed)["error"]["message"] == "No such language."
    protocol.report(events.ReplyStarted("r", "i", None, None))
    done = valid(protocol.report(events.ReplyEnded("r", "failed", "", "No LLM."))[-1])["response"]
    assert (done["status"], done["status_details"]["error"]["message"]) == ("failed", "No LLM.")
    assert valid(protocol.report(events.Closed(ValueError()))[0])["error"]["type"] == "server_error"
