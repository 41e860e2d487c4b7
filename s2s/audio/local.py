"""This machine's microphone and speaker."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from s2s.audio.capture import Capture
from s2s.audio.devices import find_device, rescan
from s2s.audio.playback import Playback
from s2s.audio.streams import Microphone, Speaker, Stream
from s2s.config import AudioArguments
from s2s.contracts import LISTENING_RATE, Audio, Hear, S2SError

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
FALLBACK_SECONDS = 10.0
"""How long a lost device that nobody chose is awaited before the system's default takes its place."""
_TICK = 0.05
_MOST_BLOCKS = 10_000


class LocalAudioStreamer:
    """The microphone and the speaker as two streams, since many devices refuse one duplex stream.

    `sample_rate` is a wish: a device that does not take it runs at its own rate, and its audio is converted.
    `report` is told, in one line, when a device is lost or comes back; by default that is logged.
    The devices' callbacks only copy. A thread of the streamer's own removes echo and looks after them.
    """

    def __init__(
        self,
        blocksize: int = AudioArguments().blocksize,
        sample_rate: int | None = None,
        input_device: str | int | None = None,
        output_device: str | int | None = None,
        echo_cancellation: bool = AudioArguments().echo_cancellation,
        report: Callable[[str], None] = log.warning,
    ) -> None:
        self._arguments = AudioArguments.model_validate(
            {"blocksize": blocksize, "sample_rate": sample_rate, "echo_cancellation": echo_cancellation}
            | {"input_device": input_device, "output_device": output_device}
        )
        self._report = report
        self._blocks: queue.Queue[tuple[Audio, list[Audio], int]] = queue.Queue(_MOST_BLOCKS)
        self._lost: dict[Stream, float] = {}
        self._closing = False
        self._thread: threading.Thread | None = None

    @property
    def position(self) -> float:
        """Seconds of speech played since the start."""
        return self._playback.position

    @property
    def underruns(self) -> int:
        """Gaps in the middle of a reply: speech came late, or the device was served late."""
        return self._playback.underruns + self._speaker.underflows

    def check(self) -> None:
        """Fail now, before any model loads, if either device is missing."""
        find_device("input", self._arguments)
        find_device("output", self._arguments)

    def start(self, hear: Hear, ended: Callable[[Exception | None], None], rate: int) -> None:
        self._playback = Playback(rate, rate)
        self._speaker = Speaker(self._arguments, self._playback)
        self._microphone = Microphone(self._arguments, self._captured)
        self._speaker.open()
        try:
            self._microphone.open()
        except S2SError:
            self._speaker.close()
            raise
        self._begin_capture()
        self._closing = False
        self._thread = threading.Thread(target=self._run, args=(hear, ended), name="sound", daemon=True)
        self._thread.start()

    def play(self, samples: Audio) -> None:
        self._playback.play(samples)

    def flush(self) -> None:
        self._playback.flush()

    def pause(self) -> None:
        self._playback.pause()

    def resume(self) -> None:
        self._playback.resume()

    def silence(self) -> float:
        return self._playback.silence()

    def close(self) -> None:
        thread, self._thread, self._closing = self._thread, None, True
        if thread:
            thread.join()
            self._microphone.close()
            self._speaker.finish()

    def _captured(self, samples: Audio) -> None:
        with suppress(queue.Full):
            skips = self._microphone.skips + self._speaker.skips
            self._blocks.put_nowait((samples, self._speaker.take_played(), skips))

    def _begin_capture(self) -> None:
        self._capture = Capture(
            self._microphone.rate,
            self._speaker.rate,
            self._microphone.latency + self._speaker.latency,
            self._arguments.echo_cancellation,
        )

    def _run(self, hear: Hear, ended: Callable[[Exception | None], None]) -> None:
        try:
            while not self._closing:
                if self._lost:
                    self._stand_in(hear)
                    self._reconnect()
                else:
                    self._listen(hear)
                    self._look_after_devices()
        except Exception as error:
            ended(error)

    def _listen(self, hear: Hear) -> None:
        with suppress(queue.Empty):
            for samples, echo in self._capture.push(*self._blocks.get(timeout=_TICK)):
                hear(samples, echo)

    def _look_after_devices(self) -> None:
        for stream in (self._speaker, self._microphone):
            if stream.stopped():
                self._lose(stream)
        if not self._lost and self._speaker.needs_more_buffer:
            try:
                self._speaker.grow_buffer()
            except S2SError:
                self._lose(self._speaker)

    def _lose(self, stream: Stream) -> None:
        self._lost[stream] = time.monotonic()
        stream.close()
        self._microphone.close()  # nobody would hear the answer
        fallback = f", or in {FALLBACK_SECONDS:.0f} s through the system's default"
        self._report(
            f"{stream} has stopped. Sound goes on when it is back{'' if stream.chosen else fallback}."
        )

    def _stand_in(self, hear: Hear) -> None:
        """Keep time in the devices' place, so that turns end and stale speech does not pile up."""
        for _ in range(round(RETRY_SECONDS / _TICK)):
            if self._closing:
                return
            time.sleep(_TICK)
            hear(np.zeros(round(_TICK * LISTENING_RATE), np.float32))
            if self._speaker in self._lost:
                self._playback.take(round(_TICK * self._speaker.rate))
            elif self._speaker.stopped():
                self._lose(self._speaker)

    def _reconnect(self) -> None:
        """PortAudio finds new devices only when it restarts, which closes every stream."""
        if self._closing or not (self._speaker in self._lost or self._playback.drained.is_set()):
            return
        self._speaker.close()
        self._blocks = queue.Queue(_MOST_BLOCKS)
        rescan()
        if self._reopen(self._speaker) and self._reopen(self._microphone):
            self._begin_capture()

    def _reopen(self, stream: Stream) -> bool:
        waited = time.monotonic() - self._lost.get(stream, time.monotonic())
        try:
            stream.reopen(or_default=not stream.chosen and waited >= FALLBACK_SECONDS)
        except S2SError:
            if stream not in self._lost:
                self._lose(stream)
            return False
        if self._lost.pop(stream, None) is not None:
            self._report(f"{stream} is now in use.")
        return True
