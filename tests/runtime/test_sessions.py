import gc
import json
import logging
import threading
import time

import numpy as np
import pytest

from s2s.config import TelemetryArguments
from s2s.contracts import Busy, Message, S2SError
from s2s.dialogue.commands import AddMessage, CommitAudio, Configure, CreateReply
from s2s.dialogue.events import Closed, ReplyAudio, ReplyEnded, Transcribed, TurnReport
from s2s.dialogue.settings import ConversationArguments, Options
from s2s.runtime.runtime import Runtime
from s2s.runtime.session import Session
from tests.fakes import FakeLLM, FakeSTT, FakeVAD, Listener, fake_handlers, silence, speech

MANUAL = Options(turn_detection="manual")


def call(runtime, options=None):
    listener = Listener()
    return runtime.open(listener, options), listener


def say(session, text, seconds=0.6):
    session.hear(np.concatenate([speech(text, seconds), silence(2)]))


def ask(session, text):
    session.send(AddMessage(Message("user", text)))
    session.send(CreateReply())


def test_a_spoken_turn_is_answered_and_played_out():
    with Runtime(fake_handlers()) as runtime:
        session, events = call(runtime)
        say(session, "What time is it?")
        assert session.wait_idle(10)
    assert events.all(Transcribed)[0].text == "What time is it?"
    assert events.all(ReplyEnded)[0].text == "Here is my answer."
    assert sum(len(audio.samples) for audio in events.all(ReplyAudio)) == 4 * len(runtime.handlers.tts.word)
    assert events.events[-1] == Closed()


def test_a_commit_takes_every_sample_sent_before_it():
    with Runtime(fake_handlers(llm=FakeLLM(remote=True))) as runtime:
        session, events = call(runtime, MANUAL)
        session.hear(speech("Hello.", 130.01))
        session.send(CommitAudio())
        assert events.next(Transcribed).seconds == pytest.approx(130.01)
    assert sum(length for length, _, _ in runtime.handlers.stt.calls) == len(speech("", 130.01))


def test_the_next_caller_inherits_nothing():
    handlers = fake_handlers(stt=FakeSTT(language="fr"), llm=FakeLLM("word " * 200))
    with Runtime(handlers) as runtime:
        first, first_events = call(runtime, Options(voice="other", instructions="Parle français."))
        say(first, "Bonjour à tous.", 3)
        first_events.next(ReplyAudio)
        first.close()
        handlers.llm.answer = "Fine."
        second, events = call(runtime)
        say(second, "Okay.")
        assert events.next(ReplyEnded).text == "Fine."
    assert [message.content for message in handlers.llm.requests[-1]] == [
        ConversationArguments().instructions,
        "Okay.",
    ]
    assert handlers.stt.calls[-1][1:] == (None, None)
    assert handlers.tts.utterances[-1].request.voice is None
    assert len(events.all(ReplyAudio)) == 1


def test_each_session_has_a_detector_of_its_own():
    heard = []

    class Counting(FakeVAD):
        def detector(self):
            heard.append(frames := [])
            return lambda frame: frames.append(frame) or 0.0

    with Runtime(fake_handlers(vad=Counting())) as runtime:
        sessions = [call(runtime)[0] for _ in range(2)]
        for session, seconds in zip(sessions, (0.32, 0.64), strict=True):
            session.hear(np.full_like(silence(seconds), np.nan))
            assert session.wait_idle(10)
    assert [len(frames) for frames in heard] == [10, 20]
    assert np.isfinite(heard[0]).all()


def test_a_request_that_cannot_be_cancelled_holds_up_nothing():
    asked, answer, closed = threading.Event(), threading.Event(), threading.Event()

    def stuck_once(messages):
        if asked.is_set():
            yield "Booked."
            return
        asked.set()
        try:
            answer.wait(20)
            yield "Stale."
        finally:
            closed.set()

    with Runtime(fake_handlers(llm=FakeLLM(stuck_once, remote=True))) as runtime:
        session, events = call(runtime)
        session.hear(np.concatenate([speech("Book it."), silence(0.2)]))
        assert asked.wait(10)
        say(session, "A haircut.")
        assert events.next(ReplyEnded).text == "Booked."
        answer.set()
        assert closed.wait(10)
    assert len(events.all(ReplyEnded)) == len(events.all(ReplyAudio)) == 1


def test_a_silent_llm_is_hung_up_on():
    closed = threading.Event()

    def silent(messages):
        try:
            yield "Well"
            while True:
                time.sleep(0.01)
                yield ""
        finally:
            closed.set()

    handlers = fake_handlers(llm=FakeLLM(silent))
    with Runtime(handlers, conversation=ConversationArguments(reply_timeout=0.5)) as runtime:
        session, events = call(runtime)
        ask(session, "Hello.")
        assert events.next(ReplyEnded).status == "failed"
        assert closed.wait(10)
        handlers.llm.answer = "Back."
        ask(session, "Hello?")
        assert events.next(ReplyEnded).text == "Back."


def test_a_tts_that_refuses_fails_one_reply():
    with Runtime(fake_handlers()) as runtime:
        session, events = call(runtime, Options(voice="nobody"))
        ask(session, "Hello.")
        assert events.next(ReplyEnded).error == "There is no voice named nobody."
        session.send(Configure(Options()))
        ask(session, "Hello?")
        assert events.next(ReplyEnded).status == "completed"


def test_memory_and_threads_level_off(monkeypatch):
    monkeypatch.setattr("s2s.dialogue.history.MAX_ITEMS", 80)
    handlers, threads = fake_handlers(llm=FakeLLM(room=1000)), threading.active_count()

    def converse(calls, turns):
        for _ in range(turns):
            for session, _ in calls:
                session.hear(speech("Hello.", 0.2))
                session.send(CommitAudio())
                session.send(CreateReply())
            for _, events in calls:
                events.next(TurnReport)
                events.events.clear()
        assert max(map(handlers.llm.fullness, handlers.llm.prompts)) <= 1
        for record in (
            handlers.llm.prompts,
            handlers.llm.requests,
            handlers.llm.prepared,
            handlers.tts.utterances,
            handlers.stt.calls,
        ):
            record.clear()
        gc.collect()
        return len(gc.get_objects())

    with Runtime(handlers) as runtime:
        calls = [call(runtime, MANUAL) for _ in range(4)]
        early = converse(calls, 50)
        assert converse(calls, 125) - early < 1000
        for _ in range(200):
            session, _ = call(runtime)
            ask(session, "Hello.")
            session.close()
            session.thread.join()
        converse(calls, 1)
        assert sum(type(thing) is Session for thing in gc.get_objects()) <= len(calls) + 1
    assert threading.active_count() <= threads


def test_a_flood_is_refused_while_the_stt_is_behind():
    with Runtime(fake_handlers(stt=FakeSTT(delay=0.5))) as runtime:
        session, _ = call(runtime, MANUAL)
        with pytest.raises(Busy, match="more slowly"):
            for _ in range(30):
                session.hear(silence(60))


def test_closing_does_not_wait_for_a_stuck_model():
    entered, leave = threading.Event(), threading.Event()
    handlers = fake_handlers()
    handlers.stt.transcribe = lambda *_: (entered.set(), leave.wait(60))
    with Runtime(handlers) as runtime:
        session, events = call(runtime)
        say(session, "Hello.")
        assert entered.wait(10)
    assert events.events[-1] == Closed()
    assert all(handler.closed for handler in handlers.named().values())
    leave.set()


@pytest.mark.parametrize("transcripts", [False, True])
def test_telemetry_holds_words_only_on_request(tmp_path, caplog, transcripts):
    path = tmp_path / "turns.jsonl"
    path.write_text('{"earlier": 1}\n')
    telemetry = TelemetryArguments(path=path, transcripts=transcripts)
    with caplog.at_level(logging.INFO), Runtime(fake_handlers(), telemetry=telemetry) as runtime:
        session, events = call(runtime)
        say(session, "Secret\x1b[2J words.")
        events.next(TurnReport)
    earlier, turn = map(json.loads, path.read_text().splitlines())
    assert earlier == {"earlier": 1}
    assert all(turn[f"{stage}_latency"] >= 0 for stage in ("vad", "stt", "llm", "tts", "first_audio"))
    assert "first_audio_latency=" in caplog.text and "\x1b" not in caplog.text
    assert ("Secret" in caplog.text, "Secret" in path.read_text()) == (transcripts, transcripts)


def test_an_unwritable_telemetry_file_fails_before_any_model_loads(tmp_path):
    runtime = Runtime(
        fake_handlers(), telemetry=TelemetryArguments(path=tmp_path / "missing" / "turns.jsonl")
    )
    with pytest.raises(S2SError, match="Cannot write telemetry"):
        runtime.load()
    assert not runtime.handlers.vad.loaded
