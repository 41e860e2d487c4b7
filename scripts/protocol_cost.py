"""Measures what the Realtime protocol layer costs: .venv/bin/python -m scripts.protocol_cost

The layer alone is timed in CPU time, from JSON text to the session's input and from its events to JSON text.
The socket's figure is the server's event loop, with uvicorn, while a client sends in real time.
"""

import json
import statistics
import threading
import time

import numpy as np

from s2s.contracts import Usage
from s2s.dialogue import events
from s2s.dialogue.settings import Options
from s2s.realtime.audio import AudioFormat, Encoder
from s2s.realtime.extensions import Extensions
from s2s.realtime.inbound import Inbound
from s2s.realtime.outbound import Outbound
from s2s.realtime.session import Served, SessionConfig
from tests.fakes import fake_handlers
from tests.server.serving import calling, serving

SERVED = Served("", ["voice"], 22_050, True)
CHUNK = np.random.default_rng(0).normal(0, 0.01, 512).astype(np.float32)
BLOCK, TURNS, MICROPHONE_SECONDS = 0.02, 60, 5


def session(kind):
    form = {"format": {"type": kind}}
    return {"audio": {"input": form | {"transcription": {}}, "output": form}}


def append(kind):
    form = AudioFormat(type=kind)
    audio = Encoder(form, form.sample_rate).push(CHUNK[: round(form.sample_rate * BLOCK)])
    return json.dumps({"type": "input_audio_buffer.append", "audio": audio})


def cpu_time(work):
    time.sleep(BLOCK)  # as in a call; in a tight loop, warm caches make the work several times cheaper
    began = time.thread_time()
    work()
    return time.thread_time() - began


def layer(kind):
    """Seconds for one append, a turn up to its first sound, a chunk of speech, and the rest of the turn."""
    config, message = SessionConfig.initial(SERVED, session(kind)), append(kind)
    inbound, outbound = Inbound(SERVED, config, Extensions()), Outbound(SERVED, config, Extensions())
    word, sound = events.ReplyText("r", " word"), events.ReplyAudio("r", CHUNK)
    opening = [
        *(events.SpeechStarted("u", 0), events.SpeechStopped("u", 2), events.TurnCommitted("u", None)),
        *(events.Transcribed("u", "word " * 12, 2), events.ReplyStarted("r", None, Options())),
        *(events.ReplyItemAdded("r", "a", "u"), word, sound),
    ]
    closing = [*[word] * 24, events.ReplyEnded("r", "completed", " word" * 25, Usage())]

    def send(happened):
        return cpu_time(lambda: [json.dumps(told) for event in happened for told in outbound.report(event)])

    turns = [
        (cpu_time(lambda: list(inbound.receive(message))), send(opening), send([sound]), send(closing))
        for _ in range(TURNS)
    ]
    return map(statistics.median, zip(*turns, strict=True))


def socket(kind):
    """The share of a core that the server's event loop spends on one microphone."""
    others, message = set(threading.enumerate()), append(kind)
    with serving(fake_handlers()) as address:
        [loop] = (thread for thread in set(threading.enumerate()) - others if "serve" in thread.name)
        clock = time.pthread_getcpuclockid(loop.ident)
        with calling(address) as caller:
            caller.send("session.update", session=session(kind))
            caller.until("session.updated")
            spent, began = time.clock_gettime(clock), time.monotonic()
            for block in range(round(MICROPHONE_SECONDS / BLOCK)):
                time.sleep(max(0, began + block * BLOCK - time.monotonic()))
                caller.socket.send(message)
            return (time.clock_gettime(clock) - spent) / (time.monotonic() - began)


for kind in ("audio/pcm", "audio/pcmu", "audio/pcma"):
    heard, opening, chunk, closing = layer(kind)
    print(
        f"{kind}: {1000 * (heard + opening):.2f} ms to the first sound, "
        f"{1000 * (heard + opening + closing):.2f} ms a turn; of a core, "
        f"{chunk * SERVED.speech_rate / len(CHUNK):.2%} while speaking, {heard / BLOCK:.2%} a microphone, "
        f"{socket(kind):.2%} with its socket"
    )
