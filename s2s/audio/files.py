"""Reading and writing recordings, in any format that FFmpeg knows."""

import io
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np

from s2s.audio.encoding import mono_frame
from s2s.audio.resample import resample
from s2s.contracts import Audio, S2SError

_CODECS = {".wav": "pcm_s16le", ".flac": "flac", ".mp3": "libmp3lame", ".ogg": "libopus", ".m4a": "aac"}
SUFFIXES = tuple(_CODECS)
_NO_LINKS = {"protocol_whitelist": "none"}
"""Otherwise a playlist under a recording's name makes FFmpeg open whatever it lists."""
_OPUS_RATE = 48_000
_UNKNOWN_RIFF_SIZE = 0x7FFF_0000
"""A recorder that writes to a pipe states a size from here up."""
_PADDING_SECONDS = 0.25
"""Encoders' padding makes a whole file differ from its stated length by less than this."""


def read_audio(path: Path, sample_rate: int) -> Audio:
    """The file's first audio stream, mixed to mono."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise S2SError(f"Cannot read {path}: {error.strerror}.") from error
    if not data:
        raise S2SError(f"{path} is empty.")
    try:
        with av.open(io.BytesIO(data), "r", options=_NO_LINKS) as container:
            frames = list(container.decode(audio=0)) if container.streams.audio else []
            if not frames:
                raise S2SError(f"{path} holds no audio.")
            planar = av.AudioResampler("fltp")
            mono = [part.to_ndarray().mean(axis=0) for frame in frames for part in planar.resample(frame)]
            samples, rate = np.nan_to_num(np.concatenate(mono, dtype=np.float32)), frames[0].sample_rate
            if _cut_off(container, data, len(samples) / rate):
                raise S2SError(f"{path} is cut off: it ends after {len(samples) / rate:.1f} s.")
    except (av.FFmpegError, ValueError) as error:
        raise S2SError(f"{path} is not audio, or is damaged or cut off.") from error
    return resample(samples, rate, sample_rate)


def _cut_off(container: av.container.InputContainer, data: bytes, seconds: float) -> bool:
    """Whether the header promises more than is there; FFmpeg reads such a file without complaint."""
    if data.startswith(b"RIFF"):
        return len(data) < int.from_bytes(data[4:8], "little") < _UNKNOWN_RIFF_SIZE
    if container.format.name == "ogg":
        page = data[data.rfind(b"OggS") :]  # 27 bytes, the last of which counts the sizes that follow
        return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    if "m4a" in container.format.name:
        stream = container.streams.audio[0]  # a video beside it may be longer
        return (stream.duration or 0) * (stream.time_base or 0) > seconds + _PADDING_SECONDS
    # An MP3 without an encoder's header has no start time, and its length is a guess from its size.
    stated = container.format.name == "flac" or (container.format.name == "mp3" and container.start_time)
    return bool(stated) and (container.duration or 0) / av.time_base > seconds + _PADDING_SECONDS


def check_audio_output(path: Path) -> None:
    """Fail now, before any work is done, if `write_audio` would fail for its path."""
    if path.suffix.lower() not in SUFFIXES:
        raise S2SError(f"Cannot write {path}: its name must end in one of {', '.join(SUFFIXES)}.")
    check_output(path)


def check_output(path: Path) -> None:
    folder = path.resolve().parent
    if path.is_dir():
        raise S2SError(f"Cannot write {path}: it is a folder.")
    if not folder.is_dir():
        raise S2SError(f"Cannot write {path}: there is no folder {folder}.")
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise S2SError(f"Cannot write {path}: permission denied.")


def write_audio(path: Path, samples: Audio, sample_rate: int) -> None:
    """Write mono audio in the format that the file's name implies."""
    check_audio_output(path)
    codec = _CODECS[path.suffix.lower()]
    with replacing(path) as draft, av.open(str(draft), "w") as container:
        rate = _OPUS_RATE if codec == "libopus" else sample_rate
        stream = container.add_stream(codec, rate=rate, layout="mono")
        assert isinstance(stream, av.AudioStream)
        container.mux([*stream.encode(mono_frame(samples, sample_rate)), *stream.encode(None)])


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write to, which takes the file's place only once it is whole."""
    target = path.resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}{path.suffix}")
    try:
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise S2SError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        draft.unlink(missing_ok=True)
