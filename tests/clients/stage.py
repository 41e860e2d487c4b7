"""One call that every real client must hold: a greeting, a spoken turn, an interruption and a tool call.

The server hears and speaks with the real models. Its LLM is a scripted chat-completions server.
"""

import base64
import json
import os
import queue
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from s2s.audio.pcm import from_pcm16, to_pcm16
from s2s.runtime.runtime import Handlers
from s2s_handlers.openai_llm import OpenAILLMArguments, OpenAILLMHandler
from tests.fakes import Lent
from tests.realtime.strict import Order
from tests.server.serving import serving

RATE = 24_000
BLOCK_BYTES = RATE // 50 * 2
KEY = "a-key-for-this-test-only"
STORY = "A fox lived in the forest. " + "Every day he walked down to the river and back. " * 8 + "The end."


def scripted(messages):
    last = messages[-1]
    if last["role"] == "tool":
        result = last["content"].strip('"')  # some clients send it as JSON
        return {"content": f"It is {result} today."}
    if "story" in last["content"].lower():
        return {"content": STORY}
    if "weather" in last["content"].lower():
        function = {"name": "get_weather", "arguments": '{"city": "London"}'}
        return {"tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": function}]}
    return {"content": "You are welcome." if "thank" in last["content"].lower() else "Hello."}


class Completions(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        with suppress(ConnectionError):  # a guess that was discarded
            chunk = json.dumps({"choices": [{"delta": scripted(request["messages"])}]})
            self.wfile.write(f"data: {chunk}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, *arguments):
        pass


class Stage:
    """`sent` and `received` are the server's view of the socket; `requests` are the LLM's."""

    def __init__(self, speech, words):
        self.speech, self.words = speech, words
        self.url, self.sent, self.received, self.requests = "", [], [], []

    @contextmanager
    def running(self, vad, turn, stt, tts):
        with ThreadingHTTPServer(("127.0.0.1", 0), Completions) as mock:
            mock.requests = self.requests
            threading.Thread(target=mock.serve_forever, args=[0.01], daemon=True).start()
            llm = OpenAILLMHandler(OpenAILLMArguments(base_url=f"http://127.0.0.1:{mock.server_port}/v1"))
            handlers = Handlers(vad=Lent(vad), stt=Lent(stt), llm=llm, tts=Lent(tts), turn=Lent(turn))
            with serving(handlers, KEY, self._tapped) as address:
                self.url = f"http://{address}/v1"
                yield self
            mock.shutdown()

    def _tapped(self, app):
        async def tap(scope, receive, send):
            async def receiving():
                if text := (message := await receive()).get("text"):
                    self.received.append(json.loads(text))
                return message

            async def sending(message):
                if text := message.get("text"):
                    self.sent.append(json.loads(text))
                await send(message)

            await app(scope, receiving, sending)

        return tap

    def hold_a_call(self, *command):
        ask_story, ask_weather, thank = (
            to_pcm16(self.speech(text, RATE))
            for text in (
                "Please tell me a story.",
                "What is the weather in London?",
                "Thank you for telling me that.",
            )
        )
        with Client([*command, self.url, KEY]) as client:
            client.until("said", "Hello.")
            client.say(ask_story)
            client.hear(seconds=1.5)
            client.say(ask_weather)
            client.until("interrupted")
            client.until("tool", "London")
            client.audio.clear()
            client.until("said", "It is sunny today.")
            client.say(thank)
            client.until("said", "You are welcome.")
            client.until("heard", "weather")
        assert client.process.returncode == 0
        assert "sunny today" in self.words(from_pcm16(bytes(client.audio)), RATE)
        self._check_the_wire()
        self._check_the_history()

    def _check_the_wire(self):
        order = Order()
        for event in self.sent:
            # LiveKit cancels a reply that the server has cancelled already, and expects to be told so.
            assert "error" not in order.check(event) or event["error"]["code"] == "response_cancel_not_active"
        ended = [event["response"] for event in self.sent if event["type"] == "response.done"]
        assert [response["status"] for response in ended] == ["completed", "cancelled", *["completed"] * 3]
        assert ended[1]["status_details"]["reason"] == "turn_detected"
        assert "conversation.item.truncate" in {event["type"] for event in self.received}

    def _check_the_history(self):
        request = self.requests[-1]
        assert [tool["function"]["name"] for tool in request["tools"]] == ["get_weather"]
        system, *_, story, _, call, result, answer, _ = request["messages"]
        assert "Answer briefly." in system["content"]
        assert story["content"].startswith("A fox lived") and not story["content"].endswith("The end.")
        assert result["tool_call_id"] == call["tool_calls"][0]["id"]
        assert answer["content"] == "It is sunny today."


class Client:
    """A client's program, with a microphone that never stops. line.py is its side."""

    def __init__(self, command):
        # Without the caller's keys and endpoints, no tracing or telemetry has anywhere to go.
        bare = {"PATH": os.environ["PATH"], "OPENAI_AGENTS_DISABLE_TRACING": "1", "OTEL_SDK_DISABLED": "true"}
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=bare)
        self.audio, self._seen = bytearray(), []
        self._reports, self._to_say, self._hung_up = (
            queue.SimpleQueue(),
            queue.SimpleQueue(),
            threading.Event(),
        )
        self._microphone = threading.Thread(target=self._feed, daemon=True)
        threading.Thread(target=self._collect, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self._hung_up.set()
        try:
            if not failure:
                self.process.wait(30)
        finally:
            self.process.kill()
            self.process.wait()

    def say(self, pcm):
        self._seen = [report for report in self._seen if report[0] == "heard"]
        pcm = bytes(15 * BLOCK_BYTES) + pcm  # the end of a reply is still playing when its events end
        for start in range(0, len(pcm), BLOCK_BYTES):
            self._to_say.put(pcm[start : start + BLOCK_BYTES].ljust(BLOCK_BYTES, b"\0"))
        if not self._microphone.is_alive():
            self._microphone.start()

    def hear(self, seconds):
        wanted = len(self.audio) + 2 * RATE * seconds
        while len(self.audio) < wanted:
            self._next()

    def until(self, kind, text=""):
        while not any(seen == kind and text in (value or "") for seen, value in self._seen):
            self._next()

    def _next(self):
        kind, value = self._reports.get(timeout=45)
        assert kind != "error", value
        if kind == "audio":
            self.audio += base64.b64decode(value)
        else:
            self._seen.append((kind, value))

    def _collect(self):
        with self.process.stdout as reports:
            for report in reports:
                self._reports.put(json.loads(report))
        self._reports.put(("error", "The client's program ended."))

    def _feed(self):
        due = time.monotonic()
        with suppress(BrokenPipeError), self.process.stdin as microphone:
            while not self._hung_up.wait((due := due + 0.02) - time.monotonic()):
                microphone.write(bytes(BLOCK_BYTES) if self._to_say.empty() else self._to_say.get())
                microphone.flush()
