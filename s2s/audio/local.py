"""This machine's microphone and speaker."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from s2s.audio.devices import Stream, find_device
from s2s.audio.playback import Playback
from s2s.audio.resample import Resampler
from s2s.config import AudioArguments
from s2s.contracts import LISTENING_RATE, Audio

_LAST_WORDS_SECONDS = 0.5
"""How long closing waits for the end of a reply, which a device plays a little after the clock says."""


class Speaker:
    def __init__(
        self, arguments: AudioArguments, speech_rate: int, failed: Callable[[Exception], None]
    ) -> None:
        self.underflows = 0
        self._stream = Stream("output", arguments, self._fill, failed)
        self.playback = Playback(speech_rate, self._stream.rate)
        self._stream.start()

    def close(self) -> None:
        self.playback.drained.wait(_LAST_WORDS_SECONDS)
        self._stream.close()

    def _fill(self, block: Audio, count: int, _time: Any, status: Any) -> None:
        self.underflows += status.output_underflow and not self.playback.drained.is_set()
        speech = self.playback.take(count)
        block[: len(speech)] = speech[:, None]
        block[len(speech) :] = 0


class Microphone:
    def __init__(
        self, arguments: AudioArguments, hear: Callable[[Audio], None], failed: Callable[[Exception], None]
    ) -> None:
        self._hear = hear
        self._stream = Stream("input", arguments, self._capture, failed)
        self._resampler = Resampler(self._stream.rate, LISTENING_RATE)
        self._stream.start()

    def close(self) -> None:
        self._stream.close()

    def _capture(self, block: Audio, _count: int, _time: Any, _status: Any) -> None:
        self._hear(self._resampler.push(block.mean(axis=1)))


class LocalAudioStreamer:
    """The microphone and the speaker as two streams, since many devices refuse one duplex stream.

    `sample_rate` is a wish: a device that does not take it runs at its own rate, and its audio is converted.
    """

    def __init__(
        self,
        blocksize: int = AudioArguments().blocksize,
        sample_rate: int | None = None,
        input_device: str | int | None = None,
        output_device: str | int | None = None,
    ) -> None:
        self._arguments = AudioArguments.model_validate(
            {"blocksize": blocksize, "sample_rate": sample_rate}
            | {"input_device": input_device, "output_device": output_device}
        )
        self._opened = ExitStack()

    @property
    def position(self) -> float:
        """Seconds of speech played since the start."""
        return self._speaker.playback.position

    @property
    def underruns(self) -> int:
        """Gaps in the middle of a reply: speech came late, or the device was served late."""
        return self._speaker.playback.underruns + self._speaker.underflows

    def check(self) -> None:
        """Fail now, before any model loads, if either device is missing."""
        find_device("input", self._arguments)
        find_device("output", self._arguments)

    def start(
        self, hear: Callable[[Audio], None], ended: Callable[[Exception | None], None], rate: int
    ) -> None:
        with ExitStack() as opened:
            self._speaker = Speaker(self._arguments, rate, ended)
            opened.callback(self._speaker.close)
            opened.callback(Microphone(self._arguments, hear, ended).close)
            self._opened = opened.pop_all()

    def play(self, samples: Audio) -> None:
        self._speaker.playback.play(samples)

    def flush(self) -> None:
        self._speaker.playback.flush()

    def pause(self) -> None:
        self._speaker.playback.pause()

    def resume(self) -> None:
        self._speaker.playback.resume()

    def silence(self) -> float:
        return self._speaker.playback.silence()

    def close(self) -> None:
        self._opened.close()
