"""What our handler, and then the remote route, add to the package's own first audio."""

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from s2s_handlers.openai_tts import OpenAITTSArguments, OpenAITTSHandler
from s2s_handlers.voxtream import VoxtreamTTSHandler
from scripts.remote_hop import GOAL_MS, first_audio
from scripts.voxtream.small_model import served, write_checkpoint

TEXT = "Tomorrow morning "
ROUNDS = 60
_SETTLING_S = 0.3  # a cancelled utterance finishes its frame


def own_first_audio(handler: VoxtreamTTSHandler) -> float:
    torch.manual_seed(handler.arguments.seed)
    began = time.perf_counter()
    next(handler._model.generator.generate_stream(handler._references["low"], iter(TEXT.split())))
    return time.perf_counter() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        arguments = write_checkpoint(Path(folder))
        with (
            served(arguments) as url,
            closing(VoxtreamTTSHandler(arguments)) as here,
            closing(OpenAITTSHandler(OpenAITTSArguments(base_url=url))) as there,
        ):
            here.load()
            there.load()
            ways = {
                "The package": lambda: own_first_audio(here),
                "Our handler": lambda: first_audio(here, TEXT),
                "The remote route": lambda: first_audio(there, TEXT),
            }
            times = np.zeros((ROUNDS, len(ways)))
            for row in times:
                for column, way in enumerate(ways.values()):
                    time.sleep(_SETTLING_S)
                    row[column] = 1000 * way()
    added = np.median(np.diff(times), axis=0)
    for name, median, more in zip(ways, np.median(times, axis=0), [0, *added], strict=True):
        print(f"{name:18}{median:7.1f} ms to first audio, {more:+.1f} ms on the row above")
    sys.exit(int(added[0] >= GOAL_MS))


if __name__ == "__main__":
    main()
