"""Time each interface on small and large inputs, with speech of its own making. It takes about seven minutes.

python -m scripts.corners [remote] [local] [language] [speech] [commands]
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from threading import Thread

import httpx2
import numpy as np
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route
from websockets.sync.client import connect

from s2s import SpeechToSpeechPipeline, load_settings
from s2s.audio.files import read_audio, write_audio
from s2s.audio.recording import RecordingStreamer
from s2s.audio.resample import resample
from s2s.audio.speech import synthesise
from s2s.config import ServerArguments
from s2s.contracts import LISTENING_RATE as RATE
from s2s.dialogue.events import TurnReport
from s2s.realtime.audio import AudioFormat, Encoder
from s2s.runtime.runtime import Runtime
from s2s.server.listener import Listener
from s2s_handlers.piper import PiperTTSArguments, PiperTTSHandler
from tests.server.serving import serving

QUESTIONS = ["How far away is the moon?", "What should I cook tonight?", "Where do penguins live?"]
GERMAN = ["Wie weit ist der Mond entfernt?", "Was soll ich heute Abend kochen?", "Wo leben die Pinguine?"]
STORY = [
    "Last summer we drove along the coast and stopped wherever the view was good.",
    "My sister had planned the route but she left the map on the kitchen table.",
    "On the third day the car made a strange noise and we had to find a garage.",
    "The mechanic told us about a village where they still build boats by hand.",
    "We stayed there for a week and learned more than we had in a year.",
]
READING_S = 10  # for a local LLM to read a typed history, which in a call it would have read as it grew
BLOCK = RATE // 50
PAUSE_MS = 1000  # ends a turn; the part of it for which finished speech is held is left out of the figures


def story(words):
    return " ".join(islice(cycle(" ".join(STORY).split()), words))


@cache
def speaker():
    (tts := PiperTTSHandler(PiperTTSArguments(voice="en_US-john-medium"))).load()
    return tts


@cache
def spoken(text):
    audio = resample(synthesise(speaker(), text), speaker().sample_rate, RATE)
    return audio[: np.flatnonzero(np.abs(audio) > 0.02)[-1]]


def in_german(text):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["espeak-ng", "-v", "de", "-z", "-w", file := Path(folder, "turn.wav"), text], check=True
        )
        return read_audio(file, RATE)


def monologue():
    sentences = cycle(np.pad(spoken(sentence), (0, RATE // 4)) for sentence in STORY)
    parts = [spoken(QUESTIONS[0])]
    while sum(map(len, parts)) < 110 * RATE:
        parts.insert(-1, next(sentences))
    return np.concatenate(parts)


def show(name, seconds):
    print(f"{name:48}{1000 * median(seconds):7.0f}{1000 * max(seconds):7.0f}", flush=True)


@contextmanager
def steady_llm():
    """Gives the settings for a server that writes its first word after 150 ms, and then 50 a second."""

    async def complete(request):
        long = "at length" in (await request.json())["messages"][0]["content"]

        async def events():
            await asyncio.sleep(0.15)
            for word in story(2000 if long else 14).split():
                yield f"data: {json.dumps({'choices': [{'delta': {'content': f' {word}'}}]})}\n\n"
                await asyncio.sleep(0.02)
            yield "data: [DONE]\n\n"

        return StreamingResponse(events(), media_type="text/event-stream")

    listener = Listener(ServerArguments(port=0))
    listener.open(Starlette(routes=[Route("/v1/chat/completions", complete, methods=["POST"])]))
    Thread(target=listener.serve, daemon=True).start()
    yield ["llm.backend=openai", f"llm.base_url=http://{listener.address}/v1"]
    listener.stop()


def server(settings=()):
    return serving(Runtime.from_settings(load_settings(overrides=settings)).handlers)


class Call:
    def __init__(self, socket, format="audio/pcm", **session):
        self.socket, self.encoder = socket, Encoder(AudioFormat(type=format), RATE)
        listening = {"turn_detection": {"type": "server_vad", "silence_duration_ms": PAUSE_MS}}
        audio = {"input": {"format": {"type": format}, **listening}, "output": {"format": {"type": format}}}
        self.send("session.update", session={"type": "realtime", "audio": audio, **session})

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def add(self, role, text):
        content = [{"type": "input_text" if role == "user" else "output_text", "text": text}]
        self.send("conversation.item.create", item={"type": "message", "role": role, "content": content})

    def turn(self, speech):
        """Seconds from the last word until the reply's first sound, less the time for which that was held."""
        audio = np.pad(speech, (RATE // 2, 30 * RATE))
        end, due, ended, heard = len(speech) + RATE // 2, time.monotonic(), None, None
        for at in range(BLOCK, len(audio), BLOCK):
            due += BLOCK / RATE / (3 if at < end - 10 * RATE else 1)  # a long turn's start is hurried
            while (left := due - time.monotonic()) > 0:
                try:
                    event = json.loads(self.socket.recv(left))
                except TimeoutError:
                    break
                assert event["type"] != "error", event
                if event["type"] == "response.output_audio.delta" and ended and not heard:
                    heard = time.monotonic()
                    self.send("response.cancel")
                elif event["type"] == "s2s.turn_report" and heard:
                    return heard - ended - event["report"]["hold_latency"]
            self.send("input_audio_buffer.append", audio=self.encoder.push(audio[at - BLOCK : at]))
            ended = ended or (due if at >= end else None)
        raise SystemExit("There was no reply.")


def conversations(name, address, cases):
    for case, given in cases.items():
        given = dict(given)
        turns = given.pop("turns", None) or [spoken(question) for question in QUESTIONS]
        url = f"ws://{address}/v1/realtime?extensions=timings{given.pop('extension', '')}"
        with connect(url, proxy=None, max_queue=None) as socket:
            exchanges, call = given.pop("exchanges", 0), Call(socket, **given)
            for question, answer in islice(zip(cycle(QUESTIONS), cycle(STORY)), exchanges):
                call.add("user", question)
                call.add("assistant", answer)
            time.sleep(READING_S if exchanges else 0)
            show(f"{name}: {case}", [call.turn(speech) for speech in turns])


def sizes():
    questions = 3 * list(map(spoken, QUESTIONS))
    return {
        "a sentence": {"turns": questions},
        "one word": {"turns": [spoken(word) for word in ("Yes.", "Tomorrow.", "Thanks.")]},
        "a two-minute monologue": {"turns": [monologue()]},
        "turns 92 to 100": {"exchanges": 91, "turns": questions},
        "captions on": {"extension": ",captions"},
        "1,000 words of instructions": {"instructions": story(1000)},
        "the same, in the next call": {"instructions": story(1000)},
    }


def remote():
    tools = [
        {"type": "function", "name": f"tool_{n}", "description": story(40), "parameters": {}}
        for n in range(20)
    ]
    cases = sizes() | {
        "20 tools": {"tools": tools},
        "a 2,000-word reply": {"instructions": "Answer at length."},
        "mu-law": {"format": "audio/pcmu"},
        "A-law": {"format": "audio/pcma"},
    }
    with steady_llm() as settings, server(settings) as address:
        conversations("Steady LLM", address, cases)


def local():
    with server() as address:
        conversations("Local LLM", address, sizes())


def language():
    turns = {"turns": list(map(in_german, GERMAN))}
    for name, heard in (("German", "de"), ("German, detected", "auto")):
        with (
            steady_llm() as llm,
            server([*llm, f"stt.language={heard}"]) as address,
        ):
            conversations("Steady LLM", address, {name: turns})


def speech():
    def by_http(text, format):
        began = time.monotonic()
        with client.stream("POST", "speech", json={"input": text, "response_format": format}) as response:
            next(response.raise_for_status().iter_bytes(1024))  # more than any format's header
            return time.monotonic() - began

    def by_socket(text):
        with connect(f"ws://{address}/v1/audio/speech/ws", proxy=None) as socket:
            began = time.monotonic()
            socket.send(json.dumps({"type": "request.start"}))
            socket.send(json.dumps({"type": "input_text.append", "sequence": 0, "text": text}))
            while not isinstance(socket.recv(), bytes):
                pass
            return time.monotonic() - began

    with (
        steady_llm() as settings,
        server(settings) as address,
        httpx2.Client(base_url=f"http://{address}/v1/audio/", trust_env=False) as client,
    ):
        for size, text in (("one word", "Certainly. "), ("700 words", story(700))):
            for format in ("pcm", "wav", "mp3", "opus", "aac"):
                show(
                    f"Speech, {format}: {size}",
                    [(time.sleep(0.2), by_http(text, format))[1] for _ in range(3)],
                )
            show(f"Speech, socket: {size}", [(time.sleep(0.2), by_socket(text))[1] for _ in range(3)])


def commands():
    def run(*arguments):
        began = time.monotonic()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return time.monotonic() - began

    show("s2s --help", [run("-m", "s2s.cli", "--help") for _ in range(3)])
    load = "import s2s; s2s.SpeechToSpeechPipeline().load()"
    show("Python, from launch until loaded", [run("-c", load) for _ in range(3)])
    events = []
    streamer = RecordingStreamer(spoken(QUESTIONS[0]))
    SpeechToSpeechPipeline(audio_streamer=streamer, on_event=events.append).run()
    reports = [event for event in events if isinstance(event, TurnReport)]
    show("Python: a sentence", [each.first_audio_latency - each.hold_latency for each in reports])
    with tempfile.TemporaryDirectory() as folder:
        question, reply, log = (Path(folder, name) for name in ("question.wav", "reply.wav", "turns.jsonl"))
        write_audio(question, spoken(QUESTIONS[0]), RATE)
        files = f"--input={question}", f"--output={reply}", f"--set=telemetry.path={log}"
        whole, report = run("-m", "s2s.cli", "talk", *files), json.loads(log.read_text())
        show("talk on files: a sentence", [report["first_audio_latency"] - report["hold_latency"]])
        show(
            "talk on files: the command, less both lengths",
            [whole - sum(len(read_audio(file, RATE)) for file in (question, reply)) / RATE],
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (remote, local, language, speech, commands)}
    print(f"{'ms':48}{'median':>7}{'worst':>7}")
    for part in sys.argv[1:] or parts:
        parts[part]()
