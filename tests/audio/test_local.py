import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from s2s.audio.devices import NoSound, find_device
from s2s.audio.local import LocalAudioStreamer
from s2s.audio.resample import resample
from s2s.config import AudioArguments
from s2s.contracts import S2SError
from tests.audio.pulse import null_devices

ON_TIME = SimpleNamespace(output_underflow=False)


def tone(samples, rate):
    return (0.5 * np.sin(2 * np.pi * 440 * np.arange(samples) / rate)).astype(np.float32)


class FussyPortAudio:
    """Stands in for sounddevice. Each device takes one rate, and stereo only."""

    class PortAudioError(Exception):
        pass

    def __init__(self):
        self.default = SimpleNamespace(device={"input": 0, "output": 1})
        self.devices = [
            ("USB Microphone", 2, 0, 48_000),
            ("USB Speaker", 0, 2, 44_100),
            ("HDMI", 0, 2, 48_000),
        ]
        self.streams, self.busy = {}, False
        self.InputStream = self.OutputStream = self._open

    def query_devices(self):
        keys = ("name", "max_input_channels", "max_output_channels", "default_samplerate")
        return [dict(zip(keys, device, strict=True)) for device in self.devices]

    def _open(self, device, samplerate, channels, callback, finished_callback, **_):
        if self.busy or (samplerate, channels) != (self.devices[device][3], 2):
            raise self.PortAudioError("Invalid sample rate [PaErrorCode -9997]")
        stream = SimpleNamespace(samplerate=samplerate, callback=callback, stop=finished_callback)
        stream.start, stream.close = lambda: None, lambda: self.streams.pop(device)
        self.streams[device] = stream
        return stream

    def record(self, samples):
        for block in np.array_split(np.stack([samples, samples], axis=1), len(samples) // 256):
            self.streams[0].callback(block, len(block), None, None)

    def pull(self, blocks, size=480):
        played = np.ones((blocks, size, 2), np.float32)
        for block in played:
            self.streams[1].callback(block, size, None, ON_TIME)
        np.testing.assert_array_equal(played[..., 0], played[..., 1])
        return played[..., 0].ravel()


@pytest.fixture
def sound(monkeypatch):
    monkeypatch.setitem(sys.modules, "sounddevice", fake := FussyPortAudio())
    return fake


@pytest.fixture
def streamer(sound):
    streamer = LocalAudioStreamer(sample_rate=16_000)
    sound.heard, sound.failures = [], []
    streamer.start(sound.heard.append, sound.failures.append, 24_000)
    return streamer


def test_a_48_khz_stereo_microphone_is_heard_at_16_khz(sound, streamer):
    sound.record(tone(48_000, 48_000))
    np.testing.assert_allclose(np.concatenate(sound.heard)[200:15_800], tone(15_800, 16_000)[200:], atol=1e-3)


def test_every_sample_of_a_reply_is_played(sound, streamer):
    reply = tone(24_001, 24_000)
    for chunk in np.array_split(reply, 47):
        streamer.play(chunk)
    streamer.flush()
    expected, played = resample(reply, 24_000, 44_100), sound.pull(100)
    np.testing.assert_allclose(played, np.pad(expected, (0, len(played) - len(expected))), atol=1e-4)
    assert (streamer.position, streamer.underruns) == (len(expected) / 44_100, 0)


def test_a_stall_counts_as_one_underrun_and_loses_no_sample(sound, streamer):
    reply = tone(24_000, 24_000)
    streamer.play(reply[:7001])
    before = sound.pull(60)[: round(streamer.position * 44_100)]
    streamer.play(reply[7001:])
    streamer.flush()
    played = np.concatenate([before, sound.pull(80)])
    np.testing.assert_allclose(played[:44_100], resample(reply, 24_000, 44_100), atol=1e-4)
    assert streamer.underruns == 1


def test_an_interruption_fades_out_within_the_next_block(sound, streamer):
    streamer.play(tone(30 * 24_000, 24_000))
    sound.pull(100, 441)
    assert streamer.silence() == pytest.approx(29)
    assert np.abs(sound.pull(1)[300:]).max() < 0.1
    assert not sound.pull(2).any()
    assert (streamer.position, streamer.underruns) == (1, 0)


def test_closing_releases_both_devices_and_is_no_failure(sound, streamer):
    streamer.close()
    assert (sound.streams, sound.failures) == ({}, [])


def test_a_device_that_stops_ends_the_conversation(sound, streamer):
    sound.streams[0].stop()
    assert "'USB Microphone' has stopped" in str(sound.failures[0])


def test_a_device_that_does_not_open_lists_the_others(sound):
    sound.busy = True
    with pytest.raises(S2SError, match=r"-9997.*1 \(USB Speaker\), 2 \(HDMI\)"):
        LocalAudioStreamer().start(print, print, 24_000)


@pytest.mark.parametrize(("wanted", "index"), [(None, 1), (2, 2), ("hdmi", 2), ("usb", 1)])
def test_a_device_is_chosen_by_number_or_part_of_its_name(sound, wanted, index):
    assert find_device("output", AudioArguments(output_device=wanted)).index == index


def test_a_wrong_name_differs_from_having_no_device(sound):
    with pytest.raises(S2SError, match=r"No microphone matches 'HDMI'.*0 \(USB Microphone\)"):
        LocalAudioStreamer(input_device="HDMI").check()
    sound.devices.clear()
    with pytest.raises(NoSound, match="There is no microphone"):
        LocalAudioStreamer().check()


def test_a_missing_portaudio_names_its_package(monkeypatch, tmp_path):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "sounddevice", raising=False)
    with pytest.raises(NoSound, match="apt install libportaudio2"):
        LocalAudioStreamer().check()


def test_a_real_portaudio_stream_plays_hears_and_falls_silent():
    with null_devices(loopback=True) as environment:
        script = [sys.executable, "-P", Path(__file__).with_name("loopback.py")]
        figures = json.loads(subprocess.check_output(script, env=environment, timeout=60))
    assert figures["position"] == 1
    assert figures["pitch"] == pytest.approx(440, abs=5)
    assert figures["whole"] == pytest.approx(1, abs=0.15)
    assert figures["dropped"] > 25
    assert figures["interrupted"] + figures["dropped"] == pytest.approx(30, abs=0.15)
