import http.client
import json
import threading
from contextlib import contextmanager
from difflib import SequenceMatcher
from types import SimpleNamespace

import httpx2
import numpy as np
import openai
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from s2s.audio.files import read_audio
from s2s.audio.pcm import from_pcm16
from s2s.contracts import Busy, SpeechChunk, SpeechEnd, SpeechRequest
from s2s.server import speech_socket
from tests.fakes import Fake, FakeTTS, Lent, fake_handlers
from tests.server.serving import serving

TEXT = "The garden is open until the evening."


def alike(heard, text):
    return SequenceMatcher(None, heard, text.lower()).ratio() > 0.8


def client(address):
    http_client = httpx2.Client(trust_env=False)
    return openai.OpenAI(
        base_url=f"http://{address}/v1", api_key="unused", max_retries=0, http_client=http_client
    )


def speak(address, **fields):
    return client(address).audio.speech.create(**{"model": "tts-1", "voice": "alloy", "input": TEXT} | fields)


class Scripted(Fake):
    """Gives these events at once, and no more."""

    sample_rate, voices = 24_000, ("plain",)

    def __init__(self, *events):
        self.events, self.cancelled = events, threading.Event()

    def speak(self, request, listener):
        for event in self.events:
            if isinstance(event, Exception):
                raise event
            listener(event)
        return SimpleNamespace(write=lambda _: None, finish=lambda: None, cancel=self.cancelled.set)


SOUND = SpeechChunk(np.full(2400, 0.1, np.float32), 1)


@pytest.fixture(scope="module")
def piper(tts):
    with serving(fake_handlers(tts=Lent(tts))) as address:
        yield address


@pytest.fixture(scope="module")
def fake():
    tts = FakeTTS()
    with serving(fake_handlers(tts=tts)) as address:
        yield SimpleNamespace(address=address, tts=tts)


@pytest.mark.parametrize("kind", ["mp3", "opus", "aac", "flac", "wav", "pcm"])
def test_the_openai_package_gets_the_words_in_every_format(piper, words, tmp_path, kind):
    file = tmp_path / f"speech.{kind}"
    speak(piper, response_format=kind).write_to_file(file)
    audio = from_pcm16(file.read_bytes()) if kind == "pcm" else read_audio(file, 24_000)
    assert alike(words(audio, 24_000), TEXT)


def test_options_reach_the_voice_and_markup_does_not(fake):
    extra = {"language": "English", "stream": True, "non_streaming_mode": False}
    speak(
        fake.address,
        input="**Hi** there",
        voice={"id": "Other"},
        speed=2,
        instructions="Calm.",
        extra_body=extra,
    )
    utterance = fake.tts.utterances[-1]
    assert utterance.text == "Hi there"
    assert utterance.request == SpeechRequest("other", "en", "Calm.", 2, background=True)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"voice": "nobody"}, "voice"),
        ({"input": ""}, "input"),
        ({"input": " "}, "input"),
        ({"input": "a" * 4097}, "input"),
        ({"speed": 9}, "speed"),
        ({"response_format": "midi"}, "response_format"),
        ({"stream_format": "sse"}, "stream_format"),
        ({"extra_body": {"pitch": 2}}, "pitch"),
    ],
)
def test_a_bad_request_names_its_field(fake, fields, param):
    with pytest.raises(openai.BadRequestError) as refusal:
        speak(fake.address, **fields)
    assert refusal.value.param == param


def test_a_request_that_is_too_large_is_told_so(fake):
    with pytest.raises(openai.APIStatusError, match="larger than") as error:
        speak(fake.address, input="a" * 300_000)
    assert error.value.status_code == 413


@pytest.mark.parametrize(
    ("event", "status"),
    [(Busy("Full."), 503), (SpeechEnd(ValueError("Private.")), 500), (KeyError("Private."), 500)],
)
def test_a_voice_that_is_busy_or_broken_is_told_by_the_status(event, status):
    with (
        serving(fake_handlers(tts=Scripted(event))) as address,
        pytest.raises(openai.APIStatusError) as error,
    ):
        speak(address)
    assert (error.value.status_code, error.value.type) == (status, "server_error")
    assert "Private" not in error.value.message


def test_a_failure_in_mid_speech_does_not_pass_for_the_end():
    tts = Scripted(SOUND, SpeechEnd(ValueError("Broken.")))
    with serving(fake_handlers(tts=tts)) as address, pytest.raises(openai.APIConnectionError):
        speak(address, response_format="pcm")


def test_audio_streams_before_the_end_and_a_caller_who_leaves_frees_the_voice():
    tts = Scripted(SOUND)
    with serving(fake_handlers(tts=tts)) as address:
        connection = http.client.HTTPConnection(address, timeout=20)
        connection.request("POST", "/v1/audio/speech", json.dumps({"input": TEXT, "response_format": "pcm"}))
        with connection.getresponse() as response:
            assert len(response.read(4800)) == 4800
        connection.close()
        assert tts.cancelled.wait(20)


def test_a_caller_who_never_reads_frees_the_voice(monkeypatch):
    monkeypatch.setattr("s2s.server.speech.UNREAD_SECONDS", 0.1)
    tts = Scripted(*[SOUND] * 6000)
    with serving(fake_handlers(tts=tts)) as address:
        connection = http.client.HTTPConnection(address)
        connection.request("POST", "/v1/audio/speech", json.dumps({"input": TEXT, "response_format": "pcm"}))
        assert tts.cancelled.wait(20)
        connection.close()


@contextmanager
def started(address, **options):
    with connect(f"ws://{address}/v1/audio/speech/ws", subprotocols=["nari.speech.v1"], proxy=None) as socket:
        send(socket, "request.start", voice="alloy", response_format="pcm", **options)
        greeting = [json.loads(socket.recv(20))["type"] for _ in range(3)]
        assert greeting == ["session.created", "request.configured", "response.started"]
        yield socket


def send(socket, kind, **fields):
    socket.send(json.dumps({"type": kind, **fields}))


def test_the_socket_speaks_before_the_text_has_ended(piper, words):
    with started(piper) as socket:
        send(socket, "input_text.append", sequence=0, text="The garden is open, ")
        messages = [socket.recv(20), socket.recv(20)]
        assert json.loads(messages[0]) == {
            "type": "input_text.ack",
            "event": "input_text.append",
            "sequence": 0,
        }
        send(socket, "input_text.append", sequence=1, text="but the house is closed.")
        send(socket, "input_text.end", sequence=2)
        messages += socket
    audio, done = [message for message in messages if isinstance(message, bytes)], json.loads(messages[-1])
    assert (done["stop_reason"], done["audio_chunks"], socket.close_code) == ("stop", len(audio), 1000)
    assert alike(words(from_pcm16(b"".join(audio)), 24_000), "the garden is open but the house is closed")


def test_a_backlog_comes_in_messages_that_a_stock_client_accepts():
    with (
        serving(fake_handlers(tts=Scripted(*[SOUND] * 600, SpeechEnd()))) as address,
        started(address) as socket,
    ):
        assert sum(len(message) for message in socket if isinstance(message, bytes)) == 600 * 4800


def test_a_cancel_ends_the_utterance(fake):
    with started(fake.address) as socket:
        send(socket, "response.cancel")
        assert json.loads(socket.recv(20))["stop_reason"] == "cancelled"
    assert fake.tts.utterances[-1].ended


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ("[", "invalid_json"),
        ('{"type": "input_text.append", "sequence": 3, "text": "a"}', "invalid_value"),
        (json.dumps({"type": "input_text.append", "text": "a" * 20_001}), "string_above_max_length"),
        (" " * 300_000, "request_too_large"),
        (None, "input_timeout"),
    ],
    ids=["json", "sequence", "length", "size", "silence"],
)
def test_a_fault_on_the_socket_is_named_and_frees_the_voice(fake, monkeypatch, message, code):
    monkeypatch.setattr(speech_socket, "PATIENCE_SECONDS", 20 if message else 1)
    with started(fake.address) as socket:
        if message:
            socket.send(message)
        assert json.loads(socket.recv(20))["error"]["code"] == code
        with pytest.raises(ConnectionClosed):
            socket.recv(20)
    assert fake.tts.utterances[-1].ended


def test_held_speech_that_is_never_released_frees_the_voice(fake, monkeypatch):
    monkeypatch.setattr(speech_socket, "PATIENCE_SECONDS", 1)
    monkeypatch.setattr("tests.fakes.FakeUtterance.finish", lambda _: None)  # as a held one rests
    with started(fake.address, held=True) as socket:
        socket.send(json.dumps({"type": "input_text.end"}))
        assert json.loads(socket.recv(20))["type"] == "input_text.ack"
        assert json.loads(socket.recv(20))["error"]["code"] == "input_timeout"
    assert fake.tts.utterances[-1].ended
