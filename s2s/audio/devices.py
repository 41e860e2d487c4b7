"""Finding sound devices."""

import ctypes
import re
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from s2s.config import AudioArguments
from s2s.contracts import S2SError

Kind = Literal["input", "output"]

ROLES = {"input": "microphone", "output": "speaker"}
_CARD = re.compile(r" \(hw:\d+,")
"""ALSA puts the card's number in a name, and that changes too."""


class NoSound(S2SError):
    """This machine cannot record or play at all."""


@dataclass(frozen=True)
class Device:
    index: int
    name: str
    channels: int
    rate: int
    default: bool


def portaudio() -> Any:
    """The sounddevice module. Importing it starts PortAudio, which a server never needs."""
    try:
        import sounddevice
    except OSError as error:
        fix = "`sudo apt install libportaudio2` or `sudo dnf install portaudio`"
        raise NoSound(f"PortAudio is not installed. Install it with {fix}.") from error
    except Exception as error:  # its own error class is lost with the failed import
        raise NoSound(f"{error}. Check that the system's sound server is running.") from error
    _quiet_alsa()
    return sounddevice


@cache
def _quiet_alsa() -> None:
    """ALSA prints each underrun into the terminal. Any C function that does nothing may take its messages."""
    with suppress(OSError):
        ctypes.CDLL("libasound.so.2").snd_lib_error_set_handler(ctypes.CDLL(None).getpid)


def devices(kind: Kind) -> list[Device]:
    sound = portaudio()
    try:
        default, known = sound.default.device[kind], sound.query_devices()
    except sound.PortAudioError as error:
        raise NoSound(f"{error}. Check that the system's sound server is running.") from error
    return [
        Device(index, info["name"], channels, round(info["default_samplerate"]), index == default)
        for index, info in enumerate(known)
        if (channels := info[f"max_{kind}_channels"])
    ]


def find_device(kind: Kind, arguments: AudioArguments) -> Device:
    """By number, by name or by a part of a name; unset, the system's default."""
    wanted = arguments.device(kind)
    if not (found := devices(kind)):
        raise NoSound(
            f"There is no {ROLES[kind]}. Connect one, and check that the system lets this program use it."
        )
    if wanted is None:
        return next((device for device in found if device.default), found[0])
    exact = [device for device in found if wanted in (str(device.index), device.name)]
    similar = [device for device in found if not wanted.isdecimal() and wanted.lower() in device.name.lower()]
    if exact or len({device.name for device in similar}) == 1:
        return (exact or similar)[0]
    problem = "More than one" if similar else "No"
    raise S2SError(f"{problem} {ROLES[kind]} matches {wanted!r}. {choices(kind, similar)}")


def find_again(kind: Kind, name: str, others: Container[str]) -> Device | None:
    """A device that has been plugged in again. `others` were there beside it, and may be of the same make."""
    same = [
        device
        for device in devices(kind)
        if _CARD.sub("", device.name) == _CARD.sub("", name) and device.name not in others
    ]
    return same[0] if same else None


def rescan() -> None:
    """Let PortAudio see the devices as they are now. No stream may be open."""
    sound = portaudio()
    # sounddevice has no public call for this. Either may fail while the sound server is away.
    for step in (sound._terminate, sound._initialize):
        with suppress(sound.PortAudioError):
            step()


def choices(kind: Kind, among: Sequence[Device] = ()) -> str:
    listed = ", ".join(f"{device.index} ({device.name})" for device in among or devices(kind))
    return f"Set audio.{kind}_device to one of: {listed}."
