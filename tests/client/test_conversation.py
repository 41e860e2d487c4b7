"""Each feature is the same on local models, on our server, and on a server without our extensions."""

import threading

import pytest

from s2s import Options, S2SError
from s2s.client.conversation import MAX_TOOL_ROUNDS
from s2s.contracts import ToolCall
from s2s.dialogue.events import ReplyAudio, ReplyEnded, ReplyPaused, ToolCalled, Truncated
from tests.client.talking import PLACES, Microphone, calling, talking
from tests.fakes import FakeLLM, fake_handlers, silence, speech
from tests.test_pipeline import fake_pipeline

everywhere = pytest.mark.parametrize("place", PLACES)
here_and_there = pytest.mark.parametrize("place", ["local", "other server"])


def contents(llm):
    return [message.content for message in llm.requests[-1][1:]]


def counting():
    return FakeLLM(lambda messages: "Fine." if len(messages) > 2 else "one two three " + "more " * 150)


@everywhere
def test_the_input_waits_for_parallel_tools_and_their_answer(place):
    together = threading.Barrier(2)

    def weather(city: str):
        together.wait(20)
        return f"Sun in {city}."

    llm = FakeLLM(calling(("weather", '{"city": "Rome"}'), ("weather", '{"city": "Oslo"}')))
    with talking(place, llm, tools=[weather]) as (_, microphone, events):
        microphone.say(speech("The weather, please."))
    assert events.all(ReplyEnded)[-1].text == "Sun in Oslo. Sun in Rome."
    assert len(events.all(ToolCalled)) == 2 and len(microphone.replies)


@here_and_there
def test_the_conversation_goes_on_beside_a_slow_tool(place):
    may_end = threading.Event()

    def slow():
        return may_end.wait(60) and "At last."

    with talking(place, FakeLLM(calling(("slow", "{}"))), tools=[slow]) as (conversation, _, events):
        conversation.send_text("Slowly, please.")
        events.next(ReplyEnded)
        conversation.send_text("How are you?")
        assert events.next(ReplyEnded).text == "Fine."
        may_end.set()
    assert sum("At last." in reply.text for reply in events.all(ReplyEnded)) == 1


@everywhere
def test_an_interruption_keeps_only_what_was_played(place):
    with talking(place, llm := counting()) as (conversation, microphone, events):
        conversation.send_text("Count.")
        events.next(ReplyAudio)
        microphone.say(silence(0.3), speech("Tell me something else."))
    assert [reply.status for reply in events.all(ReplyEnded)] == ["interrupted", "completed"]
    assert bool(events.all(ReplyPaused)) == (place != "other server")
    assert contents(llm)[-1].endswith("Tell me something else.")
    assert len(microphone.replies) < 5 * microphone.rate


@here_and_there
def test_push_to_talk_hears_only_between_the_presses_and_silences_the_reply(place):
    manual = Options(turn_detection="manual")
    with talking(place, llm := counting(), options=manual) as (conversation, microphone, events):
        for words in ("Count.", "Enough."):
            microphone.say(speech("Private.", 0.2))
            conversation.begin_turn()
            microphone.say(speech(words, 0.3))
            conversation.end_turn()
            events.next(ReplyEnded)
    asked, heard, enough = contents(llm)
    assert (asked, enough) == ("Count.", "Enough.") and heard.startswith("one") and len(heard.split()) < 100
    assert len(events.all(Truncated)) == 1 and len(microphone.replies) < 5 * microphone.rate


def test_nothing_is_heard_while_muted():
    with talking("local", llm := FakeLLM()) as (conversation, microphone, _):
        conversation.muted = True
        microphone.say(speech("Private.", 0.3), silence(0.05))
        conversation.muted = False
        microphone.say(speech("Public.", 0.3))
    assert contents(llm) == ["Public."]


def test_a_model_that_keeps_calling_is_made_to_answer():
    def again(): ...

    llm = FakeLLM(
        lambda _: "I give up." if llm.prompts[-1].tool_choice == "none" else [ToolCall("again", "{}")]
    )
    with talking("local", llm, tools=[again]) as (conversation, _, events):
        conversation.send_text("Go.")
    assert len(events.all(ToolCalled)) == MAX_TOOL_ROUNDS and events.all(ReplyEnded)[-1].text == "I give up."


def test_tools_for_a_model_without_them_fail_at_the_start():
    def clock(): ...

    handlers = fake_handlers()
    handlers.llm.calls_tools = False
    with pytest.raises(S2SError, match=r"cannot call tools. Set llm\.model"):
        fake_pipeline(Microphone(), handlers, tools=[clock]).load()
    assert handlers.tts.closed


def test_bytes_that_were_not_text_never_reach_the_model():
    def files():
        return "caf\udce9.txt"

    with talking("local", llm := FakeLLM(calling(("files", "{}"))), tools=[files]) as (conversation, *_):
        conversation.send_text("Zo\udceb's files, please.")
    assert contents(llm)[::2] == ["Zo?'s files, please.", "caf?.txt"]
    with pytest.raises(S2SError, match="runs once"):
        conversation.run()
