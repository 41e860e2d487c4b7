"""What needs no `voxtream` package. scripts/check_voxtream has the rest."""

import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.utils import canonicalize_name

from s2s.config import load_settings
from s2s.contracts import S2SError

ROOT = Path(__file__).parents[2]
VOICES = ["tts.backend=voxtream", "tts.voices.anna.recording=a.wav", "tts.voices.ben.recording=b.wav"]


def test_voices_are_listed_without_the_package_and_loading_says_how_to_get_it():
    handler = load_settings(None, [*VOICES, "tts.voice=ben"]).tts.create()
    assert handler.voices == ["ben", "anna"]
    with pytest.raises(S2SError, match="scripts/run_voxtream"):
        handler.load()


@pytest.mark.parametrize(
    ("setting", "message"),
    [("tts.voice=cleo", "choose from anna, ben"), ("tts.voices.cleo.description=Warm.", "cleo.recording")],
)
def test_a_voice_that_it_cannot_make_is_refused_with_the_settings(setting, message):
    with pytest.raises(S2SError, match=message):
        load_settings(None, [*VOICES, setting])


def test_its_environment_has_every_dependency_that_serving_speech_imports():
    def names(lines):
        return {canonicalize_name(re.match(r"[\w.-]*", line).group()) for line in lines}

    code = "import sys, s2s.cli.serve, s2s_handlers.voxtream; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    owners = packages_distributions()
    imported = names(owner for module in modules for owner in owners.get(module, ()))
    ours = names(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    assert "starlette" in imported
    assert imported & ours <= names((ROOT / "scripts/voxtream/requirements.txt").read_text().splitlines())
