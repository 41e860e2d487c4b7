"""Whole conversations on the real models, with speech that they synthesise."""

from contextlib import closing
from difflib import SequenceMatcher

import numpy as np
import pytest

from s2s import RecordingStreamer, Runtime, SpeechToSpeechPipeline
from s2s.audio.resample import resample
from s2s.contracts import LISTENING_RATE
from s2s.dialogue.events import ReplyAudio, ReplyEnded, SpeechStarted, Transcribed, TurnReport
from s2s.dialogue.settings import Options
from s2s_handlers.smart_turn import SmartTurnHandler
from s2s_handlers.whisper import WhisperSTTArguments, WhisperSTTHandler
from tests.fakes import FakeLLM, Lent, Listener, fake_handlers, silence

LISTEN_ONLY = Options(create_reply=False)


@pytest.fixture(scope="module")
def turn():
    with closing(SmartTurnHandler()) as handler:
        handler.load()
        yield handler


@pytest.fixture
def converse(vad, stt, tts, turn):
    def run(audio, llm, typed=None):
        events, streamer = Listener(), RecordingStreamer(audio)
        models = {"vad": vad, "stt": stt, "tts": tts, "turn": turn, "llm": llm}
        handlers = {f"{kind}_handler": Lent(handler) for kind, handler in models.items()}
        pipeline = SpeechToSpeechPipeline(audio_streamer=streamer, on_event=events, **handlers)
        if typed:
            pipeline.send_text(typed)
        pipeline.run()
        return events, resample(streamer.replies, streamer.rate, LISTENING_RATE)

    return run


@pytest.fixture
def listening(vad, stt):
    with Runtime(fake_handlers(vad=Lent(vad), stt=Lent(stt), llm=FakeLLM("word " * 500))) as runtime:
        yield runtime


def alike(written, heard):
    """Whisper may mishear a word."""
    return SequenceMatcher(None, written, heard, autojunk=False).ratio() > 0.75


def through_a_telephone(audio):
    narrow = resample(audio, LISTENING_RATE, 8000)
    codes = np.round(np.sign(narrow) * np.log1p(255 * np.abs(narrow)) / np.log(256) * 127) / 127
    return resample(
        (np.sign(codes) * (256 ** np.abs(codes) - 1) / 255).astype(np.float32), 8000, LISTENING_RATE
    )


def test_a_spoken_question_is_answered_aloud(converse, llm, speech, words):
    events, reply = converse(speech("What is the capital of France?"), llm)
    assert "capital of france" in events.all(Transcribed)[0].text.lower()
    written = events.all(ReplyEnded)[0].text.lower()
    assert "paris" in written
    assert alike(written, words(reply))
    (report,) = events.all(TurnReport)
    assert report.status == "completed" and report.first_audio_latency > report.vad_latency > 0


def test_a_hesitation_is_waited_out(converse, speech, words):
    question = np.concatenate(
        [speech("Please tell me about the"), silence(0.8), speech("weather in London.")]
    )
    llm = FakeLLM("It is **raining** again today. 🌧️")
    events, reply = converse(question, llm)
    (heard,) = events.all(Transcribed)
    assert "tell me" in heard.text.lower() and "London" in heard.text
    assert alike(words(reply), "it is raining again today")


def test_the_history_ends_where_the_listener_stopped_hearing(converse, speech, words):
    story = "My brother lives in a small house near the river and every morning he walks to the village " * 3
    llm = FakeLLM(lambda messages: story if len(messages) == 2 else "")
    events, reply = converse(np.concatenate([silence(3), speech("Please stop talking now.")]), llm, "Go on.")
    assert events.all(ReplyEnded)[0].status == "interrupted"
    remembered, heard = llm.requests[-1][2].content, words(reply)
    assert story.startswith(remembered) and alike(remembered.lower(), heard)
    assert abs(len(remembered.split()) - len(heard.split())) <= 2


@pytest.mark.parametrize(("line", "heard"), [(np.copy, {"yes"}), (through_a_telephone, {"yes", "yeah"})])
def test_a_one_word_answer_is_a_turn(listening, speech, line, heard):
    """A telephone carries little of an s."""
    session = listening.open(events := Listener(), LISTEN_ONLY)
    session.hear(np.concatenate([silence(1), line(speech("Yes.")), silence(2)]))
    assert events.next(Transcribed).text.lower().strip(".!") in heard


@pytest.mark.parametrize("way", ["at once", "faintly", "over a reply"])
def test_the_first_word_is_heard(listening, speech, way):
    session, question = listening.open(events := Listener()), speech("How are you today?")
    if way == "faintly":
        question[: LISTENING_RATE // 5] *= 10 ** (-15 / 20)
    if way == "over a reply":
        session.hear(np.concatenate([speech("Tell me a story."), silence(2)]))
        events.next(ReplyAudio)
    session.hear(np.concatenate([question, silence(2)]))
    assert events.next(Transcribed).text.lower().startswith("how ")


def test_two_long_calls_stay_as_alert_as_they_began(vad, speech):
    noise, phrase = np.random.default_rng(0), speech("Are you still there?") / 4
    with Runtime(fake_handlers(vad=Lent(vad))) as runtime:
        calls = [(runtime.open(events, LISTEN_ONLY), events) for events in (Listener(), Listener())]
        for _ in range(30):
            for offset, (session, _) in enumerate(calls, 1):
                audio = noise.normal(0, 0.003, 20 * LISTENING_RATE).astype(np.float32)
                audio[offset * LISTENING_RATE :][: len(phrase)] += phrase
                session.hear(audio)
        assert all(session.wait_idle(120) for session, _ in calls)
    for offset, (_, events) in enumerate(calls, 1):
        starts = [started.audio_start + runtime.turn_taking.pre_roll for started in events.all(SpeechStarted)]
        assert starts == pytest.approx([offset + 20 * index for index in range(30)], abs=0.25)


def test_short_answers_keep_the_language_of_the_call(vad, speech):
    stt, languages = WhisperSTTHandler(WhisperSTTArguments(device="cpu", language="auto")), []

    def transcribe(*arguments):
        languages.append((transcript := WhisperSTTHandler.transcribe(stt, *arguments)).language)
        return transcript

    stt.transcribe = transcribe
    with Runtime(fake_handlers(vad=Lent(vad), stt=stt, llm=FakeLLM(remote=True))) as runtime:
        session = runtime.open(Listener(), LISTEN_ONLY)
        for line in (
            "I would like to book a table for this evening, if you have one.",
            "Okay.",
            "No.",
            "Hm.",
        ):
            session.hear(np.concatenate([speech(line), silence(2)]))
            assert session.wait_idle(60)
    assert len(languages) >= 3 and set(languages) == {"en"}
