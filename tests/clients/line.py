"""How a client's program meets the test: its microphone is standard input, and it reports on standard output.

It runs in the client's own environment, so it uses only the standard library.
"""

import asyncio
import base64
import json
import sys

URL, KEY = sys.argv[1:]
"""The server's address up to and including /v1, and its key."""
INSTRUCTIONS = "Answer briefly."
RATE = 24_000
BLOCK_BYTES = RATE // 50 * 2


def report(kind, value=None):
    print(json.dumps([kind, value]), flush=True)


def play(pcm):
    report("audio", base64.b64encode(pcm).decode())


async def microphone():
    while pcm := await asyncio.to_thread(sys.stdin.buffer.read, BLOCK_BYTES):
        yield pcm


def weather(city):
    report("tool", city)
    return "sunny"


def _stay_on_this_machine(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        report("error", f"The client looked up {arguments[0]}.")
        raise OSError("Only the test's server may be called.")


sys.addaudithook(_stay_on_this_machine)
