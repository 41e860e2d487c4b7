import av
import numpy as np
import pytest

from s2s.audio.encoding import mono_frame
from s2s.audio.files import read_audio, replacing, write_audio
from s2s.contracts import S2SError


def tone(rate, seconds=2):
    return (0.3 * np.sin(2 * np.pi * 440 * np.arange(seconds * rate) / rate)).astype(np.float32)


def assert_is_the_tone(samples, rate, level=0.3):
    assert len(samples) / rate == pytest.approx(2, abs=0.1)
    assert np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples) == pytest.approx(440, abs=1)
    assert samples.std() == pytest.approx(level / 2**0.5, rel=0.1)


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".ogg", ".m4a", ".WAV"])
def test_every_format_is_written_and_read_back(tmp_path, suffix):
    path = tmp_path / f"café: take 1{suffix}"
    write_audio(path, tone(22_050), 22_050)
    assert_is_the_tone(read_audio(path, 16_000), 16_000)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("codec", "rate", "layout"),
    [("pcm_u8", 8_000, "mono"), ("pcm_s24le", 96_000, "stereo"), ("pcm_f32le", 44_100, "quad")],
)
def test_any_depth_rate_and_channel_count(tmp_path, codec, rate, layout):
    planes = np.zeros((av.AudioLayout(layout).nb_channels, 2 * rate), np.float32)
    planes[-1] = tone(rate)
    frame = av.AudioFrame.from_ndarray(planes, format="fltp", layout=layout)
    frame.sample_rate = rate
    with av.open(tmp_path / "in.wav", "w") as container:
        stream = container.add_stream(codec, rate=rate, layout=layout)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    assert_is_the_tone(read_audio(tmp_path / "in.wav", 16_000), 16_000, level=0.3 / len(planes))


def test_a_title_that_is_not_utf8_does_no_harm(tmp_path):
    write_audio(path := tmp_path / "tagged.wav", tone(16_000), 16_000)
    head, mark, rest = path.read_bytes().partition(b"data")
    path.write_bytes(head + b"LIST\x12\0\0\0INFOINAM\x06\0\0\0Caf\xe9\0\0" + mark + rest)
    assert_is_the_tone(read_audio(path, 16_000), 16_000)


def test_a_wav_recorded_through_a_pipe_is_whole(tmp_path):
    path = tmp_path / "piped.wav"
    write_audio(path, tone(16_000), 16_000)
    data = bytearray(path.read_bytes())
    for size_at in (4, data.index(b"data") + 4):
        data[size_at : size_at + 4] = b"\xff" * 4
    path.write_bytes(data)
    assert_is_the_tone(read_audio(path, 16_000), 16_000)


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".ogg", ".m4a"])
def test_a_cut_off_file_is_refused(tmp_path, suffix):
    path = tmp_path / f"cut{suffix}"
    write_audio(path, tone(24_000), 24_000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(S2SError, match="cut off"):
        read_audio(path, 16_000)


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "is empty"), (b"words\n" * 99, "not audio"), (None, "No such")]
)
def test_what_is_not_audio_is_named(tmp_path, content, cause):
    path = tmp_path / "question.wav"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(S2SError, match=cause):
        read_audio(path, 16_000)


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_audio(tmp_path / "other.wav", tone(16_000), 16_000)
    (path := tmp_path / "question.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(S2SError, match="not audio"):
        read_audio(path, 16_000)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "answer.wav"
    path.write_bytes(b"old")
    with pytest.raises(S2SError, match="No space"), replacing(path) as draft:
        draft.write_bytes(b"half")
        raise OSError(28, "No space left on device")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == {path: b"old"}


@pytest.mark.parametrize(("name", "cause"), [("notes.txt", "must end in"), ("absent/a.wav", "no folder")])
def test_a_bad_output_path_is_named(tmp_path, name, cause):
    with pytest.raises(S2SError, match=cause):
        write_audio(tmp_path / name, tone(16_000), 16_000)


def test_an_m4a_that_is_cut_between_two_packets_is_refused(tmp_path):
    path = tmp_path / "cut.m4a"
    with av.open(path, "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("aac", rate=24_000, layout="mono")
        container.mux([*stream.encode(mono_frame(tone(24_000), 24_000)), *stream.encode(None)])
    with av.open(path) as container:
        starts = [packet.pos for packet in container.demux() if packet.pos]
    path.write_bytes(path.read_bytes()[: starts[len(starts) // 2]])
    with pytest.raises(S2SError, match="cut off"):
        read_audio(path, 16_000)
