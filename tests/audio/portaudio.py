"""A stand-in for sounddevice, whose callbacks a test makes itself."""

import time
from types import SimpleNamespace

import numpy as np


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def status(late=False):
    return SimpleNamespace(input_overflow=False, output_underflow=late)


class FussyPortAudio:
    """Each device takes one rate, and stereo only. New devices are seen only at a restart."""

    class PortAudioError(Exception):
        pass

    def __init__(self):
        self.default = SimpleNamespace(device={"input": 0, "output": 1})
        self.plugged = [
            ("USB Microphone (hw:1,0)", 2, 0, 48_000),
            ("USB Speaker", 0, 2, 44_100),
            ("HDMI", 0, 2, 48_000),
        ]
        self.streams, self.opened, self.restarts, self.busy = {}, [], 0, False
        self.InputStream = self.OutputStream = self._open
        self._initialize()

    def _terminate(self):
        assert not self.streams, "a restart would free these under their owners"

    def _initialize(self):
        self.devices = list(self.plugged)
        self.restarts += 1

    def query_devices(self):
        keys = ("name", "max_input_channels", "max_output_channels", "default_samplerate")
        return [dict(zip(keys, device, strict=True)) for device in self.devices]

    def _open(self, device, samplerate, channels, callback, finished_callback, latency, **_):
        name, inputs, _, rate = self.devices[device]
        if self.busy or (samplerate, channels) != (rate, 2):
            raise self.PortAudioError("Invalid sample rate [PaErrorCode -9997]")
        kind = "input" if inputs else "output"
        stream = SimpleNamespace(samplerate=rate, latency=latency, callback=callback, stop=finished_callback)
        stream.start, stream.close = (
            lambda: self.streams.update({kind: stream}),
            lambda: self.streams.pop(kind),
        )
        self.opened.append(name)
        return stream

    def record(self, samples):
        for block in np.array_split(np.stack([samples, samples], axis=1), len(samples) // 256):
            self.streams["input"].callback(block, len(block), None, status())

    def pull(self, blocks, size=480, late=False):
        played = np.ones((blocks, size, 2), np.float32)
        for block in played:
            self.streams["output"].callback(block, size, None, status(late))
        np.testing.assert_array_equal(played[..., 0], played[..., 1])
        return played[..., 0].ravel()
