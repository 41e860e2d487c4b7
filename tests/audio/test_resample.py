import numpy as np
import pytest

from s2s.audio.pcm import from_pcm16, to_pcm16
from s2s.audio.resample import Resampler, resample

RATES = [
    (24_000, 16_000),
    (22_050, 24_000),
    (48_000, 16_000),
    (24_000, 44_100),
    (8_000, 16_000),
    (16_000, 16_000),
]


@pytest.mark.parametrize(("from_rate", "to_rate"), RATES)
def test_uneven_chunks_give_the_samples_of_the_whole(from_rate, to_rate):
    random = np.random.default_rng(0)
    tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(24_001) / from_rate)
    sound = (tone + random.normal(0, 0.1, len(tone))).astype(np.float32)
    chunks = np.split(sound, np.sort([0, 1, 2, *random.integers(0, len(sound), 80)]))
    resampler = Resampler(from_rate, to_rate)
    for _ in range(2):  # a flushed resampler is as good as new
        streamed = np.concatenate([*map(resampler.push, chunks), resampler.flush()])
        np.testing.assert_allclose(streamed, resample(sound, from_rate, to_rate), atol=1e-4)


def test_no_more_than_six_milliseconds_are_held_back():
    resampler, given = Resampler(24_000, 16_000), 0
    for count in range(1, 50):
        given += len(resampler.push(np.zeros(480, np.float32)))
        assert count * 320 - given <= 96


def test_pcm_survives_a_round_trip_and_loud_samples_clip():
    every_value = np.arange(-32_768, 32_768).astype("<i2").tobytes()
    assert to_pcm16(from_pcm16(every_value)) == every_value
    assert to_pcm16(np.array([2, -2], np.float32)) == b"\xff\x7f\x00\x80"
