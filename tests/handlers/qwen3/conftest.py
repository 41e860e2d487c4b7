from contextlib import ExitStack, closing

import pytest

from s2s_handlers.qwen3.config import Config
from s2s_handlers.qwen3.handler import Qwen3TTSArguments, Qwen3TTSHandler
from s2s_handlers.qwen3.text import Vocabulary
from scripts.qwen3.random_checkpoint import write_checkpoint


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("qwen3"))


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("base"), "0.6B", kind="base")


@pytest.fixture(scope="session")
def voice_design(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("design"), kind="voice_design")


@pytest.fixture(scope="session")
def config(checkpoint):
    return Config.read(checkpoint)


@pytest.fixture(scope="session")
def vocabulary(checkpoint):
    return Vocabulary(checkpoint)


@pytest.fixture
def voice_cache(monkeypatch, tmp_path):
    """Voices cloned for random weights stay out of the user's cache."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/s2s"


@pytest.fixture
def qwen3(checkpoint, voice_cache):
    """`qwen3(**settings)`: a loaded handler on the small random checkpoint."""
    with ExitStack() as handlers:

        def load(transcribe=None, **settings):
            defaults = {"model": str(checkpoint), "device": "cpu", "seed": 1, "fixed_frames": 12}
            handler = handlers.enter_context(
                closing(Qwen3TTSHandler(Qwen3TTSArguments(**defaults | settings)))
            )
            if transcribe:
                handler.transcribe_with(transcribe)
            handler.load()
            return handler

        yield load
