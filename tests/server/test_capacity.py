import asyncio
import json
import socket
import time
from contextlib import ExitStack, aclosing, closing
from http.client import HTTPConnection, IncompleteRead
from itertools import repeat

import pytest
from openai import InternalServerError, OpenAI
from prometheus_client.parser import text_string_to_metric_families
from websockets.asyncio.client import connect as reconnecting
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from s2s.contracts import S2SError
from s2s.server import deadline
from s2s.server.admission import usual_calls
from tests import fakes
from tests.fakes import FakeLLM, FakeTTS, fake_handlers
from tests.server.serving import calling, serving
from tests.server.test_guard import KEY, UPGRADE, ask, bearer, say, secret_of


def scrape(address, headers=None):
    text = ask(address, "GET", "/metrics", headers or {}).content.decode()
    return {
        (sample.name, *sample.labels.values()) if sample.labels else sample.name: sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def wait_for(address, sample, value):
    until = time.monotonic() + 30
    while (samples := scrape(address))[sample] != value:
        assert time.monotonic() < until, samples[sample]
        time.sleep(0.01)
    return samples


def reply_to(caller, text="Hello."):
    caller.type(text)
    caller.send("response.create")
    return caller.until("response.done")["response"]["status"]


def readiness(address):
    response = ask(address, "GET", "/ready", {})
    return response.status, json.loads(response.content)["status"]


def test_past_capacity_a_caller_is_refused_and_the_others_go_on(caplog):
    with serving(fake_handlers(), max_calls=2) as address, calling(address) as staying:
        assert readiness(address) == (200, "ready")
        with calling(address):
            for _ in range(3):
                with pytest.raises(InvalidStatus) as refused, calling(address):
                    pass
            response = refused.value.response
            assert (response.status_code, response.headers["Retry-After"]) == (503, "2")
            assert json.loads(response.body)["error"]["code"] == "server_busy"
            assert readiness(address) == (200, "full")
            assert (reply_to(staying), say(address, {}).status) == ("completed", 200)
        samples = wait_for(address, ("s2s_open", "call"), 1)
        assert (samples["s2s_refused_total", "call", "busy"], samples["s2s_capacity", "call"]) == (3, 2)
        with calling(address) as newcomer:
            assert reply_to(newcomer) == "completed"
    warnings = [record.message for record in caplog.records if record.levelname != "INFO"]
    assert warnings == ["Refusing newcomers, since server.max_calls is 2."]


def test_a_client_that_retries_gets_the_next_place():
    async def retry(address, leave):
        async def make_room():
            while not scrape(address)["s2s_refused_total", "call", "busy"]:
                await asyncio.sleep(0.01)
            leave()

        leaving = asyncio.create_task(make_room())
        lines = reconnecting(f"ws://{address}/v1/realtime", proxy=None, reconnect_delays=lambda: repeat(0.01))
        async with aclosing(aiter(lines)) as attempts:
            line = await anext(attempts)
            await leaving
            return json.loads(await line.recv())["type"]

    with serving(fake_handlers(), max_calls=1) as address, calling(address) as first:
        assert asyncio.run(retry(address, first.socket.close)) == "session.created"


def test_a_place_comes_back_however_its_call_ends():
    with serving(fake_handlers(), max_calls=1) as address:
        with calling(address, "?extensions=unknown") as refused:
            refused.until("error")
        wait_for(address, ("s2s_open", "call"), 0)
        assert ask(address, "GET", "/v1/realtime", UPGRADE).status == 101  # and it vanishes
        assert wait_for(address, ("s2s_open", "call"), 0)["s2s_admitted_total", "call"] == 2


def test_a_caller_without_the_key_takes_no_place_and_learns_of_none():
    with serving(fake_handlers(), KEY, max_calls=1) as address:
        with calling(address, additional_headers=bearer(KEY)):
            assert ask(address, "GET", "/v1/realtime", UPGRADE).status == 401
        assert scrape(address, bearer(KEY))["s2s_refused_total", "call", "busy"] == 0


def test_speech_requests_have_their_own_places_and_come_after_calls():
    with serving(fake_handlers(tts=(tts := FakeTTS())), max_speech_requests=None) as address:
        assert say(address, {}).status == 200
        wait_for(address, ("s2s_open", "speech"), 0)
        with ExitStack() as stack:
            for _ in range(8):
                stack.enter_context(connect(f"ws://{address}/v1/audio/speech/ws", proxy=None))
            assert ask(address, "GET", "/v1/audio/speech/ws", UPGRADE).status == 503
            client = stack.enter_context(OpenAI(base_url=f"http://{address}/v1", api_key="-", max_retries=0))
            with pytest.raises(InternalServerError, match="The server is full"):
                client.audio.speech.create(model="tts-1", voice="alloy", input="Hello.")
            assert ask(address, "GET", "/v1/audio/voices", {}).status == 200
            assert reply_to(stack.enter_context(calling(address))) == "completed"
    assert [utterance.request.background for utterance in tts.utterances] == [True, False]


def test_the_default_follows_the_machine_and_the_llm():
    assert 1 <= usual_calls(False, 1, False) < usual_calls(False, 2, False) < usual_calls(True, 2, False)
    assert usual_calls(True, 2, False) >= 8
    assert usual_calls(False, 2, False) < usual_calls(False, 2, True) <= usual_calls(True, 64, False) == 24
    with serving(fake_handlers(llm=FakeLLM(remote=True)), max_calls=None) as address:
        assert scrape(address)["s2s_capacity", "call"] == usual_calls(True)


@pytest.mark.parametrize(("capacity", "calls", "speech"), [(2, 1, 1), (4, 2, 1), (40, 24, 8), (64, 24, 8)])
def test_the_defaults_fit_in_the_voices_places(monkeypatch, capacity, calls, speech):
    monkeypatch.setattr("s2s.server.app.usual_calls", lambda _: 24)
    (tts := FakeTTS()).capacity = capacity
    with serving(fake_handlers(tts=tts), max_calls=None, max_speech_requests=None) as address:
        samples = scrape(address)
    assert (samples["s2s_capacity", "call"], samples["s2s_capacity", "speech"]) == (calls, speech)


def test_spoken_asides_leave_the_voice_to_the_replies():
    (tts := FakeTTS()).capacity = 4
    llm = FakeLLM(lambda messages: repeat("") if messages[0].content == "Dither." else "Fine.")
    aside = {"conversation": "none", "instructions": "Dither."}
    with serving(fake_handlers(tts=tts, llm=llm)) as address, calling(address) as greedy:
        greedy.send("response.create", response=aside)
        first = greedy.until("response.created")["response"]["id"]
        greedy.send("response.create", response=aside)
        assert "no place" in greedy.until("response.done")["response"]["status_details"]["error"]["message"]
        assert len(tts.utterances) == 1
        with calling(address) as other:
            assert reply_to(other) == "completed"
        greedy.send("response.cancel", response_id=first)
        greedy.until("response.done")
        greedy.send("response.create", response=aside | {"instructions": "Speak."})
        assert greedy.until("response.done")["response"]["status"] == "completed"


def test_a_call_that_fails_as_it_opens_is_counted(monkeypatch):
    with serving(handlers := fake_handlers()) as address:
        monkeypatch.setattr(handlers.vad, "detector", None)
        with calling(address) as caller:
            caller.until("error")
        assert scrape(address)["s2s_failed_calls_total"] == 1


def test_the_metrics_time_each_stage_and_count_each_outcome_without_a_word():
    def answer(messages):
        if "Break" in messages[-1].content:
            raise S2SError("Broken.")
        return "Confidential."

    with serving(fake_handlers(llm=FakeLLM(answer))) as address, calling(address) as caller:
        caller.speak(fakes.speech("What time is it?", rate=24_000), fakes.silence(1.5, 24_000))
        caller.until("response.done")
        assert reply_to(caller, "Break.") == "failed"
        samples = wait_for(address, ("s2s_replies_total", "failed"), 1)
    outcomes = [samples["s2s_replies_total", status] for status in ("completed", "interrupted")]
    assert (outcomes, samples["s2s_first_audio_seconds_count"]) == ([1, 0], 1)
    assert {samples["s2s_stage_seconds_count", stage] for stage in ("vad", "stt", "llm", "tts")} == {1}
    assert samples["s2s_queue_seconds_count", "stt"] == samples["s2s_open", "call"] == 1
    assert "Confidential" not in str(samples)


def test_anyone_may_probe_but_only_the_key_reads_the_metrics():
    with serving(fake_handlers(), KEY) as address:
        for host in ("10.0.0.7:8765", "pod.cluster.example", ""):
            assert {ask(address, "GET", path, {"Host": host}).status for path in ("/health", "/ready")} == {
                200
            }
        assert ask(address, "HEAD", "/ready", {}).status == 200
        tokens = [{}, bearer(secret_of(address, bearer(KEY))), bearer(KEY)]
        assert [ask(address, "GET", "/metrics", token).status for token in tokens] == [401, 403, 200]


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"GET /health HTTP/1.1\r\nHost: loc",
        b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\nGET /",
        b"POST /v1/audio/speech HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{",
        b"POST /v1/realtime/client_secrets HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{",
    ],
)
def test_a_request_that_never_ends_is_dropped_and_a_call_is_not(monkeypatch, caplog, sent):
    with serving(fake_handlers()) as address, calling(address) as caller:
        monkeypatch.setattr(deadline, "REQUEST_SECONDS", 0.2)
        with socket.create_connection(address.split(":"), timeout=30) as slow:
            slow.sendall(sent)
            while slow.recv(4096):
                pass
        monkeypatch.undo()
        wait_for(address, ("s2s_open", "speech"), 0)
        assert reply_to(caller) == "completed"
    assert "ERROR" not in caplog.text


def test_an_answer_that_is_never_read_gives_its_place_back(monkeypatch):
    with (
        serving(fake_handlers(tts=FakeTTS(word_seconds=5))) as address,
        closing(HTTPConnection(address)) as deaf,
    ):
        monkeypatch.setattr(deadline, "REQUEST_SECONDS", 0.2)
        deaf.request("POST", "/v1/audio/speech", json.dumps({"input": "Go " * 100, "response_format": "pcm"}))
        response = deaf.getresponse()
        wait_for(address, ("s2s_open", "speech"), 0)
        with pytest.raises((IncompleteRead, ConnectionError)):
            response.read()
