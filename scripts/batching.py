"""What a step for several callers costs beside a step for one: `python -m scripts.batching`.

The LLM's steps are real batches. For the others, one input of several times the length stands in for a batch.
"""

from statistics import median
from timeit import repeat

import numpy as np

from s2s.contracts import LISTENING_RATE
from s2s_handlers.local_llm import LocalLLMHandler
from s2s_handlers.piper import PiperTTSHandler
from s2s_handlers.whisper import WhisperSTTHandler

CALLERS = (1, 4, 8)


def main():
    llm, stt, tts = LocalLLMHandler(), WhisperSTTHandler(), PiperTTSHandler()
    for handler in (llm, stt, tts):
        handler.load()
    whisper, voice = stt._model, tts._voices[tts.voices[0]]
    encoded = whisper.encode(np.zeros(3 * LISTENING_RATE, np.float32), quick=True)
    read_whisper = whisper._reader(encoded, 448)
    priors, _ = voice.plan(voice.phonemes("The train leaves at noon from the second platform."))
    latents = voice.latents(priors, 0, 36)
    caches = [llm._model.cache() for _ in range(max(CALLERS))]
    for cache in caches:
        cache.read(range(100))

    def write_tokens(callers):
        for cache in caches[:callers]:
            cache.expect(500)
        for cache in caches[:callers]:
            cache.read([500])

    steps = {
        "The LLM, a token": write_tokens,
        "Whisper, a token": lambda callers: read_whisper([500] * callers),
        "Piper, 0.23 s of sound": lambda callers: voice.render(np.tile(latents, (callers, 1))),
    }
    print(f"{'ms, by callers':24}", *(f"{callers:6}" for callers in CALLERS))
    for name, step in steps.items():
        times = (
            median(repeat("step(n)", number=1, repeat=15, globals={"step": step, "n": n})) for n in CALLERS
        )
        print(f"{name:24}", *(f"{1000 * seconds:6.1f}" for seconds in times))


if __name__ == "__main__":
    main()
