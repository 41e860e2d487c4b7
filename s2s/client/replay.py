"""Reading a recorded conversation back: to hear its user again, or to take its decisions again."""

import json
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from s2s.audio.files import read_audio
from s2s.audio.pcm import from_pcm16
from s2s.audio.recording import RecordingStreamer
from s2s.client.journal import FORMAT, VERSION, checksum, decode, encode
from s2s.client.recorder import FRAME_BYTES, MAKER, log_path, wav_header
from s2s.contracts import LISTENING_RATE, Audio, S2SError
from s2s.dialogue.dialogue import Dialogue
from s2s.dialogue.events import Event, TurnReport
from s2s.dialogue.work import Frame

Entry = dict[str, Any]


@dataclass(frozen=True)
class Replayed:
    steps: int
    decisions: int
    difference: str | None
    """Where the dialogue first decided otherwise than the log says."""


def streamer_for(path: Path) -> RecordingStreamer:
    """Plays any audio file. Of a recorded conversation it plays the user's side, with the echo marked."""
    if not path.is_file() or (user := _user_side(path)) is None:  # a pipe can be read only once
        return RecordingStreamer(read_audio(path, LISTENING_RATE))
    entries = _entries(log_path(path)) if log_path(path).exists() else []
    return RecordingStreamer(user, _marks(entries, "echo", len(user), False))


def replay(path: Path, on_event: Callable[[Event], None] | None = None) -> Replayed:
    """Give a fresh dialogue the recorded inputs at their recorded times. No model runs."""
    path = path.with_suffix(".wav") if path.suffix == ".jsonl" else path
    if (user := _user_side(path)) is None:
        raise S2SError(f"{path} was not made by `s2s talk --record`, or has been converted since.")
    entries = _entries(log_path(path))
    if not any("session" in entry for entry in entries):
        raise S2SError(
            f"{path} is of a conversation with a server, which took the decisions. Use `talk --input`."
        )
    steps = decisions = 0
    try:
        for entry, effects in _steps(entries, user[_marks(entries, "heard", len(user), True)], path):
            logged, taken = _decisions(entry["effects"]), _decisions(encode(effects))
            if logged != taken:
                difference = (
                    f"step {steps + 1} gave {_own(logged, taken)}, and now gives {_own(taken, logged)}"
                )
                return Replayed(steps, decisions, difference)
            steps, decisions = steps + 1, decisions + len(taken)
            for effect in decode(entry["effects"]):
                if on_event and isinstance(effect, Event):
                    on_event(effect)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise S2SError(
            f"{log_path(path)} is damaged, or another version of s2s wrote it: {error!r}."
        ) from error
    return Replayed(steps, decisions, None)


def _steps(entries: list[Entry], heard: Audio, path: Path) -> Iterator[tuple[Entry, list[Any]]]:
    answers: deque[float] = deque()
    opening = next(entry for entry in entries if "session" in entry)
    rules = replace(decode(opening["rules"]), fullness=lambda _: answers.popleft() if answers else 0.0)
    dialogue = Dialogue(opening["session"], rules, decode(opening["options"]))
    for entry in entries:
        if "fullness" in entry:
            answers.append(entry["fullness"])
        elif "input" in entry:
            if isinstance(given := decode(entry["input"]), Frame):
                samples, heard = np.split(heard, [len(given.samples)])
                if checksum(samples) != entry["checksum"]:
                    raise S2SError(f"{path} has been edited, or does not belong to {log_path(path)}.")
                given = replace(given, samples=samples)
            yield entry, dialogue.step(given, entry["now"])


def _decisions(effects: list[Entry]) -> list[Entry]:
    """A turn's report is a measurement, and rests on speech that may never have been played."""
    return [effect for effect in effects if effect["$"] != TurnReport.__name__]


def _own(these: list[Entry], those: list[Entry]) -> str:
    """What sets these decisions apart. If only their order does, all of them."""
    return json.dumps([each for each in these if each not in those] or these)


def _user_side(path: Path) -> Audio | None:
    """`None` unless the file is as the recorder wrote it."""
    with _opened(path) as file:
        if MAKER + b"data" not in file.read(len(wav_header(0))):
            return None
        data = file.read()
    return from_pcm16(data[: len(data) - len(data) % FRAME_BYTES])[::2]


def _entries(path: Path) -> list[Entry]:
    with _opened(path) as file:
        lines = [line for line in file if line.strip()]
    for last in lines[-1:]:
        try:
            json.loads(last)
        except ValueError:
            lines.pop()  # a crash may have cut it
    try:
        header, *entries = map(json.loads, lines)
        if header["format"] != FORMAT or not all(isinstance(entry, dict) for entry in entries):
            raise ValueError
    except (ValueError, TypeError, KeyError) as error:
        raise S2SError(f"{path} is not a turn log, or is damaged.") from error
    if header.get("version") != VERSION:
        raise S2SError(f"{path} is a turn log of version {header.get('version')}, and s2s reads {VERSION}.")
    return entries


def _marks(entries: list[Entry], name: str, length: int, at_first: bool) -> NDArray[np.bool_]:
    """One of the microphone's flags, for each sample."""
    changes = [(0, at_first), *((entry["sample"], entry[name]) for entry in entries if "sample" in entry)]
    starts, values = zip(*changes, strict=True)
    return np.repeat(np.array(values, bool), np.diff(np.minimum([*starts, length], length)))


def _opened(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise S2SError(f"Cannot read {path}: {error.strerror}.") from error
