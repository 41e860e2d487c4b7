import json
import shutil
import wave
from dataclasses import replace

import numpy as np
import pytest

from s2s import Options, S2SError
from s2s.audio.files import read_audio
from s2s.audio.pcm import from_pcm16
from s2s.client.journal import decode, encode
from s2s.client.recorder import Recorder
from s2s.client.replay import replay, streamer_for
from s2s.contracts import Tool, ToolCall
from s2s.dialogue.events import Closed, ReplyAudio, ReplyEnded, Transcribed, TurnReport
from s2s.dialogue.work import Result, describe
from tests.client.talking import talking
from tests.fakes import FakeLLM, Listener, fake_handlers, silence, speech
from tests.test_pipeline import fake_pipeline


def clock():
    return "Noon."


def answer(messages):
    if messages[-1].role == "tool":
        return "It is noon."
    return "more " * 400 if messages[-1].content == "Count." else [ToolCall("clock", "{}")]


def channels(path):
    with wave.open(str(path)) as file:
        assert (file.getnchannels(), file.getframerate()) == (2, 16_000)
        return from_pcm16(file.readframes(file.getnframes())).reshape(-1, 2).T


def decided(events):
    return [encode(event) for event in events.events if not isinstance(event, TurnReport | Closed)]


def turns(events):
    return [event.text for event in events.all(Transcribed)], [
        event.status for event in events.all(ReplyEnded)
    ]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A conversation with an interruption and a tool call."""
    path = tmp_path_factory.mktemp("recorded") / "call.wav"
    with talking("local", FakeLLM(answer), tools=[clock], record=path) as (_, microphone, events):
        microphone.say(speech("Count.", 0.3))
        events.next(ReplyAudio)
        microphone.say(silence(1.5), speech("What time is it?"))
    return path, events, microphone


@pytest.fixture
def copy(recorded, tmp_path):
    shutil.copytree(recorded[0].parent, tmp_path, dirs_exist_ok=True)
    return tmp_path / "call.wav"


def test_each_side_has_its_channel_and_the_agents_holds_what_was_played(recorded):
    path, _, microphone = recorded
    user, agent = channels(path)
    assert np.count_nonzero(user) == pytest.approx(0.9 * 16_000, rel=0.1)
    assert np.flatnonzero(agent)[0] > 0.3 * 16_000
    assert np.square(agent).sum() / 16_000 == pytest.approx(
        np.square(microphone.replies).sum() / 24_000, rel=0.05
    )


def test_a_replay_takes_the_same_decisions_with_no_model(recorded):
    path, live, _ = recorded
    assert replay(path, again := Listener()).difference is None
    assert decided(again) == decided(live)
    assert turns(again) == (["Count.", "What time is it?"], ["interrupted", "completed", "completed"])


def test_as_an_input_it_is_the_users_side_and_gives_the_same_turns(recorded):
    path, live, _ = recorded
    again = Listener()
    fake_pipeline(streamer_for(path), fake_handlers(llm=FakeLLM(answer)), tools=[clock], on_event=again).run()
    assert turns(again) == turns(live)


def test_a_replay_under_other_rules_shows_where_it_parts(copy):
    header, opening, *steps = (log := copy.with_suffix(".jsonl")).read_text().splitlines(keepends=True)
    changed = json.loads(opening)
    changed["rules"]["turn_taking"]["finished_silence"] = 0.9
    log.write_text("".join([header, json.dumps(changed), "\n", *steps]))
    assert "SpeechStopped" in replay(copy).difference


def test_a_log_that_a_crash_cut_replays_as_far_as_it_goes(copy):
    whole, log = replay(copy), copy.with_suffix(".jsonl")
    log.write_bytes(log.read_bytes()[: log.stat().st_size // 2])
    assert 0 < replay(log).steps < whole.steps and replay(copy).difference is None


@pytest.mark.parametrize(
    ("suffix", "old", "new", "cause"),
    [
        (".jsonl", b'"version": 1', b'"version": 2', "version 2"),
        (".jsonl", b'"now"', b"now", "is damaged"),
        (".jsonl", b'"$": "Rules"', b'"$": "os.system"', "is damaged"),
        (".wav", b"\0" * 64, b"\1" * 64, "has been edited"),
    ],
)
def test_changed_files_are_refused(copy, suffix, old, new, cause):
    file = copy.with_suffix(suffix)
    file.write_bytes(file.read_bytes().replace(old, new))
    with pytest.raises(S2SError, match=cause):
        replay(copy)


def test_what_is_said_while_the_microphone_is_shut_is_not_saved(tmp_path):
    path, manual = tmp_path / "call.wav", Options(turn_detection="manual")
    with talking("local", FakeLLM(), options=manual, record=path) as (conversation, microphone, live):
        microphone.say(speech("Private.", 0.3))
        conversation.begin_turn()
        microphone.say(speech("Public.", 0.2))
        conversation.end_turn()
        live.next(ReplyEnded)
    assert np.count_nonzero(channels(path)[0]) <= 0.2 * 16_000
    assert replay(path, again := Listener()).difference is None and turns(again) == (
        ["Public."],
        ["completed"],
    )


def test_a_conversation_with_a_server_is_saved_but_its_decisions_were_not_ours(tmp_path):
    with talking("remote", FakeLLM(), record=(path := tmp_path / "call.wav")) as (conversation, _, _):
        conversation.send_text("Hello.")
    assert channels(path)[1].any() and "Here is my answer." in path.with_suffix(".jsonl").read_text()
    with pytest.raises(S2SError, match="with a server"):
        replay(path)


def test_echo_marks_come_back_and_other_programs_read_the_file(tmp_path):
    (recorder := Recorder(path := tmp_path / "call.wav")).start(16_000)
    for echo in (False, True, False):
        recorder.hear(speech("", 0.01), echo, heard=True)
    recorder.close()
    assert np.flatnonzero(streamer_for(path)._echo).tolist() == list(range(160, 320))
    assert len(read_audio(path, 16_000)) == 480


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    (recorder := Recorder(path := tmp_path / "call.wav")).start(16_000)
    path.write_text("mine")
    recorder.hear(silence(0.01), False, heard=True)
    with pytest.raises(S2SError, match="File exists"):
        recorder.close()
    assert path.read_text() == "mine"


def test_values_come_back_from_the_log_but_a_foreign_errors_text_is_left_out():
    options = replace(Options(), tools=(Tool("a", "\ud800", {"$": "Frame", "type": None}),))
    assert decode(json.loads(json.dumps(encode(options)))) == options
    for error in (S2SError("Broken."), KeyError("private")):
        assert describe(decode(logged := encode(Result(1, error))).outcome) == describe(error)
        assert "private" not in str(logged)


def test_a_log_that_an_editor_has_saved_replays_whole(copy):
    whole, log = replay(copy), copy.with_suffix(".jsonl")
    log.write_text(log.read_text("utf-8").rstrip(), "utf-8-sig", newline="\r\n")
    assert replay(copy) == whole


def test_a_conversation_with_noise_reduction_replays(tmp_path):
    path, options = tmp_path / "call.wav", Options(noise_reduction="near_field")
    with talking("local", FakeLLM(), options=options, record=path) as (_, microphone, _):
        microphone.say(speech("Hello."))
    replayed = replay(path)
    assert replayed.decisions and replayed.difference is None
    assert 0 < np.square(channels(path)[0]).sum() < 0.9 * np.square(speech("Hello.")).sum()


def test_the_log_keeps_an_error_as_callers_were_told_it():
    error = S2SError("The server at host:1 answered 500: oom.")
    error.public = "The server answered 500."
    assert describe(decode(encode(error))) == error.public
