"""Measures what the page adds to a turn: `python -m tests.server.page.latency`.

Noise bursts go from a PulseAudio microphone through Chromium to a PulseAudio speaker, and both are recorded
on one clock. First the browser passes them on. Then the page does, with a socket that echoes at once.
"""

import subprocess
import tempfile
from contextlib import contextmanager

import numpy as np

from tests.audio.pulse import null_devices
from tests.fakes import fake_handlers
from tests.server.page.browser import chromium
from tests.server.serving import serving

RATE, BURSTS, PERIOD = 48_000, 20, 0.713
FORMAT = ["--raw", "--format=float32le", f"--rate={RATE}", "--latency-msec=20"]

STRAIGHT_ON = """async () => {
    const context = new AudioContext();
    const audio = { echoCancellation: true, noiseSuppression: true, autoGainControl: true, channelCount: 1 };
    window.source = context.createMediaStreamSource(await navigator.mediaDevices.getUserMedia({ audio }));
    source.connect(context.destination);
}"""
THROUGH_THE_PAGE = """() => {
    const send = WebSocket.prototype.send;
    WebSocket.prototype.send = function (text) {
        const { audio } = JSON.parse(text);
        if (!audio) return send.call(this, text);
        this.onmessage({ data: JSON.stringify({ type: "response.output_audio.delta", delta: audio }) });
    };
    document.getElementById("talk").click();
}"""


@contextmanager
def devices():
    """The sink `room` has the microphone on its left channel and the speaker on its right."""
    with null_devices() as environment:
        one_side = "channels=1 channel_map=mono remix=no master_channel_map=front-"
        for module in (
            f"module-remap-sink master=room sink_name=mouth {one_side}left",
            f"module-remap-sink master=room sink_name=ear {one_side}right",
            f"module-remap-source master=room.monitor source_name=microphone {one_side}left",
        ):
            subprocess.run(
                ["pactl", "load-module", *module.split()], env=environment, check=True, capture_output=True
            )
        yield environment | {"PULSE_SINK": "ear", "PULSE_SOURCE": "microphone"}


def delays(environment):
    """Milliseconds from the start of each burst to its return."""
    period = np.zeros(round(PERIOD * RATE), np.float32)
    period[-RATE // 25 :] = np.random.default_rng(0).uniform(-0.5, 0.5, RATE // 25)
    sound = np.concatenate([np.tile(period, BURSTS), np.zeros(RATE, np.float32)])
    with tempfile.TemporaryFile() as file:
        record = ["parec", "--device=room.monitor", "--channels=2", *FORMAT]
        with subprocess.Popen(record, env=environment, stdout=file) as recorder:
            play = ["pacat", "--device=mouth", "--channels=1", *FORMAT]
            subprocess.run(play, input=sound.tobytes(), env=environment, check=True)
            recorder.terminate()
        file.seek(0)
        said, heard = (
            np.flatnonzero(abs(side) > 0.02) for side in np.frombuffer(file.read(), "f4").reshape(-1, 2).T
        )
    starts = said[np.diff(said, prepend=-RATE) > RATE // 4]
    returns = [heard[(heard > start) & (heard < start + len(period))][:1] - start for start in starts]
    return 1000 * np.concatenate(returns) / RATE


def main():
    with (
        serving(fake_handlers()) as address,
        devices() as environment,
        chromium(environment=environment) as browser,
    ):
        for name, script in [("The browser alone", STRAIGHT_ON), ("With the page", THROUGH_THE_PAGE)] * 3:
            with browser.new_context(permissions=["microphone"]) as context:
                (page := context.new_page()).goto(f"http://{address}/")
                page.evaluate(script)
                page.wait_for_timeout(1500)
                times = delays(environment)
                print(
                    f"{name}: p50 {np.median(times):.0f} ms, worst {times.max():.0f} ms, {len(times)} bursts"
                )


if __name__ == "__main__":
    main()
