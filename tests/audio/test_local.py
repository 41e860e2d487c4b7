import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from s2s.audio import local, streams
from s2s.audio.devices import NoSound, find_device
from s2s.audio.local import LocalAudioStreamer
from s2s.audio.resample import Resampler, resample
from s2s.config import AudioArguments
from s2s.contracts import S2SError
from tests.audio.portaudio import FussyPortAudio, wait_for
from tests.audio.pulse import null_devices


def tone(samples, rate):
    return (0.5 * np.sin(2 * np.pi * 440 * np.arange(samples) / rate)).astype(np.float32)


@pytest.fixture
def sound(monkeypatch):
    monkeypatch.setitem(sys.modules, "sounddevice", fake := FussyPortAudio())
    monkeypatch.setattr(streams, "WATCH_SECONDS", 1000)
    monkeypatch.setattr(local, "RETRY_SECONDS", 0.05)
    fake.heard, fake.failures, fake.news = [], [], []
    return fake


@pytest.fixture
def streamer(sound, request):
    streamer = LocalAudioStreamer(
        sample_rate=16_000, report=sound.news.append, **getattr(request, "param", {})
    )
    streamer.start(lambda samples, echo=False: sound.heard.append(samples), sound.failures.append, 24_000)
    yield streamer
    streamer.close()
    assert not sound.failures


def unplug(sound, index, kind):
    device = sound.plugged.pop(index)
    sound.streams[kind].stop()
    wait_for(lambda: sound.news)
    return device


def two_more_searches(sound):
    restarts = sound.restarts
    wait_for(lambda: sound.restarts > restarts + 2)


def test_a_48_khz_stereo_microphone_is_heard_at_16_khz(sound, streamer):
    sound.record(tone(60_000, 48_000))
    wait_for(lambda: sum(map(len, sound.heard)) >= 16_000)
    np.testing.assert_allclose(np.concatenate(sound.heard)[200:16_000], tone(16_000, 16_000)[200:], atol=1e-3)


@pytest.mark.parametrize(
    ("streamer", "removed"), [({}, True), ({"echo_cancellation": False}, False)], indirect=["streamer"]
)
def test_echo_is_removed_between_devices_of_different_rates(sound, streamer, removed):
    streamer.play(np.random.default_rng(0).normal(0, 0.1, 5 * 24_000).astype(np.float32))
    air = np.zeros(4800, np.float32)
    converter = Resampler(44_100, 48_000)
    for _ in range(400):
        air = np.concatenate([air, converter.push(sound.pull(1, 441)) / 4])
        sound.record(air[:480])
        air = air[480:]
    wait_for(lambda: sum(map(len, sound.heard)) > 58_000)
    assert (np.concatenate(sound.heard)[48_000:].std() < 0.01) == removed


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


def test_a_pause_fades_both_ways_and_loses_nothing(sound, streamer):
    reply = tone(24_000, 24_000)
    streamer.play(reply)
    streamer.flush()
    before = sound.pull(10, 441)
    streamer.pause()
    during = sound.pull(50)
    assert (streamer.position, streamer.underruns, during[441:].any()) == (0.1, 0, False)
    streamer.resume()
    after = sound.pull(90, 441)
    assert np.abs(np.diff(np.concatenate([before, during, after[:441]]))[100:]).max() < 0.04
    np.testing.assert_allclose(after[441:], resample(reply, 24_000, 44_100)[4851:], atol=1e-4)


def test_an_interruption_ends_a_pause(sound, streamer):
    streamer.play(tone(24_000, 24_000))
    streamer.pause()
    assert streamer.silence() == pytest.approx(1)
    streamer.play(tone(24_000, 24_000))
    assert sound.pull(10)[-480:].max() > 0.4


def test_the_buffer_grows_after_an_underrun_but_not_in_the_middle_of_a_reply(sound, streamer):
    first = sound.streams["output"]
    streamer.play(tone(4800, 24_000))
    streamer.flush()
    sound.pull(1, late=True)
    sound.record(tone(24_000, 48_000))
    wait_for(lambda: streamer._blocks.empty())
    assert (sound.streams["output"], streamer.underruns) == (first, 1)
    sound.pull(19)
    wait_for(lambda: sound.streams.get("output", first) is not first)
    assert sound.streams["output"].latency == 1.5 * first.latency
    assert not sound.news


def test_closing_releases_both_devices_and_is_no_failure(sound, streamer):
    streamer.close()
    assert (sound.streams, sound.news) == ({}, [])


def test_a_device_that_stops_calling_back_is_reported(sound, streamer, monkeypatch):
    del sound.plugged[1]
    monkeypatch.setattr(streams, "WATCH_SECONDS", 0)
    wait_for(lambda: sound.news)
    assert sound.news[0].startswith("The speaker 'USB Speaker' has stopped.")


def test_a_speaker_comes_back_under_another_index_and_nothing_plays_elsewhere(sound, streamer):
    speaker = unplug(sound, 1, "output")
    streamer.play(tone(2400, 24_000))
    streamer.flush()
    two_more_searches(sound)
    assert sound.heard, "time goes on for the conversation"
    sound.plugged.append((*speaker[:3], 48_000))
    wait_for(lambda: len(sound.streams) == 2)
    assert "HDMI" not in sound.opened
    assert sound.news[1:] == ["The speaker 'USB Speaker' is now in use."]
    assert not sound.pull(5).any(), "what was said meanwhile is stale"
    streamer.play(tone(2400, 24_000))
    np.testing.assert_allclose(sound.pull(5)[480:], tone(2400, 48_000)[480:], atol=1e-3)


def test_a_microphone_comes_back_as_another_card_but_its_twin_is_not_taken_for_it(sound, request):
    sound.plugged.append(("USB Microphone (hw:2,0)", 2, 0, 48_000))
    sound._initialize()
    request.getfixturevalue("streamer")
    unplug(sound, 0, "input")
    two_more_searches(sound)
    assert len(sound.news) == 1
    sound.plugged.append(("USB Microphone (hw:3,0)", 2, 0, 48_000))
    wait_for(lambda: len(sound.news) == 2)
    assert sound.news[1] == "The microphone 'USB Microphone (hw:3,0)' is now in use."
    sound.record(tone(24_000, 48_000))
    wait_for(lambda: np.concatenate(sound.heard).max() > 0.4)


@pytest.mark.parametrize(
    ("streamer", "news"),
    [({}, ["The speaker 'HDMI' is now in use."]), ({"output_device": "usb"}, [])],
    indirect=["streamer"],
)
def test_only_a_device_that_nobody_chose_gives_way_to_the_default(sound, streamer, news, monkeypatch):
    monkeypatch.setattr(local, "FALLBACK_SECONDS", 0)
    unplug(sound, 1, "output")
    wait_for(lambda: sound.news[1:] if news else sound.restarts > 3)
    assert ("default" in sound.news[0], sound.news[1:]) == (bool(news), news)


def test_a_device_that_does_not_open_lists_the_others(sound):
    sound.busy = True
    with pytest.raises(S2SError, match=r"-9997.*1 \(USB Speaker\), 2 \(HDMI\)"):
        LocalAudioStreamer().start(print, print, 24_000)


@pytest.mark.parametrize(("wanted", "index"), [(None, 1), (2, 2), ("hdmi", 2), ("usb", 1)])
def test_a_device_is_chosen_by_number_or_part_of_its_name(sound, wanted, index):
    assert find_device("output", AudioArguments(output_device=wanted)).index == index


def test_an_ambiguous_name_lists_what_it_matches(sound):
    sound.devices.append(("USB Headset", 0, 2, 48_000))
    with pytest.raises(S2SError, match=r"More than one speaker .*: 1 \(USB Speaker\), 3 \(USB Headset\)\.$"):
        LocalAudioStreamer(output_device="usb").check()


def test_a_wrong_name_differs_from_having_no_device(sound):
    with pytest.raises(S2SError, match=r"No microphone matches 'HDMI'.*0 \(USB Microphone"):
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
