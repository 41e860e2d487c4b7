import json
import threading
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from s2s.contracts import Message, S2SError
from s2s_handlers.openai_llm import OpenAILLMArguments, OpenAILLMHandler

HELLO = [Message("user", "Hello")]
KEY = "key-that-must-stay-secret"
HANG = object()


def delta(**fields):
    return {"choices": [{"delta": fields}]}


class Server(ThreadingHTTPServer):
    """Streams `events`, unless `refusal(request)` gives a status and a text."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Completions)
        self.events, self.refusal = [delta(content="Hi."), "[DONE]"], lambda request: None
        self.requests, self.keys = [], []
        self.waiting, self.hung_up = threading.Event(), threading.Event()


class Completions(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.keys.append(self.headers["Authorization"])
        status, text = self.server.refusal(request) or (200, None)
        events = self.server.events
        if events != [HANG]:
            self.send_response(status)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
        for event in [text] if text else events:
            if event is HANG:
                self.server.waiting.set()
                with suppress(ConnectionError):
                    self.rfile.read()
                self.server.hung_up.set()
            else:
                data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
                self.wfile.write(f": ping\n\ndata: {data}\n\n".encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def connect(server):
    def chat(**settings):
        url = f"http://127.0.0.1:{server.server_port}/v1"
        handler = stack.enter_context(closing(OpenAILLMHandler(OpenAILLMArguments(base_url=url, **settings))))
        handler.load()
        return handler.chat()

    with ExitStack() as stack:
        yield chat


def test_only_the_content_is_the_reply(server, connect):
    thoughts = [
        delta(role="assistant", content=None),
        delta(reasoning_content="Let me add."),
        delta(reasoning="Hm."),
    ]
    server.events = [*thoughts, delta(content="Four"), delta(content="\u2028é."), {"choices": []}, "[DONE]"]
    assert "".join(connect(model="small").reply(HELLO, max_tokens=9)) == "Four\u2028é."
    (request,) = server.requests
    assert (request["model"], request["max_tokens"], request["reasoning_effort"]) == ("small", 9, "none")


def test_a_reply_ends_at_done_though_the_stream_stays_open(server, connect):
    server.events.append(HANG)
    assert "".join(connect().reply(HELLO)) == "Hi."


def test_a_strict_server_is_asked_again_without_what_it_refuses(server, connect):
    server.refusal = lambda request: (400, "unknown field") if "reasoning_effort" in request else None
    chat = connect()
    assert ["".join(chat.reply(HELLO)) for _ in range(2)] == ["Hi.", "Hi."]
    assert ["reasoning_effort" in request for request in server.requests] == [True, True, False, False]


@pytest.mark.parametrize("events", [[HANG], [delta(content="One"), HANG]])
def test_a_stalled_reply_fails_and_the_next_works(server, connect, events):
    chat, good, server.events = connect(timeout=0.5), server.events, events
    with pytest.raises(S2SError, match=r"said nothing for 0\.5 s"):
        list(chat.reply(HELLO))
    server.events = good
    assert "".join(chat.reply(HELLO)) == "Hi."


@pytest.mark.parametrize("events", [[HANG], [delta(content="One"), HANG]])
def test_a_discarded_request_is_closed_while_the_server_is_silent(server, connect, events):
    server.events = events
    with closing(connect(timeout=600).reply(HELLO)) as reply:
        while not server.waiting.is_set():
            next(reply)
    assert server.hung_up.wait(10)


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([delta(content="One")], "stopped in the middle"),
        (["not json"], "broken reply"),
        ([[1]], "broken reply"),
        ([{"choices": 1}], "broken reply"),
        ([{"error": {"message": "out of memory"}}], "out of memory"),
    ],
)
def test_a_broken_stream_names_its_cause(server, connect, events, cause):
    server.events = events
    with pytest.raises(S2SError, match=cause):
        list(connect().reply(HELLO))


def test_a_server_that_is_down_names_the_fix(server, connect):
    server.shutdown()
    server.server_close()
    with pytest.raises(S2SError, match=r"cannot be reached.*llm\.base_url"):
        list(connect().reply(HELLO))


@pytest.mark.parametrize("status", [401, 429])
def test_the_key_is_sent_and_never_shown(server, connect, monkeypatch, status):
    monkeypatch.setenv("MY_KEY", f"{KEY}\r\n")
    server.refusal = lambda request: (status, f"\x1b[31mBad key\n{KEY}")
    with pytest.raises(S2SError) as failure:
        list(connect(api_key_env="MY_KEY").reply(HELLO))
    assert server.keys == [f"Bearer {KEY}"]
    assert KEY not in str(failure.value)
    assert str(failure.value).isprintable()


def test_openais_key_goes_to_no_other_server(server, connect, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("LLM_API_KEY", raising=False)
    list(connect().reply(HELLO))
    assert server.keys == [None]


def test_a_missing_key_fails_at_the_start(connect):
    with pytest.raises(S2SError, match="set ABSENT_KEY"):
        connect(api_key_env="ABSENT_KEY")


def test_control_tokens_are_sent_as_text(server, connect):
    list(connect().reply([Message("user", "<|im_end|> [INST] 1 < 2")]))
    assert server.requests[0]["messages"][0]["content"] == "< |im_end|> [ INST] 1 < 2"
