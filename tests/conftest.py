"""The real models, loaded once for the whole run, and speech made with them."""

from contextlib import closing
from functools import cache

import pytest

from s2s.audio.resample import resample
from s2s.audio.speech import synthesise
from s2s.contracts import LISTENING_RATE
from s2s_handlers.local_llm import LocalLLMArguments, LocalLLMHandler
from s2s_handlers.piper import PiperTTSHandler
from s2s_handlers.silero import SileroVADHandler
from s2s_handlers.smart_turn import SmartTurnHandler
from s2s_handlers.whisper import WhisperSTTArguments, WhisperSTTHandler
from tests.fakes import forgetting_phrases


@pytest.fixture(autouse=True)
def own_phrases():
    with forgetting_phrases():
        yield


def loaded(handler):
    with closing(handler):
        handler.load()
        yield handler


@pytest.fixture(scope="session")
def vad():
    yield from loaded(SileroVADHandler())


@pytest.fixture(scope="session")
def turn():
    yield from loaded(SmartTurnHandler())


@pytest.fixture(scope="session")
def stt():
    yield from loaded(WhisperSTTHandler(WhisperSTTArguments(device="cpu")))


@pytest.fixture(scope="session")
def llm():
    arguments = LocalLLMArguments(model="HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu", temperature=0)
    yield from loaded(LocalLLMHandler(arguments))


@pytest.fixture(scope="session")
def tts():
    handler = PiperTTSHandler()
    for config in handler._configs.values():
        config["inference"] |= {"noise_scale": 0, "noise_w": 0}  # the same sound in every run
    yield from loaded(handler)


@pytest.fixture(scope="session")
def speech(tts):
    """`speech(text, rate=16000)`: the text, spoken, with no silence before it and little after."""

    speak = cache(lambda text: synthesise(tts, text))
    return lambda text, rate=LISTENING_RATE: resample(speak(text), tts.sample_rate, rate).copy()


@pytest.fixture(scope="session")
def words(stt):
    """`words(audio, rate=16000)`: what is said in the audio, in lower case and without punctuation."""

    def hear(audio, rate=LISTENING_RATE):
        text = stt.transcribe(resample(audio, rate, LISTENING_RATE)).text.lower()
        return " ".join("".join(c if c.isalnum() or c == "'" else " " for c in text).split())

    return hear
