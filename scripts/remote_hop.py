"""What going through a server on loopback adds: `python -m scripts.remote_hop`. Exits 1 if a median is 5 ms.

The server is another process, whose models answer at once, so that only the hop is left.
"""

import multiprocessing
import queue
import sys
import time
from collections.abc import Callable
from contextlib import closing

import numpy as np
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from s2s.config import ServerArguments
from s2s.contracts import LISTENING_RATE, SpeechRequest, TTSHandler
from s2s.server.app import create_speech_app
from s2s.server.listener import Listener
from s2s_handlers.openai_tts import OpenAITTSArguments, OpenAITTSHandler
from s2s_handlers.openai_tts.by_phrases import ByPhrases
from s2s_handlers.phrase_tts import PhraseTTSHandler

GOAL_MS = 5
ROUNDS = 200
TEXT = "Good morning, "
_BEFORE_TEXT_S = 0.02  # an utterance is opened when the LLM is asked, so the text comes later


class Instant(PhraseTTSHandler):
    sample_rate, voices = 24_000, ("instant",)

    def languages(self, voice):
        return ["en"]

    def load_model(self):
        pass

    def say(self, phrase, voice, language):
        return np.full(self.sample_rate // 4, 0.1, np.float32)


def first_audio(tts: TTSHandler, text: str) -> float:
    """Seconds from writing the text to the first chunk."""
    heard = queue.SimpleQueue()
    utterance = tts.speak(SpeechRequest(), lambda item: heard.put((time.perf_counter(), item)))
    time.sleep(_BEFORE_TEXT_S)
    began = time.perf_counter()
    utterance.write(text)
    at, chunk = heard.get()
    assert len(chunk.samples)
    time.sleep(_BEFORE_TEXT_S)
    utterance.cancel()
    return at - began


def serve(addresses: multiprocessing.Queue) -> None:
    async def transcribe(request: Request) -> JSONResponse:
        await request.body()
        return JSONResponse({"text": "Good morning."})

    (tts := Instant()).load()
    app, listener = create_speech_app(tts), Listener(ServerArguments(port=0))
    app.router.routes.append(Route("/v1/audio/transcriptions", transcribe, methods=["POST"]))
    listener.open(app)
    addresses.put(listener.address)
    listener.serve()


def report(name: str, measure: Callable[[], float]) -> float:
    median, slow = np.percentile([1000 * measure() for _ in range(ROUNDS)], [50, 95])
    print(f"{name:28}p50 {median:5.2f} ms   p95 {slow:5.2f} ms")
    return median


def transcription(url: str) -> float:
    from s2s.audio.resample import resample
    from s2s.audio.speech import synthesise
    from s2s_handlers.openai_stt import OpenAISTTArguments, OpenAISTTHandler
    from s2s_handlers.piper import PiperTTSHandler

    with closing(PiperTTSHandler()) as piper:
        piper.load()
        speech = synthesise(piper, "Could you tell me when the next train leaves?")
    audio = np.pad(resample(speech, piper.sample_rate, LISTENING_RATE), (LISTENING_RATE * 2 // 5, 0))

    def measure() -> float:
        time.sleep(_BEFORE_TEXT_S)
        began = time.perf_counter()
        assert stt.transcribe(audio).text
        return time.perf_counter() - began

    with closing(OpenAISTTHandler(OpenAISTTArguments(base_url=url))) as stt:
        stt.load()
        return report(f"Transcribing {len(audio) / LISTENING_RATE:.1f} s", measure)


def main() -> None:
    multiprocessing.Process(target=serve, args=[addresses := multiprocessing.Queue()], daemon=True).start()
    url = f"http://{addresses.get()}/v1"
    with closing(Instant()) as here, closing(OpenAITTSHandler(OpenAITTSArguments(base_url=url))) as there:
        here.load()
        there.load()
        report("Speech in this process", lambda: first_audio(here, TEXT))
        medians = [report("Speech by WebSocket", lambda: first_audio(there, TEXT))]
        there._route = ByPhrases(there._server)
        medians.append(report("Speech by phrases", lambda: first_audio(there, TEXT)))
    sys.exit(int(max(*medians, transcription(url)) >= GOAL_MS))


if __name__ == "__main__":
    main()
