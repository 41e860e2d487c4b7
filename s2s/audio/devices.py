"""Finding sound devices, and opening them in a format that they take."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from s2s.config import AudioArguments
from s2s.contracts import S2SError

Kind = Literal["input", "output"]

_ROLES = {"input": "microphone", "output": "speaker"}
_COMMON_RATES = (48_000, 44_100, 16_000)
_BUFFER_SECONDS = 0.03
"""Enough for a callback to wait for the interpreter while the models keep every core busy."""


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
    return sounddevice


def devices(kind: Kind) -> list[Device]:
    sound = portaudio()
    default = sound.default.device[kind]
    return [
        Device(index, info["name"], channels, round(info["default_samplerate"]), index == default)
        for index, info in enumerate(sound.query_devices())
        if (channels := info[f"max_{kind}_channels"])
    ]


def find_device(kind: Kind, arguments: AudioArguments) -> Device:
    """By number, by name or by a part of a name; unset, the system's default."""
    wanted = arguments.input_device if kind == "input" else arguments.output_device
    if not (found := devices(kind)):
        raise NoSound(
            f"There is no {_ROLES[kind]}. Connect one, and check that the system lets this program use it."
        )
    if wanted is None:
        return next((device for device in found if device.default), found[0])
    exact = [device for device in found if wanted in (str(device.index), device.name)]
    similar = [device for device in found if not wanted.isdecimal() and wanted.lower() in device.name.lower()]
    if exact or len({device.name for device in similar}) == 1:
        return (exact or similar)[0]
    problem = "More than one" if similar else "No"
    raise S2SError(f"{problem} {_ROLES[kind]} matches {wanted!r}. {_choices(kind)}")


class Stream:
    """One direction of one device, at the rate asked for if it takes that, or else at one of its own."""

    def __init__(
        self,
        kind: Kind,
        arguments: AudioArguments,
        callback: Callable[..., None],
        failed: Callable[[Exception], None],
    ) -> None:
        self._kind, self._failed = kind, failed
        self._device = find_device(kind, arguments)
        self._closing = False
        self._stream = self._open(arguments, callback)
        self.rate = round(self._stream.samplerate)

    def start(self) -> None:
        try:
            self._stream.start()
        except portaudio().PortAudioError as error:
            self.close()
            raise self._error(f"does not start ({error})") from error

    def close(self) -> None:
        self._closing = True
        self._stream.stop()  # unlike close, this plays what the device still holds
        self._stream.close()

    def _open(self, arguments: AudioArguments, callback: Callable[..., None]) -> Any:
        sound, device = portaudio(), self._device
        attempt = partial(
            sound.InputStream if self._kind == "input" else sound.OutputStream,
            device=device.index,
            blocksize=arguments.blocksize,
            latency=_BUFFER_SECONDS,
            callback=callback,
            finished_callback=self._finished,
        )
        for rate in dict.fromkeys((arguments.sample_rate or device.rate, device.rate, *_COMMON_RATES)):
            for channels in dict.fromkeys((1, min(2, device.channels), device.channels)):
                try:
                    return attempt(samplerate=rate, channels=channels)
                except sound.PortAudioError as error:
                    refusal = error
        raise self._error(f"does not open ({refusal})")

    def _finished(self) -> None:
        if not self._closing:
            self._failed(self._error("has stopped"))

    def _error(self, what: str) -> S2SError:
        return S2SError(f"The {_ROLES[self._kind]} {self._device.name!r} {what}. {_choices(self._kind)}")


def _choices(kind: Kind) -> str:
    listed = ", ".join(f"{device.index} ({device.name})" for device in devices(kind))
    return f"Set audio.{kind}_device to one of: {listed}."
