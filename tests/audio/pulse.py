"""A private PulseAudio server whose devices are null sinks, for processes that use real PortAudio streams."""

import ctypes.util
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def null_devices(loopback=False):
    """Gives the environment in which the default speaker is the sink `speaker`.

    The default microphone hears the sink `room`, or with `loopback` the speaker.
    """
    if not (shutil.which("pulseaudio") and shutil.which("pacat") and ctypes.util.find_library("portaudio")):
        report = pytest.fail if os.environ.get("S2S_REQUIRE_SOUND") else pytest.skip
        report("needs pulseaudio, pulseaudio-utils, libasound2-plugins and libportaudio2")
    with tempfile.TemporaryDirectory() as folder:
        socket, alsa = Path(folder, "socket"), Path(folder, "alsa.conf")
        alsa.write_text("pcm.default { type pulse }\n")
        environment = os.environ | {
            "ALSA_CONFIG_PATH": str(alsa),
            "PULSE_COOKIE": f"{folder}/cookie",
            "PULSE_SERVER": f"unix:{socket}",
            "PULSE_SINK": "speaker",
            "PULSE_SOURCE": "speaker.monitor" if loopback else "room.monitor",
        }
        modules = [f"module-null-sink sink_name={name} norewinds=1" for name in ("speaker", "room")]
        modules.append(f"module-native-protocol-unix socket={socket} auth-anonymous=1")
        command = ["pulseaudio", "-n", "--exit-idle-time=-1", *(f"--load={module}" for module in modules)]
        private = dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR"), folder)
        with subprocess.Popen(command, env=environment | private, stderr=subprocess.DEVNULL) as server:
            try:
                while not socket.exists():
                    assert server.poll() is None, "pulseaudio did not start"
                    time.sleep(0.02)
                yield environment
            finally:
                server.terminate()
