import json
import socket
import subprocess
import threading
from contextlib import contextmanager

import pytest
from openai.types.realtime import RealtimeClientEvent
from pydantic import TypeAdapter
from websockets.sync.server import serve

from s2s import RemotePipeline, S2SError, load_settings
from s2s.client.connection import Server
from s2s.dialogue.events import ReplyEnded, TurnReport
from tests.client.talking import Microphone
from tests.fakes import FakeStreamer, Listener, fake_handlers, speech
from tests.server.serving import serving

KEY = "a-key-that-is-long-enough-to-be-safe"


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ("http://localhost:8765/", "ws://localhost:8765/v1/realtime"),
        (" HTTPS://host/proxy/v1/#x", "wss://host/proxy/v1/realtime"),
        ("wss://[::1]/v1/realtime?model=a", "wss://[::1]/v1/realtime?model=a"),
    ],
)
def test_an_address_may_be_the_pages_or_the_apis(given, url):
    assert Server.at(given).url == url


@pytest.mark.parametrize(
    "given", ["", "host:8765", "ws://host:port", "ws://me:secret@host", "ws://:secret@host", "ftp://host"]
)
def test_a_wrong_address_is_refused_without_being_shown(given):
    with pytest.raises(S2SError, match="must look like") as failure:
        Server.at(given)
    assert "secret" not in str(failure.value)


def test_a_server_with_a_key_and_tls(tmp_path, monkeypatch):
    files = {"tls_cert": tmp_path / "certificate.pem", "tls_key": tmp_path / "key.pem"}
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    where = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", files["tls_cert"], "-keyout", files["tls_key"]]
    subprocess.run([*make.split(), *where], check=True, capture_output=True)
    monkeypatch.delenv("S2S_API_KEY", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serving(handlers := fake_handlers(), KEY, **files) as address:
        settings, events = load_settings(None, ["conversation.instructions=Be brief."]), Listener()

        def converse(scheme="wss"):
            streamer = FakeStreamer(speech("Hello.", 0.3))
            RemotePipeline(
                f"{scheme}://{address}", audio_streamer=streamer, settings=settings, on_event=events
            ).run()

        with pytest.raises(S2SError, match=r"not trusted.*SSL_CERT_FILE"):
            converse()
        monkeypatch.setenv("SSL_CERT_FILE", str(files["tls_cert"]))
        with pytest.raises(S2SError, match="wants a valid key in S2S_API_KEY"):
            converse()
        with pytest.raises(S2SError, match="ws:// or wss://"):
            converse("ws")
        monkeypatch.setenv("S2S_API_KEY", f"{KEY}\n")
        converse()
    assert [message.content for message in handlers.llm.requests[-1]] == ["Be brief.", "Hello."]
    assert events.all(ReplyEnded)[0].usage.output == 4 and events.all(TurnReport)[0].first_audio_latency > 0


def test_a_server_that_is_down_is_named():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(S2SError, match=r"127\.0\.0\.1:\d+ cannot be reached"):
            RemotePipeline(f"ws://127.0.0.1:{unheard.getsockname()[1]}", audio_streamer=Microphone()).run()


class Peer:
    """Another maker's server, which holds each event to the types of OpenAI's SDK."""

    def __init__(self, socket):
        self.socket = socket

    def say(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def hear(self):
        while True:
            event = json.loads(self.socket.recv(20))
            known = TypeAdapter(RealtimeClientEvent).validate_python(event)
            assert not known.model_extra
            if event["type"] != "input_audio_buffer.append":
                return event


@contextmanager
def scripted(script, **arguments):
    with serve(lambda socket: script(Peer(socket)), "127.0.0.1", 0, max_queue=None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
        yield RemotePipeline(url, audio_streamer=Microphone(), **arguments)


def test_another_server_is_not_asked_for_a_reply_while_it_gives_one():
    def clock():
        return "Noon."

    def script(peer):
        heard.append(peer.hear())
        peer.say("session.updated")
        peer.say("response.created", response={"id": "r"})
        call = {"id": "i", "type": "function_call", "name": "clock", "arguments": "{}", "call_id": "c"}
        peer.say("response.output_item.done", response_id="r", item=call | {"status": "completed"})
        heard.append(peer.hear())
        peer.say("input_audio_buffer.speech_started", item_id="u")
        peer.say("response.done", response={"id": "r", "status": "cancelled"})
        peer.say("input_audio_buffer.speech_stopped", item_id="u")
        peer.say("response.created", response={"id": "s"})
        peer.say("response.output_item.done", response_id="s", item=call | {"status": "completed"})
        heard.append(peer.hear())
        peer.say("response.done", response={"id": "s", "status": "completed"})
        heard.append(peer.hear())
        peer.socket.close(1001, "Going \x1b[2Jhome")

    heard = []
    with (
        scripted(script, tools=[clock]) as conversation,
        pytest.raises(S2SError, match="ended the conversation: Going"),
    ):
        conversation.run()
    kinds = ["session.update", "conversation.item.create", "conversation.item.create", "response.create"]
    assert [event["type"] for event in heard] == kinds
    assert "instructions" not in heard[0]["session"] and heard[1]["item"]["output"] == "Noon."


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        (["<html>"], "does not speak the Realtime protocol"),
        (['{"type": "error", "error": {"message": "No such model."}}'], "refused the session: No such model"),
        (['{"type": "session.updated"}', '{"type": "response.done"}'], "cannot be read"),
    ],
)
def test_a_server_that_misbehaves_is_named(events, cause):
    def script(peer):
        for event in events:
            peer.socket.send(event)
        list(peer.socket)

    with scripted(script) as conversation, pytest.raises(S2SError, match=cause):
        conversation.run()


def test_tools_for_a_server_whose_model_has_none_fail_at_the_start():
    def clock(): ...

    (handlers := fake_handlers()).llm.calls_tools = False
    with serving(handlers) as address, pytest.raises(S2SError, match="cannot call tools"):
        RemotePipeline(f"ws://{address}", audio_streamer=Microphone(), tools=[clock]).load()
