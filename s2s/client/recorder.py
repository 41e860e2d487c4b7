"""A conversation on disk: both sides in one stereo WAV file, and the turn log beside it."""

import json
import logging
import queue
import struct
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from s2s.audio.files import check_output
from s2s.audio.pcm import from_pcm16, to_pcm16
from s2s.audio.playback import Playback
from s2s.client.journal import FORMAT, VERSION, encode
from s2s.contracts import LISTENING_RATE, Audio, S2SError

log = logging.getLogger(__name__)

MAKER = b"s2s: user left, agent right\0"
"""The file's tag for its software, by which it is known under any name."""
FRAME_BYTES = 4
_LARGEST_SIZE = 0xFFFF_FFFF


def log_path(recording: Path) -> Path:
    return recording.with_suffix(".jsonl")


def wav_header(size: int) -> bytes:
    """Python's `wave` cannot write a tag, and FFmpeg states the length only at the end."""
    layout = struct.pack("<HHIIHH", 1, 2, LISTENING_RATE, LISTENING_RATE * FRAME_BYTES, FRAME_BYTES, 16)
    chunks = b"WAVE" + _chunk(b"fmt ", layout) + _chunk(b"LIST", b"INFO" + _chunk(b"ISFT", MAKER)) + b"data"
    whole, data = (struct.pack("<I", min(each, _LARGEST_SIZE)) for each in (len(chunks) + 4 + size, size))
    return b"RIFF" + whole + chunks + data


def _chunk(name: bytes, content: bytes) -> bytes:
    return name + struct.pack("<I", len(content)) + content


class Recorder:
    """A thread of its own writes as the conversation goes, and both files are whole after each write."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() != ".wav":
            raise S2SError(f"Cannot record to {path}: its name must end in .wav.")
        self._paths = path, log_path(path)
        for each in self._paths:
            check_output(each)
            if each.exists():
                raise S2SError(f"Cannot record to {path}: {each} exists already. Choose another name.")
        self._queue: queue.SimpleQueue[bytes | dict[str, Any] | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._position = 0
        self._microphone = {"heard": True, "echo": False}
        self._failure: S2SError | None = None

    def start(self, rate: int) -> Playback:
        """Returns the speaker's stand-in, which fills the right channel in step with the microphone."""
        self._playback = Playback(rate, LISTENING_RATE)
        self.note(format=FORMAT, version=VERSION)
        self._writer.start()
        return self._playback

    def hear(self, samples: Audio, echo: bool, heard: bool) -> Audio:
        """Returns the samples as the file keeps them, so that a replay hears exactly what the session did."""
        if (microphone := {"heard": heard, "echo": bool(echo)}) != self._microphone:
            self._microphone = microphone
            self.note(sample=self._position, **microphone)
        self._position += len(samples)
        played = self._playback.take(len(samples))
        data = to_pcm16(
            np.stack([np.nan_to_num(samples), np.pad(played, (0, len(samples) - len(played)))], 1)
        )
        self._put(data)
        return from_pcm16(data)[::2]

    def note(self, **entry: Any) -> None:
        """Add a line to the turn log."""
        self._put(entry)

    def close(self) -> None:
        if self._writer.is_alive():
            self._queue.put(None)
            self._writer.join()
        if self._failure:
            raise self._failure

    def _put(self, item: bytes | dict[str, Any]) -> None:
        if not self._failure:
            self._queue.put(item)

    def _run(self) -> None:
        early = []  # a conversation whose microphone never opened leaves no files
        while isinstance(item := self._queue.get(), dict):
            early.append(item)
        if item is None:
            return
        try:
            with ExitStack() as files:
                audio, turns = (files.enter_context(path.open("xb")) for path in self._paths)
                audio.write(wav_header(0))
                turns.writelines(map(_line, early))
                while item is not None:
                    _write(item, audio, turns)
                    item = self._queue.get()
        except OSError as error:
            self._failure = S2SError(f"The recording {self._paths[0]} stopped early: {error.strerror}.")
            log.error("%s The conversation goes on.", self._failure)


def _write(item: bytes | dict[str, Any], audio: BinaryIO, turns: BinaryIO) -> None:
    if isinstance(item, dict):
        turns.write(_line(item))
        turns.flush()
    else:
        audio.write(item)
        end = audio.tell()
        audio.seek(0)
        audio.write(wav_header(end - len(wav_header(0))))
        audio.seek(end)
        audio.flush()


def _line(entry: dict[str, Any]) -> bytes:
    text = json.dumps({key: encode(value) for key, value in entry.items()}, ensure_ascii=False)
    return f"{text}\n".encode(errors="backslashreplace")
