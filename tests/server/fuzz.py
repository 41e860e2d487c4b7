"""Coverage-guided fuzzing of what a client may send on either socket. Run it with scripts/fuzz.

An input is a call: one message to a line. Most mutations change a value inside a message, since changed
bytes seldom get past the JSON parser. Any exception, invalid server event or long wait is a failure.
"""

import asyncio
import json
import random
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["s2s"]):
    from s2s.server.speech_socket import OWN_PROTOCOL, PROTOCOL, SpeechSocket
    from tests.fakes import FakeTTS
    from tests.realtime.test_properties import JUNK, Monkey
    from tests.realtime.wired import Wired

ODDITIES = [*JUNK, 1e999, -0.0, 10**400, "\ud800", "\0", "root", "<think>", "**[a](", "😀", "=" * 4, "de-DE"]
UTTERANCE = [
    {"type": "request.start", "voice": {"id": "plain"}, "language": "English", "speed": 1.5, "held": True},
    {"type": "input_text.append", "sequence": 0, "text": "# Hello **there**, [see](http://a.example) `x`"},
    {"type": "response.release"},
    {"type": "input_text.append", "text": "\n- 2 * 3 🎉\n```\ncode\n```\n| a | b |"},
    {"type": "input_text.end", "sequence": 2},
    {"type": "response.cancel"},
]


def realtime_seeds():
    for seed in range(60):
        monkey = Monkey(seed)
        yield [monkey.event() for _ in range(4)]


def realtime(data):
    call = Wired(extensions="captions,playback,timings")
    for message in data.split(b"\n"):
        call.raw(message)
        call.wait(0.03)
    call.wait(0.2)
    assert call.send("session.update", session={})[-1]["type"] == "session.updated"


def speech(data):
    tts, sent = FakeTTS(word_seconds=0.001), []
    messages = iter([{"type": "websocket.receive", "bytes": line} for line in data.split(b"\n")])

    async def receive():
        await asyncio.sleep(0)
        return next(messages, {"type": "websocket.disconnect"}) if sent else {"type": "websocket.connect"}

    async def send(message):
        sent.append(message.get("text", "").encode())

    scope = {"type": "websocket", "subprotocols": [(PROTOCOL, OWN_PROTOCOL)[len(data) % 2]]}
    asyncio.run(SpeechSocket(tts)(scope, receive, send))
    assert all(utterance.ended for utterance in tts.utterances)


def lines(events):
    return "\n".join(map(json.dumps, events)).replace("Infinity", "1e999").encode()


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def mutate(data, longest, seed):
    dice = random.Random(seed)
    try:
        events = [json.loads(line) for line in data.split(b"\n")]
    except (ValueError, RecursionError):
        events = None
    if events is None or dice.random() < 0.1:
        return atheris.Mutate(data, longest)
    holder, key = dice.choice(list(places(events)))
    donor, donated = dice.choice(donors)
    match dice.randrange(5), holder[key]:
        case 0, _:
            del holder[key]
        case 1, str(text):
            holder[key] = atheris.Mutate(text.encode(errors="replace") or b" ", 512).decode(errors="replace")
        case 2, dict(fields):
            fields[str(donated)] = donor[donated]
        case 3, _:
            events.insert(dice.randrange(len(events) + 1), dice.choice(dice.choice(seeds)))
        case _:
            holder[key] = dice.choice([donor[donated], dice.choice(ODDITIES)])
    return lines(events)[:longest]


name, argument = sys.argv[1:]
target, seeds = {"realtime": (realtime, realtime_seeds()), "speech": (speech, [UTTERANCE])}[name]
seeds = json.loads(json.dumps(list(seeds)))
donors = list(places(seeds))
corpus = Path(".venv-fuzz", name, "corpus")
corpus.mkdir(parents=True, exist_ok=True)
for number, events in enumerate(seeds):
    (corpus / f"seed-{number}").write_bytes(lines(events))
run = [f"-max_total_time={argument}", str(corpus)] if argument.isdecimal() else [argument]
bounds = ["-timeout=30", "-rss_limit_mb=2048", "-max_len=60000", f"-artifact_prefix={corpus.parent}/"]
atheris.Setup([name, *bounds, *run], target, custom_mutator=mutate)
atheris.Fuzz()
