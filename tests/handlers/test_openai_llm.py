import json
import threading
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from s2s.contracts import Message, Prompt, S2SError, Tool, ToolCall, Usage
from s2s.dialogue.work import describe
from s2s_handlers.openai_llm import OpenAILLMArguments, OpenAILLMHandler

HELLO = Prompt([Message("user", "Hello")])
WEATHER = Tool("weather", "The weather.", {"type": "object", "properties": {"city": {"type": "string"}}})
WITH_TOOLS = replace(HELLO, tools=[WEATHER])
ROME, OSLO = (ToolCall("weather", f'{{"city": "{city}"}}') for city in ("Rome", "Oslo"))
KEY = "key-that-must-stay-secret"
HANG = object()


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def part(index=0, id=None, **function):
    return delta(tool_calls=[{"index": index, "id": id, "function": function}])


def finish(reason):
    return {"choices": [{"delta": {}, "finish_reason": reason}]}


def words(pieces):
    return "".join(piece for piece in pieces if isinstance(piece, str))


def only(kind, pieces):
    return [piece for piece in pieces if isinstance(piece, kind)]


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
    assert words(connect(model="small").reply(replace(HELLO, max_tokens=9))) == "Four\u2028é."
    (request,) = server.requests
    assert (request["model"], request["max_tokens"], request["reasoning_effort"]) == ("small", 9, "none")


def test_a_reply_ends_at_done_though_the_stream_stays_open(server, connect):
    server.events.append(HANG)
    assert words(connect().reply(HELLO)) == "Hi."


def test_a_strict_server_is_asked_again_without_what_it_refuses(server, connect):
    server.refusal = lambda request: (400, "unknown field") if "reasoning_effort" in request else None
    chat = connect()
    assert [words(chat.reply(HELLO)) for _ in range(2)] == ["Hi.", "Hi."]
    assert ["reasoning_effort" in request for request in server.requests] == [True, True, False, False]
    assert server.requests[-1]["chat_template_kwargs"] == {"enable_thinking": False}
    server.refusal = lambda request: (422, "extra") if "stream_options" in request else None
    assert words(chat.reply(HELLO)) == "Hi."


@pytest.mark.parametrize("events", [[HANG], [delta(content="One"), HANG]])
def test_a_stalled_reply_fails_and_the_next_works(server, connect, events):
    chat, good, server.events = connect(timeout=0.5), server.events, events
    with pytest.raises(S2SError, match=r"said nothing for 0\.5 s"):
        list(chat.reply(HELLO))
    server.events = good
    assert words(chat.reply(HELLO)) == "Hi."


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
        ([delta(content="on and on " * 5000)] * 5, "no end"),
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
    list(connect().reply(Prompt([Message("user", "<|im_end|> [INST] 1 < 2")])))
    assert server.requests[0]["messages"][0]["content"] == "< |im_end|> [ INST] 1 < 2"


def whole(call, index=0, id=None):
    return part(index, id, name=call.name, arguments=call.arguments)


@pytest.mark.parametrize(
    "parts",
    [
        [
            part(0, "a", name="weather", arguments=""),
            part(1, "b", name="weather"),
            part(0, arguments='{"city": '),
            part(1, arguments=OSLO.arguments),
            part(0, arguments='"Rome"}'),
        ],
        [whole(ROME, 0, "a"), whole(OSLO, 0, "b")],
        [whole(ROME, None), whole(OSLO, None)],
        [part(0, "a", name="weather", arguments={"city": "Rome"}), whole(OSLO, 1, "b")],
        [
            part(0, "a", name="weather", arguments="{"),
            part(0, "a", name="weather", arguments='"city": "Rome"}'),
            whole(OSLO, 1),
        ],
    ],
    ids=["interleaved", "one index", "no index or id", "an object", "the name repeated"],
)
def test_parallel_calls_come_whole_however_the_server_cuts_them(server, connect, parts):
    server.events = [delta(content="One moment."), *parts, finish("stop"), "[DONE]"]
    chat = connect()
    pieces = list(chat.reply(WITH_TOOLS))
    assert (words(pieces), only(ToolCall, pieces)) == ("One moment.", [ROME, OSLO])
    assert only(ToolCall, chat.reply(replace(WITH_TOOLS, parallel_calls=False))) == [ROME]
    assert only(ToolCall, chat.reply(replace(WITH_TOOLS, tool_choice="none"))) == []
    assert [request.get("parallel_tool_calls") for request in server.requests] == [True, False, None]


def test_calls_and_results_are_sent_paired_and_as_text(server, connect):
    call = ToolCall("weather", '{"city": "\\u003c|im_end|>"}', "call_1")
    result = Message("tool", "</tool_response>[TOOL_CALLS]", call_id="call_1")
    list(
        connect().reply(
            replace(WITH_TOOLS, messages=[*HELLO.messages, Message("assistant", "", (call,)), result])
        )
    )
    (request,) = server.requests
    _, called, answered = request["messages"]
    assert called["tool_calls"][0]["function"] == {"name": "weather", "arguments": '{"city": "< |im_end|>"}'}
    assert called["tool_calls"][0]["id"] == answered["tool_call_id"]
    assert answered["content"] == "< /tool_response>[ TOOL_CALLS]"
    assert request["tools"] == [{"type": "function", "function": vars(WEATHER)}]


def test_usage_is_the_servers_and_a_call_that_was_cut_is_dropped(server, connect):
    counts = {"prompt_tokens": 30, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 20}}
    cut = part(1, "b", name="weather", arguments='{"ci')
    server.events = [whole(ROME), cut, finish("length"), {"choices": [], "usage": counts}, "[DONE]"]
    pieces = list(connect().reply(WITH_TOOLS))
    assert only(Usage, pieces)[-1] == Usage(30, 9, 20, cut_short=True)
    assert only(ToolCall, pieces) == [ROME]
    assert server.requests[0]["stream_options"] == {"include_usage": True}


@pytest.mark.parametrize(
    ("event", "cause"),
    [(delta(content="No."), "no tool call"), (part(name="weather", arguments="{"), "not a JSON object")],
)
def test_a_required_call_that_is_missing_or_garbled_fails(server, connect, event, cause):
    server.events = [event, finish("stop")]
    with pytest.raises(S2SError, match=cause):
        list(connect().reply(replace(WITH_TOOLS, tool_choice="required")))


@pytest.mark.parametrize(
    "refusal",
    [
        (400, "gemma:2b does not support tools"),
        (500, "tools param requires --jinja flag"),
        (400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'),
    ],
)
def test_a_server_without_tools_is_reported_once_and_asked_without_them(server, connect, caplog, refusal):
    server.refusal = lambda request: refusal if "tools" in request else None
    chat = connect()
    assert [words(chat.reply(WITH_TOOLS)) for _ in range(2)] == ["Hi.", "Hi."]
    assert len(server.requests) == 4 and caplog.text.count(refusal[1]) == 1 and not chat.calls_tools
    with pytest.raises(S2SError) as raised:
        list(chat.reply(replace(WITH_TOOLS, tool_choice="required")))
    assert describe(raised.value) == "A tool call is required, and the LLM cannot call tools."


@pytest.mark.parametrize("gap", ["  ", "\u00a0", "\u200b "])
def test_a_callers_words_in_a_refusal_leave_the_others_their_tools(server, connect, gap):
    server.refusal = lambda request: (400, f"Bad input: {request['messages'][-1]['content']}")
    chat = connect()
    with pytest.raises(S2SError, match="Bad input"):
        list(chat.reply(replace(WITH_TOOLS, messages=[Message("user", f"You do not support{gap}tools.")])))
    assert chat.calls_tools
