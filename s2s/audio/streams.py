"""One direction of one device, opened in a format that it takes, and watched."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from s2s.audio.devices import ROLES, Kind, choices, devices, find_again, find_device, portaudio
from s2s.audio.playback import Playback
from s2s.config import AudioArguments
from s2s.contracts import Audio, S2SError

WATCH_SECONDS = 0.5
_MISSED_WATCHES = 5
"""A sound server may take two seconds to wake a device."""
_COMMON_RATES = (48_000, 44_100, 16_000)
_BUFFER_SECONDS = 0.03
"""Enough for a callback to wait for the interpreter while the models keep every core busy."""
_LONGEST_BUFFER_SECONDS = 0.12
_LAST_WORDS_SECONDS = 0.5
"""How long closing waits for the end of a reply, which a device plays a little after the clock says."""
_MOST_BLOCKS = 1000


class Stream:
    def __init__(self, kind: Kind, arguments: AudioArguments, callback: Callable[..., None]) -> None:
        self.chosen = arguments.device(kind) is not None
        self.skips = 0
        """Times that it was served too late, and lost sound."""
        self._kind, self._arguments, self._callback = kind, arguments, callback
        self._device = find_device(kind, arguments)
        self._others = {device.name for device in devices(kind)} - {self._device.name}
        self._buffer_seconds = _BUFFER_SECONDS
        self._stream: Any = None

    def __str__(self) -> str:
        return f"The {ROLES[self._kind]} {self._device.name!r}"

    def open(self) -> None:
        self._missed, self._watched_at, self._finished = 0, time.monotonic(), False
        self._stream = self._negotiate()
        self.rate: int = round(self._stream.samplerate)
        self.latency: float = self._stream.latency
        self._prepare()
        try:
            self._stream.start()
        except portaudio().PortAudioError as error:
            self.close()
            raise S2SError(f"{self} does not start ({error}). {choices(self._kind)}") from error

    def reopen(self, or_default: bool) -> None:
        """By name, because its number may be another device's by now."""
        if device := find_again(self._kind, self._device.name, self._others):
            self._device = device
        elif or_default:
            self._device = find_device(self._kind, self._arguments)
        else:
            raise S2SError(f"{self} is not connected.")
        self.open()

    def stopped(self) -> bool:
        """Call it often. It counts looks, not seconds, so that a suspended process blames nobody."""
        if (now := time.monotonic()) - self._watched_at >= WATCH_SECONDS:
            self._missed, self._watched_at = self._missed + 1, now
        return self._finished or self._missed > _MISSED_WATCHES

    def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            stream.close()

    def _prepare(self) -> None:
        """Get ready for the first callback, now that the rate is known."""

    def _negotiate(self) -> Any:
        sound, device = portaudio(), self._device
        attempt = partial(
            sound.InputStream if self._kind == "input" else sound.OutputStream,
            device=device.index,
            blocksize=self._arguments.blocksize,
            latency=self._buffer_seconds,
            callback=self._exchange,
            finished_callback=self._finish,
        )
        for rate in dict.fromkeys((self._arguments.sample_rate or device.rate, device.rate, *_COMMON_RATES)):
            for channels in dict.fromkeys((1, min(2, device.channels), device.channels)):
                try:
                    return attempt(samplerate=rate, channels=channels)
                except sound.PortAudioError as error:
                    refusal = error
        raise S2SError(f"{self} does not open ({refusal}). {choices(self._kind)}")

    def _exchange(self, block: Audio, _count: int, _time: Any, status: Any) -> None:
        self._missed = 0
        self.skips += status.input_overflow or status.output_underflow
        self._callback(block, status)

    def _finish(self) -> None:
        self._finished = True


class Microphone(Stream):
    def __init__(self, arguments: AudioArguments, captured: Callable[[Audio], None]) -> None:
        super().__init__("input", arguments, lambda block, _status: captured(block.mean(axis=1)))


class Speaker(Stream):
    def __init__(self, arguments: AudioArguments, playback: Playback) -> None:
        super().__init__("output", arguments, self._fill)
        self.underflows = self._underflows_mended = 0
        self._playback = playback
        self._played: deque[Audio] = deque(maxlen=_MOST_BLOCKS)

    @property
    def needs_more_buffer(self) -> bool:
        """It was served late during speech, and no speech would be cut by reopening it now."""
        late = self.underflows > self._underflows_mended and self._buffer_seconds < _LONGEST_BUFFER_SECONDS
        return late and self._playback.idle

    def grow_buffer(self) -> None:
        self._underflows_mended = self.underflows
        self._buffer_seconds = min(1.5 * self._buffer_seconds, _LONGEST_BUFFER_SECONDS)
        self.finish()
        self.open()
        self.skips += 1

    def take_played(self) -> list[Audio]:
        """The blocks given to the device since the last call."""
        return [self._played.popleft() for _ in range(len(self._played))]

    def finish(self) -> None:
        """Close, but first play what is left."""
        if self._stream and not self.stopped():
            self._playback.drained.wait(_LAST_WORDS_SECONDS)
            self._stream.stop()
        self.close()

    def _prepare(self) -> None:
        self._playback.change_rate(self.rate)

    def _fill(self, block: Audio, status: Any) -> None:
        self.underflows += status.output_underflow and not self._playback.drained.is_set()
        speech = self._playback.take(len(block))
        block[: len(speech)] = speech[:, None]
        block[len(speech) :] = 0
        self._played.append(block[:, 0].copy())
