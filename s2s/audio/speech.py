"""Saying one whole text, outside any conversation."""

import queue
from collections.abc import Iterator

import numpy as np

from s2s.contracts import Audio, S2SError, SpeechChunk, SpeechEnd, SpeechRequest, TTSHandler


def speech_chunks(tts: TTSHandler, text: str, request: SpeechRequest | None = None) -> Iterator[Audio]:
    results: queue.SimpleQueue[SpeechChunk | SpeechEnd] = queue.SimpleQueue()
    utterance = tts.speak(request or SpeechRequest(), results.put)
    try:
        utterance.write(text)
        utterance.finish()
        while isinstance(result := results.get(), SpeechChunk):
            yield result.samples
    finally:
        utterance.cancel()
    if result.error:
        raise result.error


def synthesise(tts: TTSHandler, text: str) -> Audio:
    if not (chunks := list(speech_chunks(tts, text))):
        raise S2SError("The voice made no sound for that text.")
    return np.concatenate(chunks)
