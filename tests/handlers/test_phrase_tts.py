import queue
import time
from contextlib import closing

import numpy as np
import pytest

from s2s.contracts import SpeechChunk, SpeechRequest, Urgency
from s2s.machine import all_cores
from s2s_handlers.phrase_tts import PhraseTTSHandler
from s2s_handlers.stepped_tts import _with_those_behind
from tests.handlers.tts_contract import TEXT, Recording, assert_same

RATE = 16_000


def sound_of(phrase):
    return (0.5 * np.cos(np.arange(len(phrase) * 400) / 10)).astype(np.float32)


class Humming(PhraseTTSHandler):
    sample_rate, voices = RATE, ("anna", "berta")

    def languages(self, voice):
        return {"anna": ["en"], "berta": ["en", "de"]}[voice]

    def load_model(self):
        self.asked = []

    def say(self, phrase, voice, language):
        self.asked.append((phrase, voice, language))
        if "fail" in phrase:
            raise ValueError("The model broke.")
        return np.pad(sound_of(phrase), (1000, 0))


@pytest.fixture
def handler():
    with closing(Humming()) as handler:
        handler.load()
        yield handler


def test_phrases_join_exactly_and_only_the_first_silence_is_trimmed(handler):
    recording = Recording(handler, TEXT, language="de-CH").ended()
    first, second = "The train leaves at noon.", "Please bring your ticket."
    assert handler.asked == [(first, "berta", "de"), (second, "berta", "de")]
    expected = [np.zeros(RATE // 200), sound_of(first), np.zeros(1000), sound_of(second)]
    assert_same(recording.audio, np.concatenate(expected))
    assert recording.chunks[-1].spoken == len(TEXT)


def test_speed_is_changed_for_a_model_that_cannot(handler):
    usual, quick = (len(Recording(handler, TEXT, speed=speed).ended().audio) for speed in (1, 2))
    assert quick == pytest.approx(usual / 2, rel=0.1)
    assert not Recording(handler, speed=2).ended().chunks


def test_a_failure_of_the_model_ends_only_its_own_utterance(handler):
    failing, other = Recording(handler, "This will fail."), Recording(handler, TEXT)
    with pytest.raises(ValueError, match="broke"):
        failing.ended()
    assert other.ended().chunks


def test_background_speech_waits_for_a_calls_first_sound(handler):
    call = handler.speak(SpeechRequest(), lambda _: None)
    other = handler.speak(SpeechRequest(background=True), (heard := queue.SimpleQueue()).put)
    other.write("Read this aloud.")
    other.finish()
    with pytest.raises(queue.Empty):
        heard.get(timeout=0.1)
    call.write("Here is the answer. It has two sentences.")
    call.finish()
    assert isinstance(heard.get(timeout=30), SpeechChunk)
    assert handler.asked[0][0].startswith("Here")


def test_a_voice_that_does_not_wait_for_the_cores_does_not_give_way(handler, monkeypatch):
    monkeypatch.setattr(all_cores, "outranks", lambda urgency: True)
    assert Recording(handler, TEXT).ended().chunks[-1].spoken == len(TEXT)


def test_a_step_takes_on_the_urgency_of_a_reply_that_runs_dry_behind_it():
    now = time.monotonic()
    assert _with_those_behind(Urgency.AHEAD, now + 60, others_due=now + 60) == Urgency.AHEAD
    assert _with_those_behind(Urgency.AHEAD, now - 60, others_due=now + 60) == Urgency.AWAITED
    assert _with_those_behind(Urgency.AWAITED, now, others_due=now) == Urgency.RUNNING_DRY
