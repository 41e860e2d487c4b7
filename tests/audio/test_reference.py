import numpy as np
import pytest

from s2s.audio.files import write_audio
from s2s.audio.reference import read_reference
from s2s.contracts import NamedVoice, S2SError

RATE = 24_000


def sound(seconds, rate=RATE):
    return (0.3 * np.sin(np.arange(int(seconds * rate)) * 2 * np.pi * 220 / rate)).astype(np.float32)


def quiet(seconds, rate=RATE):
    return np.zeros(int(seconds * rate), np.float32)


@pytest.fixture
def reference(tmp_path):
    def read(*parts, name="voice.wav", rate=RATE, **voice):
        write_audio(tmp_path / name, np.concatenate(parts), rate)
        return read_reference(NamedVoice(recording=tmp_path / name, **voice), RATE, longest=10)

    return read


@pytest.mark.parametrize(
    ("name", "rate", "gain"), [("a.wav", 8000, 1), ("a.m4a", 44_100, 0.02), ("Zoë 1.MP3", 48_000, 3)]
)
def test_any_file_gives_the_same_speech_at_the_same_level(reference, name, rate, gain):
    samples = reference(quiet(6, rate), gain * sound(3, rate), quiet(6, rate), name=name, rate=rate)
    assert samples.dtype == np.float32
    assert len(samples) / RATE == pytest.approx(3.7, abs=0.1)
    assert samples[RATE : 2 * RATE].std() == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ([quiet(5)], "is silent"),
        ([quiet(5) + 0.2], "is silent"),
        ([sound(5) / 1000], "is silent"),
        ([sound(0.005)], "too short: it has 0.0 s"),
        ([quiet(3), sound(1), quiet(3)], "too short: it has 1.0 s of speech. Record 3 to 10 s"),
        ([sound(0.02), quiet(5), sound(0.02)], "too short"),
        ([sound(12)], "too long: it has 12.0 s of speech. Keep 10 s at most"),
    ],
)
def test_what_cannot_be_cloned_is_refused_with_the_reason(reference, parts, reason):
    with pytest.raises(S2SError, match=f"voice.wav.*{reason}"):
        reference(*parts)


@pytest.mark.parametrize(("transcript", "seconds"), [(None, 2.1), ("Every word of it", 2.7)])
def test_a_cut_off_word_is_dropped_unless_the_transcript_has_it(reference, transcript, seconds):
    samples = reference(sound(2), quiet(0.3), sound(0.4), transcript=transcript)
    assert len(samples) / RATE == pytest.approx(seconds + 0.5, abs=0.01)
    assert not samples[-RATE // 2 :].any()
    assert np.abs(samples[-RATE // 2 - 24 :]).max() < 0.01  # faded, not chopped
