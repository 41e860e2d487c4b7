"""Two callers talk to `s2s serve` and interrupt it; then connections are opened and dropped.

The VAD, STT and voice are real, and the LLM is a scripted server. It exits with 1 unless all stays level.
"""

import argparse
import base64
import json
import os
import random
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path

from websockets.sync.client import connect

from s2s.audio.pcm import to_pcm16
from s2s.audio.resample import resample
from s2s.audio.speech import synthesise
from s2s_handlers.piper import PiperTTSHandler
from tests.handlers.mock_server import mock_server

QUESTIONS = (
    "How far away is the moon?",
    "What should I plant in a shady garden?",
    "Can you recommend a book about sailing?",
    "When does the next train leave for the coast?",
)
ANSWER = "That is a good question. It depends on the season, and on how much time you have to spare."
RATE, BLOCK = 24_000, 0.04
BLOCK_BYTES = 2 * round(RATE * BLOCK)
PERIODS, DROP_ROUNDS = 6, 4
SOUND, DONE = "response.output_audio.delta", "response.done"


def completion(_):
    for word in re.findall(r"\s*\S+", ANSWER):
        time.sleep(0.02)
        yield b"data: %s\n\n" % json.dumps({"choices": [{"delta": {"content": word}}]}).encode()
    yield b"data: [DONE]\n\n"


def spoken_questions():
    with closing(PiperTTSHandler()) as tts:
        tts.load()
        return [to_pcm16(resample(synthesise(tts, text), tts.sample_rate, RATE)) for text in QUESTIONS]


@contextmanager
def server(answer=completion):
    with mock_server(answer) as llm:
        settings = ("llm.backend=openai", f"llm.base_url={llm.url}", "tts.backend=piper")
        command = [sys.executable, "-m", "s2s.cli", "serve", "--port=0", *(f"--set={s}" for s in settings)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process.pid, re.search(r"ws://\S+", process.stdout.readline())[0]
            finally:
                process.terminate()


def gauges(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return {
        "MB": int(fields[21]) * os.sysconf("SC_PAGE_SIZE") >> 20,
        "threads": int(fields[17]),
        "files": len(list(Path(f"/proc/{pid}/fd").iterdir())),
    }, (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def append(sound):
    return json.dumps({"type": "input_audio_buffer.append", "audio": base64.b64encode(sound).decode()})


class Call:
    """Its microphone runs in real time."""

    def __init__(self, socket, outcomes):
        self._socket, self._outcomes, self._due = socket, outcomes, time.monotonic()

    def say(self, sound):
        for start in range(0, len(sound), BLOCK_BYTES):
            list(self._block(sound[start : start + BLOCK_BYTES]))

    def wait(self, seconds, kind=None):
        """Stay silent. Returns the seconds until an event of that kind, if one came."""
        began = time.monotonic()
        while time.monotonic() < began + seconds:
            if times := [at for seen, at in self._block(bytes(BLOCK_BYTES)) if seen == kind]:
                return times[0] - began
        return None

    def _block(self, sound):
        self._due += BLOCK
        with suppress(TimeoutError):
            while True:
                event = json.loads(self._socket.recv(max(0, self._due - time.monotonic())))
                if event["type"] in (DONE, "error"):
                    self._outcomes[event["response"]["status"] if "response" in event else "error"] += 1
                yield event["type"], time.monotonic()
        self._socket.send(append(sound))


def converse(url, questions, turns_in_a_call, end, latencies, outcomes):
    """Every third reply is interrupted by the next question."""
    pick = random.Random(turns_in_a_call).choice
    while time.monotonic() < end:
        with connect(url, proxy=None, max_queue=None) as socket:
            call = Call(socket, outcomes)
            for turn in count(1):
                call.say(pick(questions))
                if latency := call.wait(30, SOUND):
                    latencies.append(latency)
                else:
                    outcomes["unanswered"] += 1
                if turn == turns_in_a_call or time.monotonic() > end:
                    break
                if turn % 3:
                    call.wait(30, DONE)
                call.wait(1.5)


def drop(url, question, number):
    """Vanish without a goodbye: at once, when greeted, in mid-speech, before a reply or during one."""
    stage = 4 if number % 50 == 0 else number % 4
    with connect(url, proxy=None, close_timeout=0) as socket:
        if stage:
            socket.recv(30)
        if stage == 2:
            socket.send(append(question[: RATE // 2]))
        if stage > 2:
            socket.send(json.dumps({"type": "response.create"}))
            while json.loads(socket.recv(30))["type"] != (SOUND if stage == 4 else "response.created"):
                pass
        socket.close_socket()


def talk(pid, url, questions, seconds):
    latencies, outcomes, rows, end = [], Counter(), [], time.monotonic() + seconds
    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(converse, url, questions, n, end, latencies, outcomes) for n in (0, 5)]
        for period in range(1, PERIODS + 1):
            seen, (_, spent) = len(latencies), gauges(pid)
            time.sleep(seconds / PERIODS)
            fresh, (row, cpu) = latencies[seen:], gauges(pid)
            row |= {"turns": len(fresh), "p50 ms": round(1000 * statistics.median(fresh))}
            rows.append(row | {"CPU ms a turn": round(1000 * (cpu - spent) / len(fresh))})
            print(f"minute {period * seconds / PERIODS / 60:g}: {rows[-1]}", flush=True)
        for caller in callers:
            caller.result()
    print(f"replies: {dict(outcomes)}")
    return rows, outcomes


def churn(pid, url, question, connections):
    rows, batch = [], connections // DROP_ROUNDS
    for done in range(0, connections + 1, batch):
        for number in range(max(0, done - batch), done):
            drop(url, question, number)
        time.sleep(3)
        rows.append(gauges(pid)[0])
        print(f"{done} dropped: {rows[-1]}", flush=True)
    return rows


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--connections", type=int, default=1000)
    options, questions = parser.parse_args(), spoken_questions()
    with server() as (pid, url):
        talking, outcomes = talk(pid, url, questions, 60 * options.minutes)
        dropped = churn(pid, url, questions[0], options.connections)
    grown = {
        f"{name} {phase}"
        for phase, rows in (("in calls", talking), ("after drops", dropped))
        for name, slack in {"MB": 1.1, "threads": 1.1, "files": 1.25, "p50 ms": 1.2}.items()
        if rows[-1].get(name, 0) > slack * max(row.get(name, 0) for row in rows[: len(rows) // 2])
    }
    if faults := grown | outcomes.keys() - {"completed", "cancelled"}:
        sys.exit(f"Not level: {', '.join(sorted(faults))}")


if __name__ == "__main__":
    main()
