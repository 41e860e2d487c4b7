"""A conversation on scripted models, in this process or behind a real server."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np

from s2s import RemotePipeline, load_settings
from s2s.audio.recording import RecordingStreamer
from s2s.contracts import ToolCall
from tests.fakes import Listener, fake_handlers, silence
from tests.server.serving import serving
from tests.test_pipeline import fake_pipeline

PLACES = ["local", "remote", "other server"]


class Microphone(RecordingStreamer):
    """Silent until it is given something to say. Its input ends at `finish`."""

    def __init__(self):
        super().__init__(silence(0))
        self._unsaid, self._said = silence(0), threading.Event()
        self._lock, self.started = threading.Lock(), threading.Event()

    def start(self, hear, ended, rate):
        def speak(block, echo):
            with self._lock:
                samples, self._unsaid = np.split(self._unsaid, [len(block)])
                hear(np.pad(samples, (0, len(block) - len(samples))))
                if len(samples) and not len(self._unsaid):
                    self._said.set()

        self.finish = lambda: ended(None)
        super().start(speak, lambda _: None, rate)
        self.started.set()

    def say(self, *sounds):
        with self._lock:
            self._said.clear()
            self._unsaid = np.concatenate(sounds)
        assert self._said.wait(30)


def without_extensions(app):
    async def plain(scope, receive, send):
        await app(scope | {"query_string": b""}, receive, send)

    return plain


@contextmanager
def talking(place, llm, **arguments):
    """Gives the running conversation, its microphone and its events. Leaving waits for all to be answered."""
    microphone, events, handlers = Microphone(), Listener(), fake_handlers(llm=llm)
    with ExitStack() as stack:
        if place == "local":
            conversation = fake_pipeline(microphone, handlers, on_event=events, **arguments)
        else:
            wrap = {"wrap": without_extensions} if place == "other server" else {}
            url = f"ws://{stack.enter_context(serving(handlers, **wrap))}"
            arguments |= {"audio_streamer": microphone, "on_event": events, "settings": load_settings()}
            conversation = RemotePipeline(url, **arguments)
        running = stack.enter_context(ThreadPoolExecutor(1)).submit(conversation.run)
        stack.callback(conversation.stop)
        assert microphone.started.wait(20), running.exception(0)
        yield conversation, microphone, events
        microphone.finish()
        running.result(60)


def calling(*calls):
    """An LLM's script: these calls for a turn that says "please", and then whatever they gave."""

    def answer(messages):
        if messages[-1].role == "user":
            return [ToolCall(*call) for call in calls] if "please" in messages[-1].content else "Fine."
        return " ".join(sorted(message.content for message in messages if message.role == "tool"))

    return answer
