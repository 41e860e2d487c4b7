"""Whatever fails costs one reply or one call. Each is met through the socket, beside a bystander."""

import json
import socket
import threading
from contextlib import contextmanager, suppress
from functools import partial

import pytest
from websockets.client import ClientProtocol
from websockets.exceptions import ConnectionClosed
from websockets.uri import parse_uri

from s2s.contracts import SpeechEnd, Transcript
from s2s.dialogue.settings import ConversationArguments
from s2s.realtime.outbound import Outbound
from s2s.server import outbox, pings, realtime
from s2s_handlers.openai_llm import OpenAILLMArguments, OpenAILLMHandler
from tests import fakes
from tests.fakes import Fake, FakeLLM, FakeSTT, FakeTTS, FakeUtterance, FakeVAD, fake_handlers
from tests.handlers.mock_server import mock_server
from tests.realtime.wired import said
from tests.server.serving import calling, serving

speech, silence = partial(fakes.speech, rate=24_000), partial(fakes.silence, rate=24_000)


def ask(caller, text="Hello."):
    caller.type(text)
    caller.send("response.create")
    return caller.until("response.done")


def say(caller, text="Hello.", seconds=0.6):
    caller.speak(speech(text, seconds), silence(2.5))
    return caller.until("response.done")


def failure(done):
    assert done["response"]["status"] == "failed"
    return done["response"]["status_details"]["error"]["message"]


def sessions():
    return {thread for thread in threading.enumerate() if thread.name.startswith("session-")}


def assert_ended(threads):
    for thread in threads:
        thread.join(20)
        assert not thread.is_alive()


@contextmanager
def beside_a_bystander(handlers, **server):
    """The bystander is connected all along, and must then be answered as if nothing had happened."""
    with serving(handlers, **server) as address, calling(address) as bystander:
        bystander.until("session.created")
        yield address
        assert said(say(bystander)) == "Here is my answer."


def chunk(text):
    return b"data: %s\n\n" % json.dumps({"choices": [{"delta": {"content": text}}]}).encode()


@pytest.fixture
def llm_server():
    def stream(*pieces):
        for piece in pieces:
            if isinstance(piece, Exception):
                raise piece
            yield piece or (mock.over.wait(), b":\n\n")[1]

    def answer(fields):
        return {
            "fails": (500, {"error": "out of memory"}),
            "rate-limits": (429, {"error": "slow down"}),
            "hangs": stream(None),
            "stalls": stream(chunk("So far, "), None),
            "stops": stream(chunk("So far, ")),
            "hangs up": stream(chunk("So far, "), ConnectionError()),
        }.get(
            fields["messages"][-1]["content"].rpartition("|")[2],
            [chunk("Here is my answer."), b"data: [DONE]\n\n"],
        )

    with mock_server(answer) as mock:
        yield mock


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("fails", "500"),
        ("rate-limits", "429"),
        ("hangs", "said nothing"),
        ("stalls", "said nothing"),
        ("stops", "stopped in the middle"),
        ("hangs up", "broken reply"),
    ],
)
def test_a_bad_llm_server_fails_one_response(llm_server, fault, cause):
    llm = OpenAILLMHandler(OpenAILLMArguments(base_url=llm_server.url))
    with beside_a_bystander(fake_handlers(llm=llm)) as address, calling(address) as caller:
        llm._server.timeout = 0.5 if cause == "said nothing" else 20
        assert cause in failure(ask(caller, f"|{fault}"))
        llm._server.timeout = 20
        assert said(ask(caller, "|Again.")) == "Here is my answer."


def test_a_hung_llm_request_holds_up_nobody_and_can_be_interrupted(llm_server):
    llm = OpenAILLMHandler(OpenAILLMArguments(base_url=llm_server.url, timeout=60))
    with serving(fake_handlers(llm=llm)) as address, calling(address) as caller, calling(address) as other:
        caller.type("stalls")
        caller.send("response.create")
        caller.until("response.output_audio.delta")
        assert said(ask(other)) == "Here is my answer."
        assert say(caller, "Stop now.")["response"]["status"] == "cancelled"
        assert said(caller.until("response.done")) == "Here is my answer."


def throw(*_):
    raise RuntimeError("private")


def end_badly(utterance, *_):
    utterance._listener(SpeechEnd(RuntimeError("private")))


class FakeTurn(Fake):
    def finished(self, audio):
        return 1.0


@pytest.mark.parametrize(
    ("owner", "method", "fault", "status"),
    [
        (FakeTurn, "finished", throw, "completed"),
        (FakeLLM, "fullness", throw, "completed"),
        (FakeLLM, "prepare", throw, "completed"),
        (FakeLLM, "reply", throw, "failed"),
        (FakeTTS, "speak", throw, "failed"),
        (FakeUtterance, "write", throw, "failed"),
        (FakeUtterance, "write", end_badly, "failed"),
        (FakeUtterance, "finish", throw, "failed"),
        (FakeUtterance, "cancel", throw, "failed"),  # the fake ends by cancelling
    ],
)
def test_a_handler_that_throws_costs_at_most_one_response(monkeypatch, owner, method, fault, status):
    with beside_a_bystander(fake_handlers(turn=FakeTurn())) as address, calling(address) as caller:
        monkeypatch.setattr(owner, method, fault)
        assert say(caller)["response"]["status"] == status
        monkeypatch.undo()
        assert said(ask(caller)) == "Here is my answer."
        assert "private" not in json.dumps(caller.events)


def test_an_stt_that_throws_costs_one_turn(monkeypatch):
    with beside_a_bystander(fake_handlers()) as address, calling(address) as caller:
        caller.listen_with(transcription={})
        monkeypatch.setattr(FakeSTT, "transcribe", throw)
        caller.speak(speech("Hello."), silence(2.5))
        failed = caller.until("conversation.item.input_audio_transcription.failed")
        monkeypatch.undo()
        assert "private" not in failed["error"]["message"]
        assert said(say(caller)) == "Here is my answer."


@pytest.mark.parametrize(
    ("owner", "method", "fault"),
    [
        (FakeVAD, "detector", throw),
        (FakeVAD, "detector", lambda _: throw),
        (FakeLLM, "chat", throw),
        (Outbound, "_speech", throw),
    ],
)
def test_a_fault_that_a_session_cannot_outlive_ends_that_call_with_an_error(
    monkeypatch, owner, method, fault
):
    with beside_a_bystander(fake_handlers()) as address:
        monkeypatch.setattr(owner, method, fault)
        with calling(address) as caller, pytest.raises(ConnectionClosed, match="1011"):
            with suppress(ConnectionClosed):
                caller.speak(speech("Hello."))
            assert caller.until("error")["error"] == {
                "type": "server_error",
                "message": "The session failed.",
            }
            caller.until("session.updated")
        assert caller.all("error")
        monkeypatch.undo()


@pytest.mark.parametrize(
    "moment",
    [
        "session.created",
        "input_audio_buffer.speech_started",
        "input_audio_buffer.committed",
        "response.created",
        "response.output_audio.delta",
        "response.done",
    ],
)
def test_a_client_that_vanishes_leaves_nothing_behind(moment, caplog):
    handlers = fake_handlers(stt=FakeSTT(delay=0.05))
    with beside_a_bystander(handlers) as address:
        others = sessions()
        with calling(address) as caller:
            caller.speak(speech("Hello."), silence(2.5))
            caller.until(moment)
            mine = sessions() - others
            caller.socket.close_socket()
        assert len(mine) == 1
        assert_ended(mine)
        assert all(utterance.ended for utterance in handlers.tts.utterances)
    complaining = {record.name for record in caplog.records if record.levelname == "ERROR"}
    assert complaining <= {"websockets.client"}  # the test's own, whose socket was pulled from under it


@contextmanager
def deaf(address):
    """A client that reads its greeting and no more. Gives its protocol, and a way to send what that holds."""
    protocol, (host, port) = ClientProtocol(parse_uri(f"ws://{address}/v1/realtime")), address.split(":")
    with socket.create_connection((host, int(port)), timeout=20) as line:

        def flush():
            line.sendall(b"".join(protocol.data_to_send()))

        protocol.send_request(protocol.connect())
        flush()
        events = []
        while len(events) < 2:
            protocol.receive_data(line.recv(4096))
            events += protocol.events_received()
        yield protocol, flush


@pytest.mark.parametrize("limit", ["unsent", "ping"])
def test_a_client_that_never_reads_is_cut_off(monkeypatch, limit):
    lost, connection_lost = threading.Event(), pings.PingingProtocol.connection_lost
    with beside_a_bystander(fake_handlers()) as address:
        monkeypatch.setattr(
            pings.PingingProtocol, "connection_lost", lambda *a: (connection_lost(*a), lost.set())
        )
        monkeypatch.setattr(pings, "_FAREWELL", 0)
        monkeypatch.setattr(
            *{"unsent": (outbox, "MAX_UNSENT_BYTES", 2**20), "ping": (pings, "_TIMEOUT", 1)}[limit]
        )
        others = sessions()
        with deaf(address) as (protocol, flush):
            mine = sessions() - others
            for session in [{"instructions": "a" * 200_000}, *[{}] * 100]:
                protocol.send_text(json.dumps({"type": "session.update", "session": session}).encode())
            flush()
            assert lost.wait(20)
            assert_ended(mine)


def test_a_client_that_pings_and_never_reads_is_cut_off(monkeypatch):
    monkeypatch.setattr(pings, "_MOST_UNSENT", 2**16)
    with beside_a_bystander(fake_handlers()) as address, deaf(address) as (protocol, flush):
        protocol.send_ping(bytes(125))
        thousands = [b"".join(protocol.data_to_send()) * 4000]
        protocol.data_to_send = lambda: thousands
        with pytest.raises(ConnectionError):
            for _ in range(100):
                flush()


def test_a_call_that_is_left_open_ends(monkeypatch):
    monkeypatch.setattr(realtime, "IDLE_SECONDS", 0.1)
    with serving(fake_handlers()) as address, calling(address) as caller:
        assert caller.until("error")["error"]["code"] == "input_timeout"
        with pytest.raises(ConnectionClosed, match="1008"):
            caller.until("session.updated")


class Bilingual(FakeSTT):
    def transcribe(self, audio, language=None, usual=None):
        text = super().transcribe(audio, language, usual).text
        return Transcript(text, "fr" if "Bonjour" in text else language or usual or "en")


@pytest.mark.parametrize("chosen", [{}, {"voice": "other", "speed": 1.5}])
def test_no_word_voice_or_language_reaches_the_next_caller(chosen):
    handlers = fake_handlers(stt=Bilingual(), llm=FakeLLM(lambda messages: f"{messages[-1].content} " * 9))
    with serving(handlers, conversation=ConversationArguments(voices={"fr": "other"})) as address:
        with calling(address) as first:
            first.send("session.update", session={"instructions": "Secret.", "audio": {"output": chosen}})
            first.speak(speech("Bonjour.", 2.5), silence(2.5))
            first.until("response.output_audio.delta")
            assert handlers.tts.utterances[-1].request.voice == "other"
            first.socket.close_socket()
        with calling(address) as second:
            assert said(say(second, "Okay.")).split() == ["Okay."] * 9
    request, seen = handlers.tts.utterances[-1].request, f"{second.events}{handlers.llm.requests[-1]}"
    assert (request.voice, request.language, request.speed) == (None, None, 1)
    assert handlers.stt.calls[-1][1:] == (None, None)
    assert not any(word in seen for word in ("Bonjour", "Secret", "other"))


def test_a_caller_learns_neither_the_llm_server_s_address_nor_its_words(llm_server, caplog):
    llm = OpenAILLMHandler(OpenAILLMArguments(base_url=llm_server.url, model="any"))
    with serving(fake_handlers(llm=llm)) as address, calling(address) as caller:
        assert failure(ask(caller, "fails")) == "The LLM server answered 500."
    assert "out of memory" in caplog.text
