"""Follows docs/handlers.md: writes its files, and runs its commands."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from s2s.audio.files import read_audio

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"(?:^`(\S+)`:\n\n)?```(\w+)\n(.*?)```", re.MULTILINE | re.DOTALL)


def test_the_page_gives_a_voice_that_speaks_and_passes_the_contract(tmp_path):
    (package := tmp_path / "package").mkdir()
    site = tmp_path / "site"
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        # pip installs beside the tests' environment, with the setuptools that is there.
        **{"PIP_TARGET": str(site), "PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "false"},
        **{"PYTHONPATH": str(site), "S2S": os.pathsep.join([str(ROOT), str(site)])},
    }
    output = ""
    for name, kind, code in BLOCK.findall((ROOT / "docs/handlers.md").read_text("utf-8")):
        if kind != "sh":
            (package / name).write_text(code)
            continue
        result = subprocess.run(
            ["sh", "-ec", code], cwd=package, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        output += result.stdout

    beeps = read_audio(package / "beeps.wav", 16_000)
    assert len(beeps) / 16_000 == pytest.approx(0.75, abs=0.03)
    assert np.abs(np.fft.rfft(beeps, 16_000)).argmax() == pytest.approx(330, abs=3)
    assert re.search(r"\b\d\d passed", output)
