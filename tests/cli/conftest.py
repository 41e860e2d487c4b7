import os
import resource
import subprocess
import sys
from contextlib import ExitStack

import pytest

from s2s.audio.files import write_audio
from tests import fakes
from tests.cli import plugin


class Command:
    """Runs the real `s2s` in an empty folder. Without `null_devices`, Linux shows it no sound device."""

    def __init__(self, folder, site, cleanup):
        self._folder, self._cleanup, self.site = folder, cleanup, site
        self._own = {"PYTHONPATH": plugin.install(site)}
        self._no_devices = site / "alsa.conf"
        self._no_devices.write_text("pcm.default { type hw card 99 }\n")

    def start(self, *arguments, environment=None, largest_file=None, **streams):
        """`largest_file` stands in for a full disk: no file can grow past so many bytes."""
        environment = (environment or os.environ | {"ALSA_CONFIG_PATH": str(self._no_devices)}) | self._own
        command = [sys.executable, "-m", "s2s.cli", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | streams
        process = self._cleanup.enter_context(
            subprocess.Popen(command, cwd=self._folder, env=environment, **pipes)
        )
        self._cleanup.callback(process.kill)
        if largest_file:
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (largest_file, largest_file))
        return process

    def run(self, *arguments, **options):
        process = self.start(*arguments, **options, stderr=subprocess.PIPE)
        out, errors = process.communicate(timeout=600)
        return subprocess.CompletedProcess(arguments, process.returncode, out, errors)

    def output(self, *arguments, environment=None):
        result = self.run(*arguments, environment=environment)
        assert result.returncode == 0, result.stderr
        return result.stdout


@pytest.fixture
def s2s(tmp_path, tmp_path_factory):
    with ExitStack() as cleanup:
        yield Command(tmp_path, tmp_path_factory.mktemp("site"), cleanup)


@pytest.fixture
def question(tmp_path):
    """A recording that the scripted handlers hear as `plugin.QUESTION`."""
    write_audio(path := tmp_path / "question.wav", fakes.speech(plugin.QUESTION, rate=44_100), 44_100)
    return path
