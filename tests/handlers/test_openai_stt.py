import io
import threading
import wave
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest

from s2s import Runtime
from s2s.audio.pcm import from_pcm16
from s2s.contracts import S2SError, Transcript
from s2s.dialogue.events import ReplyEnded, Transcribed
from s2s_handlers.openai_stt import OpenAISTTArguments, OpenAISTTHandler
from s2s_handlers.openai_tts import OpenAITTSArguments, OpenAITTSHandler
from tests.fakes import Lent, Listener, fake_handlers, silence
from tests.handlers.mock_server import mock_server, speaks

LONG = "Could you tell me when the next train to the coast leaves?"


@pytest.fixture
def mock():
    with mock_server(lambda _: {"text": " Hello.\n"}) as server:
        yield server


@pytest.fixture
def remote(mock):
    """`remote(**settings)`: a loaded handler, whose warm-up the mock has forgotten."""
    with ExitStack() as handlers:

        def load(**settings):
            handler = OpenAISTTHandler(OpenAISTTArguments(base_url=mock.url, **settings))
            handlers.enter_context(closing(handler)).load()
            mock.requests.clear()
            return handler

        yield load


def test_the_server_gets_the_very_samples_on_one_connection(remote, mock, speech):
    handler, audio = remote(model="small"), speech(LONG)
    assert handler.transcribe(audio) == Transcript("Hello.", "en")
    assert handler.transcribe(audio, language="de-AT").language == "de"
    with wave.open(io.BytesIO(mock.requests[1].pop("file"))) as file:
        assert file.getparams()[:3] == (1, 2, 16_000)
        np.testing.assert_allclose(from_pcm16(file.readframes(-1)), audio, atol=1e-4)
    assert mock.requests[1] == {"model": "small", "language": "de", "response_format": "json"}
    assert len(mock.ports) == 1


def test_silence_and_noise_are_not_sent(remote, mock):
    handler, noise = remote(), np.random.default_rng(0).normal(0, 0.005, 32_000).astype(np.float32)
    assert [handler.transcribe(audio).text for audio in (noise, 0 * noise, noise[:0])] == [""] * 3
    assert not mock.requests


@pytest.mark.parametrize(
    "told", [{"language": "german"}, {"language": "de"}, {"languages": [{"code": "de"}]}]
)
def test_a_detected_language_is_a_code_however_it_is_told(remote, mock, speech, told):
    mock.answer = lambda _: {"text": "Hallo."} | told
    assert remote(language="auto").transcribe(speech(LONG), usual="en").language == "de"
    assert mock.requests[0].keys() == {"file", "response_format"}
    assert mock.requests[0]["response_format"] == "verbose_json"


def test_a_short_turn_or_a_language_outside_the_set_keeps_the_usual_one(remote, mock, speech):
    mock.answer = lambda fields: {"text": fields.get("language", "nl"), "language": "dutch"}
    handler = remote(language="auto", languages=["en", "de"])
    for text in ("Okay.", LONG):
        assert handler.transcribe(speech(text), usual="de") == Transcript("de", "de")
    assert [each.get("language") for each in mock.requests] == ["de", None, "de"]


def test_a_server_that_refuses_the_verbose_format_is_asked_without(remote, mock, speech):
    mock.answer = lambda fields: {"text": "Hi."} if fields["response_format"] == "json" else (400, {})
    assert remote(language="auto").transcribe(speech(LONG), usual="fr") == Transcript("Hi.", "fr")


def test_gpt_transcribe_takes_a_list_of_languages_and_tells_its_doubt(remote, mock, speech):
    logprobs = [{"token": "Hi", "logprob": np.log(0.25)}, {"token": ".", "logprob": 0}]
    mock.answer = lambda _: {"text": "Hi.", "languages": [{"code": "en"}], "logprobs": logprobs}
    heard = remote(model="gpt-transcribe", language="auto", languages=["en", "de"]).transcribe(speech(LONG))
    assert heard.last_word == pytest.approx(0.25)
    assert mock.requests[0].items() >= {"response_format": "json"}.items()
    assert (mock.requests[0]["languages[]"], "language" in mock.requests[0]) == (["en", "de"], False)


def test_transcriptions_run_side_by_side(remote, mock, speech):
    handler, together = remote(), threading.Barrier(3)
    mock.answer = lambda _: {"text": str(together.wait(20))}
    with ThreadPoolExecutor(3) as pool:
        assert {each.text for each in pool.map(handler.transcribe, [speech(LONG)] * 3)} == {"0", "1", "2"}


@pytest.mark.parametrize(
    ("answer", "message"),
    [((500, {}), "answered 500"), ([b"<html>"], "broken reply"), ({}, "broken reply"), (None, "stt.timeout")],
)
def test_a_failure_costs_one_transcription(remote, mock, speech, answer, message):
    handler, working = remote(timeout=1 if answer is None else 20), mock.answer
    mock.answer = lambda _: mock.over.wait() and {} if answer is None else answer
    with pytest.raises(S2SError, match=message):
        handler.transcribe(speech(LONG))
    mock.answer = working
    assert handler.transcribe(speech(LONG)).text == "Hello."


def test_a_wrong_key_fails_at_the_start(remote, mock, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-server")
    monkeypatch.setenv("STT_API_KEY", "wrong")
    mock.answer = lambda _: (401, {"detail": "wrong"})
    with pytest.raises(S2SError, match=r"wants a valid key in STT_API_KEY\.$"):
        remote()
    assert mock.keys == {"Bearer wrong"}


def test_a_session_outlives_failures_of_both_servers(remote, mock, vad, speech):
    with mock_server(speaks) as voice:
        tts = OpenAITTSHandler(OpenAITTSArguments(base_url=voice.url))
        with Runtime(fake_handlers(vad=Lent(vad), stt=remote(), tts=tts)) as runtime:
            session = runtime.open(events := Listener())
            turn = np.concatenate([speech(LONG), silence(2.5)])
            working, mock.answer, voice.answer = mock.answer, lambda _: (500, {}), lambda _: (503, {})
            session.hear(turn)
            assert "answered 500" in events.next(Transcribed).error
            mock.answer = working
            session.hear(turn)
            assert events.next(Transcribed).text == "Hello."
            assert events.next(ReplyEnded).status == "failed"
            voice.answer = speaks
            session.hear(turn)
            assert events.next(ReplyEnded).status == "completed"
