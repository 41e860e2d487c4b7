import base64
import queue
import time
from functools import partial

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed

from s2s.audio.g711 import from_g711, to_g711
from s2s.dialogue.commands import Pace
from s2s.runtime.session import Session
from s2s.server import pings
from tests import fakes
from tests.fakes import FakeLLM, FakeTTS, Lent, fake_handlers
from tests.realtime.wired import encoded, outline, said
from tests.server.serving import calling, serving

speech, silence = partial(fakes.speech, rate=24_000), partial(fakes.silence, rate=24_000)

COUNT = "one two three four five six seven eight nine ten eleven twelve " * 5
RESPONSE = [
    "response.created",
    "response.output_item.added",
    "conversation.item.added",
    "response.content_part.added",
    "response.output_audio.done",
    "response.output_audio_transcript.done",
    "response.content_part.done",
    "conversation.item.done",
    "response.output_item.done",
    "response.done",
]
COMMITTED = [
    "input_audio_buffer.committed",
    "conversation.item.added",
    "conversation.item.done",
    "conversation.item.input_audio_transcription.completed",
]


def answer(messages):
    return COUNT if messages[-1].content == "Count." else f"You said {messages[-1].content}"


@pytest.fixture(scope="module")
def llm():
    return FakeLLM(answer)


@pytest.fixture(scope="module")
def address(llm):
    with serving(fake_handlers(llm=llm, tts=FakeTTS(word_seconds=0.1))) as address:
        yield address


@pytest.fixture
def caller(address):
    with calling(address) as caller:
        assert caller.until("session.created") is caller.events[0]
        caller.listen_with(transcription={"model": "whisper-1"})
        caller.events.clear()
        yield caller


def start_counting(caller):
    caller.type("Count.")
    caller.send("response.create")
    return caller.until("response.output_audio.delta")


def test_a_spoken_turn(caller):
    caller.speak(silence(1), speech("Hello there."), silence(2))
    done = caller.until("response.done")
    detected = ["input_audio_buffer.speech_started", "input_audio_buffer.speech_stopped"]
    assert outline(caller.events) == detected + COMMITTED + RESPONSE
    started, stopped, committed, added, _, delta, transcribed = caller.events[:7]
    assert {event["item_id"] for event in (started, stopped, committed, transcribed)} == {added["item"]["id"]}
    assert started["audio_start_ms"] <= 1000 < 1600 <= stopped["audio_end_ms"]
    assert delta["delta"] == transcribed["transcript"] == "Hello there."
    assert caller.all("conversation.item.added")[1]["previous_item_id"] == added["item"]["id"]
    deltas = "".join(event["delta"] for event in caller.all("response.output_audio_transcript.delta"))
    assert (done["response"]["status"], said(done), deltas) == ("completed", *["You said Hello there."] * 2)
    assert len(caller.audio()) == 4 * 2400


def test_a_typed_turn_keeps_the_clients_id_and_metadata(caller, llm):
    caller.type("Good day.", id="mine")
    caller.send("response.create", response={"metadata": {"turn": "1"}, "instructions": "Whisper."})
    done = caller.until("response.done")
    assert outline(caller.events) == ["conversation.item.added", "conversation.item.done", *RESPONSE]
    assert caller.events[0]["item"]["id"] == "mine"
    assert caller.events[2]["response"]["metadata"] == done["response"]["metadata"] == {"turn": "1"}
    assert [message.content for message in llm.requests[-1]] == ["Whisper.", "Good day."]


def test_items_may_be_chained_without_waiting(caller):
    for previous, item_id in [("root", "a"), ("a", "b"), ("b", "c")]:
        item = {
            "id": item_id,
            "type": "message",
            "role": "user",
            "content": [{"type": "input_text", "text": "x"}],
        }
        caller.send("conversation.item.create", item=item, previous_item_id=previous)
    assert [caller.until("conversation.item.done")["previous_item_id"] for _ in "abc"] == [None, "a", "b"]


def test_a_manual_turn_waits_for_its_commit_and_its_request(caller):
    caller.listen_with(turn_detection=None)
    caller.speak(speech("Forget this."))
    caller.send("input_audio_buffer.clear")
    caller.speak(speech("Hello there."), silence(2))
    caller.send("input_audio_buffer.commit")
    caller.send("response.create")
    assert said(caller.until("response.done")) == "You said Hello there."
    kinds = outline(caller.events)
    assert kinds[:5] == ["session.updated", "input_audio_buffer.cleared", *COMMITTED[:3]]
    assert [kind for kind in kinds[5:] if kind != COMMITTED[3]] == RESPONSE


def test_an_explicit_silence_is_waited_for(caller):
    caller.listen_with(turn_detection={"type": "server_vad", "silence_duration_ms": 2000})
    caller.speak(speech("Hello there.", 1.0), silence(3))
    assert caller.until("input_audio_buffer.speech_stopped")["audio_end_ms"] == pytest.approx(3000, abs=100)


def test_a_cancel_closes_the_response_and_nothing_follows(caller):
    start_counting(caller)
    caller.send("response.cancel")
    response = caller.until("response.done")["response"]
    assert response["status_details"] == {"type": "cancelled", "reason": "client_cancelled"}
    assert response["output"][0]["status"] == "incomplete"
    assert outline(caller.events)[2:] == RESPONSE
    caller.send("input_audio_buffer.clear")
    caller.until("input_audio_buffer.cleared")
    assert caller.events[-2]["type"] == "response.done"


def test_speech_interrupts_and_a_truncate_decides_the_history(caller, llm):
    first = start_counting(caller)
    while len(caller.audio()) < 0.6 * 24_000:
        caller.until("response.output_audio.delta")
    caller.speak(speech("Stop now."), silence(0.2))
    assert caller.until("response.done")["response"]["status_details"]["reason"] == "turn_detected"
    assert outline(caller.events)[-7] == "input_audio_buffer.speech_started"
    caller.send("conversation.item.truncate", item_id=first["item_id"], content_index=0, audio_end_ms=300)
    assert caller.until("conversation.item.truncated")["audio_end_ms"] == 300
    caller.speak(silence(2))
    assert said(caller.until("response.done")) == "You said Stop now."
    assert llm.requests[-1][-2].content.split() == ["one", "two", "three"]


def test_harmless_races_leave_the_call_going(caller):
    caller.type("Hi.")
    caller.send("response.create")
    item_id = caller.until("response.done")["response"]["output"][0]["id"]
    caller.send("conversation.item.truncate", item_id=item_id, content_index=0, audio_end_ms=385)
    assert caller.until("conversation.item.truncated")["audio_end_ms"] == 300
    caller.send("response.cancel", event_id="mine")
    error = caller.until("error")["error"]
    assert (error["code"], error["event_id"]) == ("response_cancel_not_active", "mine")
    caller.send("response.create")
    assert caller.until("response.done")["response"]["status"] == "completed"


def test_answers_keep_the_order_of_the_clients_events(caller):
    caller.speak(silence(20))
    caller.type("Hi.")
    caller.send("nonsense")
    caller.send("input_audio_buffer.clear")
    caller.send("session.update", session={})
    caller.until("error"), caller.until("session.updated")
    assert outline(caller.events) == [
        *COMMITTED[1:3],
        "error",
        "input_audio_buffer.cleared",
        "session.updated",
    ]


def telephone(caller, kind):
    form = {"format": {"type": kind}}
    caller.send("session.update", session={"audio": {"input": form | {"transcription": {}}, "output": form}})
    caller.until("session.updated")


def received(caller):
    return b"".join(base64.b64decode(event["delta"]) for event in caller.all("response.output_audio.delta"))


def test_times_follow_the_agreed_format(caller, llm):
    telephone(caller, "audio/pcmu")
    first = start_counting(caller)
    while len(received(caller)) < 1.1 * 8000:
        caller.until("response.output_audio.delta")
    caller.send("conversation.item.truncate", item_id=first["item_id"], content_index=0, audio_end_ms=1000)
    assert caller.until("conversation.item.truncated")["audio_end_ms"] == 1000
    assert said(caller.until("response.done")).split()[9:] in (["ten"], ["ten", "eleven"])


@pytest.mark.parametrize(("kind", "law"), [("audio/pcmu", "pcm_mulaw"), ("audio/pcma", "pcm_alaw")])
def test_a_short_word_is_heard_and_answered_over_the_telephone(vad, stt, tts, speech, words, kind, law):
    yes = speech("Yes.", 8000)
    handlers = fake_handlers(vad=Lent(vad), stt=Lent(stt), tts=Lent(tts), llm=FakeLLM("Very well."))
    with serving(handlers) as address, calling(address) as caller:
        telephone(caller, kind)
        caller.send("input_audio_buffer.append", audio=encoded(to_g711(law, np.pad(yes, (8000, 24_000)))))
        caller.until("response.done")
    assert caller.all(COMMITTED[3])[0]["transcript"].strip(".!").lower() in (
        "yes",
        "yeah",
    )  # no band for an s
    assert words(from_g711(law, received(caller)), 8000) == "very well"


def test_the_url_chooses_the_model_the_intent_and_the_extensions(address):
    with calling(address, "?model=gpt-realtime&extensions=voices") as caller:
        assert caller.until("session.created")["session"]["model"] == "gpt-realtime"
        assert caller.until("s2s.voices")["voices"] == ["plain", "other"]
    with calling(address, "?intent=transcription") as caller:
        assert caller.until("session.created")["session"]["type"] == "transcription"
        caller.speak(speech("Hello there."), silence(2))
        assert caller.until(COMMITTED[3])["transcript"] == "Hello there."


@pytest.mark.parametrize("param", ["extensions", "call_id"])
def test_a_url_that_cannot_be_served_is_told_why(address, param):
    with calling(address, f"?{param}=other") as caller:
        assert caller.until("error")["error"]["param"] == param
        with pytest.raises(ConnectionClosed, match="1008"):
            caller.until("session.created")


def test_only_a_delay_that_varies_earns_a_longer_lead_and_only_for_a_while():
    jitter = pings.Jitter()
    assert [jitter.extra_lead(seconds) for seconds in (0.3, 0.33, 0.3, 0.68, 9)] == pytest.approx(
        [0, 0, 0, 0.3, 1]
    )
    assert [jitter.extra_lead(0.3) for _ in range(60)][-2:] == [1, 0]


def test_a_late_pong_sends_audio_further_ahead(address, monkeypatch):
    sent = queue.SimpleQueue()
    monkeypatch.setattr(pings, "_INTERVAL", 0.01)
    monkeypatch.setattr(Session, "send", lambda _, command: sent.put(command))
    with calling(address) as caller:
        caller.until("session.created")
        with caller.socket.protocol_mutex:  # the client reads nothing meanwhile
            time.sleep(0.6)
        assert isinstance(sent.get(timeout=20), Pace)


def test_a_browsers_subprotocol_is_selected(address):
    with calling(address, subprotocols=["openai-insecure-api-key.x", "realtime"]) as caller:
        assert caller.socket.subprotocol == "realtime"


def test_a_beta_client_is_told_so(address):
    with calling(address, additional_headers={"OpenAI-Beta": "realtime=v1"}) as caller:
        assert caller.until("error")["error"]["code"] == "beta_api_shape_disabled"
        with pytest.raises(ConnectionClosed, match="4000"):
            caller.until("session.created")
