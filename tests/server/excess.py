"""What one caller's excess costs another: .venv/bin/python -m tests.server.excess

The server is the soak's, with its memory capped. While one caller sends each input, a bystander asks
50 times a second for an answer that takes no model. Beside speech, another holds spoken turns.
"""

import base64
import json
import re
import resource
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path

from websockets.sync.client import connect

from s2s.realtime.limits import MAX_APPEND_BYTES, MAX_TEXT, MAX_VALUES
from tests.realtime.wired import typed
from tests.server import soak

HEADROOM = 2**29
MARK = '{"type": "input_audio_buffer.clear"}'


def status(pid, name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@contextmanager
def capped_server():
    """It may take `HEADROOM` more bytes than it has when it is ready."""
    with soak.server() as (pid, url):
        resource.prlimit(pid, resource.RLIMIT_DATA, (status(pid, "VmData") + HEADROOM,) * 2)
        yield pid, url.split("/")[2]


def event(kind, **fields):
    return json.dumps({"type": kind, **fields})


def update(**session):
    return event("session.update", session=session)


def create(item):
    return event("conversation.item.create", item=item)


def telephone():
    return update(audio={"input": {"format": {"type": "audio/pcmu"}}})


REFUSED = {
    "20 MB of empty arrays": ("request_too_large", lambda: ['{"a":[' + "[]," * 7_000_000]),
    "a million levels": ("request_too_large", lambda: ["[" * 1_000_000]),
    "19,000 unknown keys": (
        "unknown_parameter",
        lambda: [update(**dict.fromkeys(map(str, range(MAX_VALUES - 1000)), 0))],
    ),
    "20 MB of instructions": ("string_above_max_length", lambda: [update(instructions="a" * 20_000_000)]),
    "33 minutes of G.711": (
        "rate_limit_exceeded",
        lambda: [telephone(), soak.append(bytes(MAX_APPEND_BYTES))],
    ),
}


def taken(question):
    recording = (question + bytes(96_000)) * 200
    sound = [{"type": "input_audio", "audio": base64.b64encode(recording[: MAX_APPEND_BYTES // 4]).decode()}]
    tool = {"name": "a", "parameters": {"enum": [0] * (MAX_VALUES - 100)}}
    return {
        "nothing": lambda: [],
        "a 15 MiB append of speech": lambda: [soak.append(recording[:MAX_APPEND_BYTES])],
        "four items of 80 s of speech": lambda: [create(typed("", content=sound))] * 4,
        "100 items of the longest text": lambda: repeat(create(typed("ab, " * (MAX_TEXT // 4))), 100),
        "300 updates of the largest tool": lambda: repeat(update(tools=[tool]), 300),
        "10,000 small events at once": lambda: repeat(update(), 10_000),
    }


def impose(url, messages):
    """Seconds until everything has been answered."""
    with connect(url, proxy=None, max_queue=None, max_size=None, ping_interval=None) as socket:
        began = time.monotonic()
        for message in (*messages, MARK):
            socket.send(message)
        while "input_audio_buffer.cleared" not in socket.recv(300)[:50]:
            pass
        return time.monotonic() - began


def probe(url, work):
    """The longest round trip."""
    with connect(url, proxy=None) as socket:
        socket.recv(30)
        waits = []
        while not (waits and work.done()):
            began = time.monotonic()
            socket.send(MARK)
            socket.recv(30)
            waits.append(time.monotonic() - began)
            time.sleep(0.02)
        return max(waits)


def main():
    questions = soak.spoken_questions()
    cases = {name: make for name, (_, make) in REFUSED.items()} | taken(questions[0])
    with capped_server() as (pid, address), ThreadPoolExecutor() as pool:
        url = f"ws://{address}/v1/realtime"
        for name, make in cases.items():
            work, spoken = pool.submit(impose, url, list(make())), []
            seconds = 15 if name == "nothing" or "speech" in name else 0
            talk = pool.submit(
                soak.converse, url, questions, 1, time.monotonic() + seconds, spoken, Counter()
            )
            wait, _ = probe(url, work), talk.result()
            print(
                f"{name}: done in {work.result():.2f} s, peak {status(pid, 'VmHWM') >> 20} MB; "
                f"bystander's wait {1000 * wait:.0f} ms, turns {[round(1000 * each) for each in spoken]} ms",
                flush=True,
            )


if __name__ == "__main__":
    main()
