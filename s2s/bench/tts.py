"""Time to first audio against load, through the real speech route on loopback."""

import multiprocessing
import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from typing import Any

from s2s.audio.pcm import from_pcm16
from s2s.audio.resample import resample
from s2s.bench.figures import bars, percentiles
from s2s.bench.tts_load import Answer, offer_load
from s2s.config import ServerArguments
from s2s.contracts import LISTENING_RATE, STTHandler, TTSHandler
from s2s.realtime.wire import WIRE_RATE
from s2s.server.app import create_speech_app
from s2s.server.listener import Listener

SENTENCES = (
    "The museum opens early on weekdays, and the garden stays open until dusk.",
    "Please leave your bicycle by the gate and ring the bell twice.",
    "A light wind from the west should clear the clouds before evening.",
    "She found the missing letter under a pile of old newspapers.",
    "If the bridge is closed, follow the river until you reach the village.",
    "Your parcel has left the warehouse and should arrive in the morning.",
    "Nobody expected the little bakery to become so famous.",
    "We can move the meeting to the afternoon if that suits you better.",
)
_TRANSCRIBED = 16


def sweep(
    tts: TTSHandler, stt: STTHandler | None, rates: Sequence[float], seconds: float
) -> Iterator[dict[str, Any]]:
    """The figures at each rate. The callers have a process of their own, so that they slow nothing."""
    with (
        closing(Listener(ServerArguments(port=0))) as listener,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as callers,
    ):
        listener.open(create_speech_app(tts))
        server = threading.Thread(target=listener.serve, daemon=True)
        server.start()
        port = int(listener.address.rpartition(":")[2])
        try:
            callers.submit(offer_load, port, SENTENCES, 1, 0).result()  # one request warms the route
            for rps in rates:
                answers = callers.submit(offer_load, port, SENTENCES, rps, seconds).result()
                yield {"rps": rps, **summary(answers, stt)}
        finally:
            listener.stop()
            server.join()


def summary(answers: Sequence[Answer], stt: STTHandler | None) -> dict[str, Any]:
    whole = [answer for answer in answers if answer.status == 200]
    playbacks = [answer.playback() for answer in whole]
    first_sounds = [first for first, _ in playbacks if first is not None]
    refused = sum(answer.status == 503 for answer in answers)
    return {
        "requests": len(answers),
        "refused": refused,
        "failed": len(answers) - refused - len(first_sounds),
        "underruns": sum(underruns for _, underruns in playbacks),
        "first_audio": percentiles(first_sounds, digits=1),
        "last_audio": percentiles([answer.arrivals[-1][0] for answer in whole], digits=1),
        "word_error_rate": word_error_rate(whole[:_TRANSCRIBED], stt) if stt and whole else None,
    }


def word_error_rate(answers: Sequence[Answer], stt: STTHandler) -> float:
    errors = words = 0
    for answer in answers:
        heard = stt.transcribe(resample(from_pcm16(answer.pcm), WIRE_RATE, LISTENING_RATE), "en").text
        expected, got = (re.findall(r"[\w']+", text.lower()) for text in (answer.text, heard))
        errors, words = errors + _edit_distance(expected, got), words + len(expected)
    return round(errors / words, 3)


def _edit_distance(expected: Sequence[str], got: Sequence[str]) -> int:
    above = list(range(len(got) + 1))
    for index, word in enumerate(expected, 1):
        row = [index]
        for column, other in enumerate(got):
            row.append(min(above[column] + (word != other), above[column + 1] + 1, row[-1] + 1))
        above = row
    return above[-1]


def chart(points: Sequence[dict[str, Any]]) -> str:
    lines = ["Audible first audio", *bars({f"{p['rps']:g} a second": p["first_audio"] for p in points})]
    for point in points:
        counts = "At {rps:g}: {requests} requests, {refused} refused, {failed} failed, {underruns} underruns"
        rate = point["word_error_rate"]
        lines.append(counts.format_map(point) + ("" if rate is None else f", word error rate {rate:.1%}"))
    return "\n".join(lines)
