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
def config(checkpoint):
    return Config.read(checkpoint)


@pytest.fixture(scope="session")
def vocabulary(checkpoint):
    return Vocabulary(checkpoint)


@pytest.fixture
def qwen3(checkpoint):
    """`qwen3(**settings)`: a loaded handler on the small random checkpoint."""
    with ExitStack() as handlers:

        def load(**settings):
            defaults = {"model": str(checkpoint), "device": "cpu", "seed": 1, "fixed_frames": 12}
            handler = handlers.enter_context(
                closing(Qwen3TTSHandler(Qwen3TTSArguments(**defaults | settings)))
            )
            handler.load()
            return handler

        yield load
