import numpy as np
import pytest

from s2s.audio.pcm import to_pcm16
from s2s.bench.tts import chart, summary, sweep, word_error_rate
from s2s.bench.tts_load import Answer
from tests.fakes import FakeSTT

SILENCE = to_pcm16(np.zeros(2400, np.float32))
TONE = to_pcm16(0.1 * np.sin(np.arange(2400, dtype=np.float32)))


def test_silence_and_stalls_before_the_first_sound_count_against_it():
    first_sound, underruns = Answer(
        "", [(0.02, SILENCE + SILENCE), (0.3, SILENCE + TONE), (0.49, TONE)]
    ).playback()
    assert (first_sound, underruns) == (pytest.approx(0.39), 1)


def test_refused_broken_and_silent_answers_are_counted_apart():
    sound = [(0.01, TONE)]
    answers = [
        Answer("", sound, 200),
        Answer("", [], 503),
        Answer("", sound),
        Answer("", [(0, SILENCE)], 200),
    ]
    figures = summary(answers, None)
    assert (figures["refused"], figures["failed"], figures["first_audio"]["p95_ms"]) == (1, 2, 10)


def test_word_errors_are_edits_over_expected_words(monkeypatch):
    stt = FakeSTT()
    monkeypatch.setattr(stt, "transcribe", lambda *_: type("Heard", (), {"text": "One, too three five!"}))
    assert word_error_rate([Answer("one two three four five", [(0, TONE)])], stt) == 0.4


def test_a_sweep_measures_the_real_voice_through_the_route(tts, stt):
    (point,) = sweep(tts, stt, [2], seconds=1)
    assert (point["requests"] > 0, point["failed"], point["word_error_rate"] < 0.3) == (True, 0, True)
    assert "2 a second" in chart([point])
