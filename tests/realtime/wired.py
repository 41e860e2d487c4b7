"""The protocol with the real dialogue behind it, on a simulated clock. Every server event is checked."""

import base64
import json

from s2s.audio.chunks import Chunker
from s2s.audio.pcm import to_pcm16
from s2s.contracts import VAD_FRAME
from s2s.dialogue.commands import ClearAudio, CommitAudio
from s2s.dialogue.events import Event
from s2s.realtime.extensions import Extensions
from s2s.realtime.inbound import Inbound, Sound
from s2s.realtime.outbound import Outbound
from s2s.realtime.session import Served, SessionConfig
from tests import fakes
from tests.dialogue.simulation import RATE, Simulation
from tests.realtime.strict import Order

WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object", "properties": {}}}
CLOCK = {"type": "function", "name": "clock", "description": "The time."}


def encoded(data):
    return base64.b64encode(data).decode()


def spoken(text, seconds=0.64):
    return encoded(to_pcm16(fakes.speech(text, seconds, 24_000)))


def typed(text, role="user", **fields):
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text}], **fields}


def outline(events):
    return [event["type"] for event in events if not event["type"].endswith(".delta")]


def said(done):
    part = done["response"]["output"][0]["content"][0]
    return part.get("transcript", part.get("text"))


class Wired:
    def __init__(
        self, answer="Here is my answer.", extensions="", voices=("plain", "Coral"), calls_tools=True
    ):
        served, chosen = Served("Be brief.", voices, RATE, calls_tools), Extensions.named(extensions)
        config = SessionConfig.initial(served)
        self.inbound, self._outbound = Inbound(served, config, chosen), Outbound(served, config, chosen)
        self.simulation = Simulation(answer, options=self.inbound.options)
        self.llm, self.order = self.simulation.llm, Order()
        self.events, self._reported, self._frames = [], 0, Chunker(VAD_FRAME)
        self._deliver(self._outbound.greeting("sess_1"))

    def send(self, kind, **fields):
        """Returns the events that follow at once."""
        return self.raw(json.dumps({"type": kind, **fields}))

    def raw(self, message):
        for given in self.inbound.receive(message):
            if isinstance(given, Sound):
                for frame in self._frames.push(given.samples):
                    self.simulation.feed(frame, given.echo)
            else:
                if isinstance(given, CommitAudio | ClearAudio):
                    self._frames.flush()
                self.simulation.send(given)
        return self._collect()

    def update(self, **session):
        """Returns the effective session."""
        answers = self.send("session.update", session={"type": "realtime", **session})
        (updated,) = (answer for answer in answers if answer["type"] == "session.updated")
        return updated["session"]

    def listen_with(self, **settings):
        return self.update(audio={"input": settings})["audio"]["input"]

    def add(self, item, **fields):
        return self.send("conversation.item.create", item=item, **fields)

    def say(self, text, seconds=0.64, **fields):
        return self.send("input_audio_buffer.append", audio=spoken(text, seconds), **fields)

    def pause(self, seconds):
        return self.send("input_audio_buffer.append", audio=encoded(bytes(2 * round(24_000 * seconds))))

    def wait(self, seconds):
        self.simulation.wait(seconds)
        return self._collect()

    def respond(self, **response):
        """Returns `response.done`."""
        seen = len(self.all("response.done"))
        self.send("response.create", response=response)
        for _ in range(200):
            if len(self.all("response.done")) > seen:
                return self.all("response.done")[-1]
            self.wait(0.1)
        raise AssertionError(outline(self.events))

    def refused(self, kind, **fields):
        """Returns the error's code."""
        [event] = self.send(kind, event_id="mine", **fields)
        assert event["error"]["event_id"] == "mine"
        return event["error"]["code"]

    def all(self, kind):
        return [event for event in self.events if event["type"] == kind]

    def _collect(self):
        fresh, self._reported = self.simulation.log[self._reported :], len(self.simulation.log)
        reports = [self._outbound.report(effect) for _, effect in fresh if isinstance(effect, Event)]
        return self._deliver([event for report in reports for event in report])

    def _deliver(self, events):
        events = [self.order.check(json.loads(json.dumps(event, allow_nan=False))) for event in events]
        self.events += events
        return events
