"""What a client can ask for beyond a plain spoken exchange."""

import pytest

from s2s.contracts import Message, Usage
from s2s.dialogue.commands import FIRST, AddMessage, CancelReply, CommitAudio, CreateReply, Delete, Retrieve
from s2s.dialogue.events import (
    Caption,
    MessageAdded,
    Refused,
    ReplyAudio,
    ReplyEnded,
    ReplyItemAdded,
    ReplyStarted,
    Retrieved,
    TimedOut,
    Transcribed,
)
from s2s.dialogue.prompt import LONG_SILENCE
from s2s.dialogue.settings import ConversationArguments, Options
from s2s.dialogue.speaking import MAX_ASIDES
from s2s.dialogue.work import Answer, Prepare
from tests.dialogue.simulation import ASK, COUNT, FRAME, Simulation, counting
from tests.fakes import speech


def add(text, after=None):
    return AddMessage(Message("user", text), text, after)


def test_items_go_where_they_are_put_and_can_be_deleted():
    call = Simulation().send(
        add("b"), add("d"), add("a", FIRST), add("c", "b"), add("x", "none"), Delete("d")
    )
    assert [added.previous_id for added in call.all(MessageAdded)] == [None, "b", None, "b"]
    assert [refused.reason for refused in call.all(Refused)] == ["unknown_item"]
    assert call.send(CreateReply()).prompt == ["a b c"]


def test_a_reply_stands_after_what_it_answers():
    call = Simulation().send(add("a"), CreateReply(), add("b")).wait(3)
    assert call.all(ReplyItemAdded)[0].previous_id == "a"
    assert call.send(CreateReply()).prompt == ["a", "Here is my answer.", "b"]


def test_an_item_that_the_llm_has_forgotten_can_still_be_named():
    call = Simulation(room=100).send(add("first"))
    for _ in range(10):
        call.send(*ASK).wait(2)
    assert "first" not in call.prompt[0]
    assert call.send(Retrieve("first")).all(Retrieved)[0].message.content == "first"


def test_looking_at_an_item_keeps_the_guess():
    call = Simulation().send(add("a")).say("Hello.").until(Answer).send(Retrieve("a")).pause(2)
    assert len(call.all(Answer)) == 1


def test_a_recorded_item_is_transcribed_before_it_is_answered():
    recording = AddMessage(Message("user", "Listen:"), audio=speech("Good morning."))
    call = Simulation().send(recording, CreateReply()).wait(3)
    assert call.all(Transcribed)[0].text == "Good morning."
    assert call.prompt == ["Listen: Good morning."]


def test_a_text_reply_needs_no_voice_and_counts_its_tokens():
    call = Simulation(options=Options(speak=False)).say("Hello there.").pause(0.5)
    assert [(reply.text, reply.usage) for reply in call.all(ReplyEnded)] == [
        ("Here is my answer.", Usage(4, 4))
    ]
    assert call.all(Answer)[0].speech is None and not call.all(ReplyAudio)


def test_an_aside_runs_beside_the_reply_and_leaves_no_trace():
    call, _ = counting()
    call.llm.answer = "Counting."
    call.send(CreateReply(Options("Classify.", speak=False), aside=True)).pause(6)
    assert [reply.text for reply in call.all(ReplyEnded)] == ["Counting.", COUNT]
    assert call.send(*ASK).prompt == ["Count.", COUNT, "Count."]


def test_asides_are_bounded_and_cancelled_by_id():
    call = Simulation([None]).send(*[CreateReply(aside=True)] * (MAX_ASIDES + 1))
    call.send(CancelReply(call.all(ReplyStarted)[0].reply_id))
    assert [refused.reason for refused in call.all(Refused)] == ["too_many_replies"]
    assert call.statuses == ["cancelled"]


@pytest.mark.parametrize(("context", "prompt"), [([], []), (["b", Message("user", "c")], ["b c"])])
def test_a_reply_may_have_a_context_of_its_own(context, prompt):
    assert Simulation().send(add("a"), add("b"), CreateReply(context=context)).prompt == prompt


def test_a_long_silence_after_the_reply_is_a_turn():
    call, began = counting("one two", options=Options(idle_timeout=5))
    call.pause(7)
    assert call.times(TimedOut)[0] - began == pytest.approx(5.6, abs=3 * FRAME)
    assert call.prompt == ["Count.", "one two", LONG_SILENCE]


def test_captions_grow_while_the_user_speaks():
    call = Simulation(remote=True, options=Options(captions=True)).say("One", 1.2).say("two.", 1.2)
    assert [caption.text for caption in call.all(Caption)] == ["One", "One two."]


def test_a_session_that_only_listens_leaves_the_llm_alone():
    call = Simulation(options=Options(create_reply=False, listen_only=True)).say("Hello.", 2).pause(2)
    assert call.all(Transcribed)[0].text == "Hello."
    assert not call.all(Prepare) and not call.all(Answer)


@pytest.mark.parametrize(("patience", "wait"), [(1, 0.38), (2, 0.76)])
def test_patience_scales_the_wait(patience, wait):
    call = Simulation(options=Options(patience=patience)).say("Hello.")
    ended = call.now
    assert call.pause(2).times(ReplyStarted)[0] - ended == pytest.approx(wait, abs=FRAME)


@pytest.mark.parametrize(("chosen", "voices"), [(None, [None, "anna", "anna", "ben"]), ("own", ["own"] * 4)])
def test_the_voice_follows_the_language_within_the_set(chosen, voices):
    conversation = ConversationArguments(voices={"de": "anna", "en": "ben"})
    call = Simulation(conversation=conversation, options=Options(voice=chosen))
    for call.stt.language in ("fi", "de", "fi", "en"):
        call.say("Hello.").pause(3)
    assert [answer.speech.voice for answer in call.all(Answer)] == voices


def test_committed_silence_is_declined_once():
    call = Simulation().pause(1).send(CommitAudio(), CreateReply()).wait(1).send(CreateReply()).wait(3)
    assert [reply.text for reply in call.all(ReplyEnded)] == ["", "Here is my answer."]


def test_a_reading_that_failed_and_was_made_again_is_no_error():
    call = Simulation(remote=True)
    working, call.stt.transcribe = call.stt.transcribe, None
    call.say("Hello,").pause(0.3)
    call.stt.transcribe = working
    assert call.say("there.").pause(1).all(Transcribed)[0].error is None
