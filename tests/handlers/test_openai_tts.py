import io
import json
import logging
import queue
import socket
import threading
import wave
from contextlib import ExitStack, closing
from itertools import chain, repeat

import httpx2
import numpy as np
import pytest

from s2s.audio.pcm import to_pcm16
from s2s.audio.resample import resample
from s2s.contracts import Busy, S2SError, SpeechRequest
from s2s.server import speech_socket
from s2s_handlers.openai_tts import OpenAITTSArguments, OpenAITTSHandler, by_socket
from s2s_handlers.openai_tts.wav import WavStream
from tests.fakes import FakeTTS, Lent, fake_handlers
from tests.handlers.mock_server import mock_server, speaks, tone, wav
from tests.handlers.tts_contract import PATIENCE_S, TEXT, Recording, TTSContract, assert_same
from tests.server.serving import serving

KEY = "a-long-key-that-nobody-must-see-0123456789"


@pytest.fixture
def remote():
    """`remote(url, **settings)`: a loaded handler."""
    with ExitStack() as handlers:

        def load(url, **settings):
            handler = OpenAITTSHandler(OpenAITTSArguments(base_url=url, **settings))
            handlers.enter_context(closing(handler)).load()
            return handler

        yield load


@pytest.fixture
def mock():
    with mock_server(speaks) as server:
        yield server


@pytest.fixture(scope="module")
def piper(tts):
    with serving(fake_handlers(tts=Lent(tts))) as address:
        yield f"http://{address}/v1"


@pytest.fixture
def fake():
    tts = FakeTTS()
    with serving(fake_handlers(tts=tts)) as address:
        tts.url = f"http://{address}/v1"
        yield tts


class TestOverOurSocket(TTSContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def handler(piper):
        with closing(OpenAITTSHandler(OpenAITTSArguments(base_url=piper))) as handler:
            handler.load()
            yield handler

    def test_it_is_the_sound_and_the_progress_of_the_voice_itself(self, handler, tts):
        here, there = Recording(tts, TEXT).ended(), Recording(handler, TEXT).ended()
        expected = resample(here.audio, tts.sample_rate, 24_000)
        assert len(expected) - len(there.audio) < 24  # the attack is measured again
        assert_same(there.audio, expected[-len(there.audio) :])
        for share in (0.3, 0.7):
            near, far = (each.chunks[int(share * len(each.chunks))].spoken for each in (here, there))
            assert abs(near - far) <= 4
        assert there.chunks[-1].spoken == len(TEXT)


class TestByPhrases(TTSContract):
    computes_here = False

    @pytest.fixture
    def handler(self, remote, mock):
        return remote(mock.url, languages=["en"])


def test_phrases_join_exactly_and_share_warm_connections(remote, mock):
    handler = remote(mock.url + "/", voice="af_bella+af_sky", model="kokoro")
    for _ in range(3):
        recording = Recording(handler, TEXT, speed=1.5, instructions="Calm.", language="en").ended()
    phrases = ["The train leaves at noon.", "Please bring your ticket."]
    expected = [resample(tone(phrase, 44_100), 44_100, 24_000) for phrase in phrases]
    assert_same(recording.audio, np.concatenate(expected))
    assert recording.chunks[-1].spoken == len(TEXT)
    common = {"model": "kokoro", "voice": "af_bella+af_sky", "speed": 1.5, "instructions": "Calm."}
    common |= {"response_format": "wav", "stream_format": "audio"}
    assert mock.requests[-2:] == [common | {"input": phrase} for phrase in phrases]
    assert len(mock.ports) <= 2


def test_the_next_phrase_is_asked_for_while_this_one_arrives(remote, mock):
    handler, both = remote(mock.url), threading.Barrier(2)

    def overlapping(fields):
        *pieces, last = speaks(fields)
        yield from pieces[:3]
        both.wait(PATIENCE_S)
        yield from [*pieces[3:], last]

    expected = Recording(handler, TEXT).ended().audio
    mock.answer = overlapping
    assert_same(Recording(handler, TEXT).ended().audio, expected)


def test_a_discarded_guess_costs_one_phrase(remote, mock):
    handler = remote(mock.url)
    guess = Recording(handler, TEXT * 3, held=True).begun()
    Recording(handler, "Next.").ended()
    guess.utterance.cancel()
    guess.ended()
    assert [each["input"] for each in mock.requests] == ["Hello.", "The train leaves at noon.", "Next."]


def test_a_cancel_hangs_up_on_the_server(remote, mock):
    handler, left = remote(mock.url), threading.Event()

    def endless(fields):
        try:
            yield from speaks(fields)
            while not mock.over.wait(0.01):
                yield bytes(100)
        finally:
            left.set()

    mock.answer = endless
    Recording(handler, "On and on.").begun().utterance.cancel()
    assert left.wait(PATIENCE_S)


def test_a_phrase_that_never_ends_is_cut_and_the_next_is_said(remote, mock):
    handler, babble = remote(mock.url), repeat(to_pcm16(tone("a" * 20, 44_100)))
    mock.answer = lambda fields: chain(speaks(fields), babble if fields["input"] == "One." else ())
    recording = Recording(handler, "One. Two.").ended()
    assert 14 < len(recording.audio) / 24_000 < 16
    assert recording.chunks[-1].spoken == len("One. Two.")


@pytest.mark.parametrize("listed", [["b", "c"], [{"id": "b", "name": "B"}, {"id": "c", "name": "C"}]])
def test_the_servers_voices_are_known_before_it_is_loaded(mock, listed):
    mock.pages["/v1/audio/voices"] = {"voices": listed}
    for settings, voices in [({}, ["b", "c"]), ({"voice": "c", "voices": ["d"]}, ["c", "d", "b"])]:
        assert OpenAITTSHandler(OpenAITTSArguments(base_url=mock.url, **settings)).voices == voices


def test_a_server_that_refuses_to_be_asked_for_a_stream_is_asked_without(remote, mock):
    mock.answer = lambda fields: (422, {"detail": "extra"}) if "stream_format" in fields else speaks(fields)
    assert Recording(remote(mock.url), TEXT).ended().chunks
    assert sum("stream_format" in each for each in mock.requests) == 1


def test_a_wrong_voice_or_address_fails_at_the_start(remote, mock):
    mock.answer = lambda fields: (400, {"detail": "no zed"}) if fields["voice"] == "zed" else speaks(fields)
    with pytest.raises(S2SError, match=r"answered 400: .*no zed"):
        remote(mock.url, voices=["zed"])
    with socket.socket() as unused, pytest.raises(S2SError, match=r"cannot be reached.*tts\.base_url"):
        unused.bind(("127.0.0.1", 0))
        remote(f"http://127.0.0.1:{unused.getsockname()[1]}/v1")


def broken_off(fields):
    yield from speaks(fields)[:3]
    raise ConnectionError


@pytest.mark.parametrize(
    ("answer", "kind", "message"),
    [
        (lambda _: (500, {"detail": f"\x1b[2J bad {KEY}"}), S2SError, r"answered 500: .*bad \[key\]"),
        (lambda _: (401, {"detail": KEY[:12]}), S2SError, r"wants a valid key in TTS_API_KEY\.$"),
        (lambda _: (429, {}), Busy, "answered 429"),
        (lambda _: [b"ID3 and the rest of an MP3"], S2SError, "not WAV"),
        (lambda _: [], S2SError, "sent no audio"),
        (broken_off, S2SError, "broken reply"),
    ],
)
def test_a_failure_ends_one_utterance_with_one_line(remote, mock, monkeypatch, answer, kind, message):
    monkeypatch.setenv("TTS_API_KEY", KEY)
    handler = remote(mock.url)
    mock.answer = answer
    with pytest.raises(kind, match=message) as failure:
        Recording(handler, TEXT).ended()
    assert str(failure.value).isprintable()
    mock.answer = speaks
    assert Recording(handler, TEXT).ended().chunks


def test_a_silent_server_times_out_on_either_route(remote, mock, fake, monkeypatch):
    handlers = remote(mock.url, timeout=1), remote(fake.url, timeout=1)
    mock.answer = lambda _: mock.over.wait() and []
    monkeypatch.setattr("tests.fakes.FakeUtterance.finish", lambda _: None)
    for recording in [Recording(handler, TEXT) for handler in handlers]:
        with pytest.raises(S2SError, match=r"said nothing for 1 s \(tts.timeout\)"):
            recording.ended()


def test_a_key_goes_only_to_its_own_server_and_into_no_log(remote, mock, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    with mock_server(speaks) as proxy:
        for name in ("OPENAI_API_KEY", "LLM_API_KEY", "STT_API_KEY", "S2S_API_KEY"):
            monkeypatch.setenv(name, KEY)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        remote(mock.url)
        assert mock.keys == {None}
        with serving(fake_handlers(), KEY) as address:
            with pytest.raises(S2SError, match="wants a valid key in TTS_API_KEY"):
                remote(f"http://{address}/v1")
            handler = remote(f"http://{address}/v1", api_key_env="S2S_API_KEY")
            assert isinstance(handler._route, by_socket.BySocket)
        assert not proxy.keys
    assert KEY not in caplog.text


def test_no_redirect_is_followed(remote, mock):
    with mock_server(speaks) as other:
        mock.pages["/v1/audio/voices"] = 307, {"to": f"{other.url}/audio/voices"}
        mock.pages["/v1/audio/speech/ws"] = 307, {"to": other.url.replace("http", "ws")}
        mock.answer = lambda _: (307, {"to": f"{other.url}/audio/speech"})
        with pytest.raises(S2SError, match="answered 307"):
            remote(mock.url)
        assert not other.keys


def test_openai_is_sent_its_own_key_and_model(monkeypatch):
    requests = []

    async def answer(_, request):
        requests.append(request)
        return httpx2.Response(200, content=wav(tone("Hello.", 24_000), 24_000))

    monkeypatch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", answer)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with closing(OpenAITTSHandler(OpenAITTSArguments(base_url="https://api.openai.com/v1"))) as handler:
        handler.load()
    (request,) = (each for each in requests if each.method == "POST")
    assert (request.url.path, request.headers["Authorization"]) == ("/v1/audio/speech", f"Bearer {KEY}")
    assert json.loads(request.content).items() >= {"model": "gpt-4o-mini-tts", "voice": "alloy"}.items()


def test_our_server_is_given_each_word_as_it_comes_and_as_it_is(remote, fake):
    recording = Recording(remote(fake.url), "_One ", finish=False, voice="other", language="de", held=True)
    assert recording.begun().chunks[0].spoken <= 4
    utterance = fake.utterances[-1]
    assert utterance.text == "_One "
    assert utterance.request == SpeechRequest("other", "de", held=True, background=True)


def test_a_pause_in_the_text_outlasts_both_sides_patience(remote, fake, monkeypatch):
    monkeypatch.setattr(by_socket, "REFRESH_S", 0.1)
    monkeypatch.setattr(speech_socket, "PATIENCE_SECONDS", 1)
    recording, writes = (
        Recording(remote(fake.url, timeout=1), "One ", finish=False).begun(),
        queue.SimpleQueue(),
    )
    monkeypatch.setattr(fake.utterances[-1], "write", writes.put)
    assert [writes.get(timeout=PATIENCE_S) for _ in range(12)] == [""] * 12
    recording.utterance.finish()
    recording.ended()


def test_a_server_that_restarts_costs_only_the_reply_under_way(remote):
    with serving(fake_handlers()) as address:
        handler = remote(f"http://{address}/v1")
        recording = Recording(handler, "One two", finish=False).begun()
    with pytest.raises(S2SError, match="The TTS server"):
        recording.ended()
    with pytest.raises(S2SError, match="cannot be reached"):
        Recording(handler, TEXT).ended()
    with serving(fake_handlers(), port=int(address.rpartition(":")[2])):
        assert Recording(handler, TEXT).ended().chunks


def test_closing_ends_what_is_under_way(remote, fake):
    handler = remote(fake.url)
    recording = Recording(handler, "One two", finish=False).begun()
    handler.close()
    recording.utterance.write("three")
    with pytest.raises(S2SError, match="hung up"):
        recording.ended()


def test_wav_is_read_whatever_its_shape_and_however_it_is_cut():
    samples = tone("ab", 24_000)
    with wave.open(stereo := io.BytesIO(), "wb") as writer:
        writer.setparams((2, 2, 24_000, 0, "NONE", ""))
        writer.writeframes(to_pcm16(samples.repeat(2)))
    floats = wav(samples[:0], 24_000).replace(b"\1\0\1\0", b"\3\0\1\0").replace(b"\2\0\x10\0", b"\4\0\x20\0")
    for data in (
        stereo.getvalue() + b"LIST\4\0\0\0tags",
        wav(samples, 24_000, 0),
        floats + samples.tobytes(),
    ):
        stream = WavStream(24_000)
        pieces = [stream.push(data[start : start + 5]) for start in range(0, len(data), 5)]
        assert_same(np.concatenate([*pieces, stream.flush()]), samples)


@pytest.mark.parametrize(("rate", "size", "cause"), [(1, 0, "1 Hz"), (24_000, 2, "long after the end")])
def test_a_wav_that_would_fill_the_memory_is_refused(rate, size, cause):
    stream = WavStream(24_000)
    with pytest.raises(ValueError, match=cause):
        for data in (wav(np.zeros(8, np.float32), rate, size), bytes(100_000)):
            stream.push(data)
