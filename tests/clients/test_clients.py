"""Real clients, unmodified, against the running server. scripts/check_clients installs the last three."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.clients.stage import Stage

HERE = Path(__file__).parent
INSTALLED = Path(os.environ.get("S2S_CLIENTS", ""))
apart = pytest.mark.skipif("S2S_CLIENTS" not in os.environ, reason="scripts/check_clients runs it")


@pytest.fixture
def stage(vad, turn, stt, tts, speech, words):
    with Stage(speech, words).running(vad, turn, stt, tts) as stage:
        yield stage


@pytest.mark.parametrize("client", ["openai", "agents"])
def test_a_python_client_of_openais(stage, client):
    stage.hold_a_call(sys.executable, HERE / f"with_{client}.py")


@apart
@pytest.mark.parametrize("client", ["pipecat", "livekit"])
def test_apart_a_framework(stage, client):
    stage.hold_a_call(INSTALLED / client / "bin" / "python", HERE / f"with_{client}.py")


@apart
def test_apart_the_node_agents_sdk(stage):
    # Node looks for packages beside the program.
    stage.hold_a_call("node", shutil.copy(HERE / "with_agents.mjs", INSTALLED / "node"))
