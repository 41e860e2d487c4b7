import pytest

from s2s.contracts import Message, S2SError, ToolCall
from s2s.dialogue.commands import AddMessage, CancelReply, CreateReply, Delete
from s2s.dialogue.events import (
    Refused,
    ReplyAudio,
    ReplyEnded,
    ReplyItemAdded,
    ReplyStarted,
    ToolCalled,
    TurnCommitted,
)
from s2s.dialogue.prompt import NO_RESULT_YET
from s2s.dialogue.reply import LOW_BUFFER
from s2s.dialogue.settings import Options
from tests.dialogue.simulation import ASK, COUNT, FRAME, Simulation, assert_paired
from tests.fakes import speech

WEATHER, TIME = ToolCall("weather", "{}"), ToolCall("time", "{}")


def result(called, text):
    return AddMessage(Message("tool", text, call_id=called.call.id))


def ordering(preamble=()):
    return Simulation(lambda messages: [*preamble, ToolCall("order", messages[-1].content)])


def calling(*answer, **settings):
    call = Simulation(list(answer), **settings).send(*ASK).until(ToolCalled)
    call.llm.answer = "Here it is."
    return call


def test_a_call_is_released_after_its_own_longer_silence():
    call = ordering().say("A pizza.")
    ended = call.now
    assert call.pause(2).times(ToolCalled)[0] - ended == pytest.approx(0.8, abs=2 * FRAME)
    assert not call.all(ReplyItemAdded)
    assert call.statuses == ["completed"]


@pytest.mark.parametrize("preamble", [(), ("Of course, one moment please. ",)])
@pytest.mark.parametrize("token_delay", [0.01, 0.3])
@pytest.mark.parametrize("pause", [0.2, 0.5, 0.7])
def test_a_change_of_mind_orders_one_thing(preamble, token_delay, pause):
    call = ordering(preamble)
    call.token_delay = token_delay
    call.say("A pizza.").pause(pause).say("No, a salad.").pause(5)
    assert [called.call.arguments for called in call.all(ToolCalled)] == ["A pizza. No, a salad."]


def test_nothing_shows_before_a_turn_with_a_known_call_is_over():
    call = ordering().say("A pizza.").pause(0.7)
    assert not call.all(TurnCommitted) and not call.all(ReplyStarted)


def test_a_call_and_the_end_of_its_reply_do_not_wait_behind_the_audio():
    call = calling(COUNT, WEATHER).pause(0.5)
    assert call.times(ToolCalled)[0] < 0.2
    assert call.statuses == ["completed"]


def test_the_answer_to_a_result_follows_what_is_still_being_said():
    call = calling(COUNT, WEATHER)
    call.send(result(call.all(ToolCalled)[0], "Sunny."), CreateReply()).pause(8)
    assert call.times(ReplyStarted)[1] - call.times(ReplyAudio)[0] == pytest.approx(4.5 - LOW_BUFFER, abs=0.1)
    assert call.prompt == ["Count.", COUNT, "Sunny."]
    assert not call.all(Refused)


def test_a_question_during_a_call_is_answered_and_the_late_result_is_used_once():
    call = calling(WEATHER).pause(1).say("What is two and two?").pause(3)
    assert call.prompt == ["Count.", "", NO_RESULT_YET, "What is two and two?"]
    call.send(result(call.all(ToolCalled)[0], "Sunny."), CreateReply()).pause(5)
    assert call.prompt == ["Count. What is two and two?", "Here it is.", "Sunny."]
    assert call.statuses == ["completed"] * 3
    for request in call.llm.requests:
        assert_paired(request)


def test_a_result_does_not_talk_over_the_user():
    call = calling(WEATHER).pause(1).say("And also")
    asked = CreateReply(tag="mine")
    call.send(result(call.all(ToolCalled)[0], "Sunny."), asked).say("the time.").pause(5)
    assert [started.request for started in call.all(ReplyStarted)[1:]] == [asked]
    assert call.prompt[-2:] == ["Sunny.", "And also the time."]


@pytest.mark.parametrize(("gap", "replies"), [(0.01, 2), (0.5, 3)])
def test_two_results_that_race_are_both_answered(gap, replies):
    call = calling(WEATHER, TIME).pause(0.1)
    weather, time = call.all(ToolCalled)
    call.send(result(weather, "Sunny."), CreateReply()).wait(gap)
    call.send(result(time, "Noon."), CreateReply()).pause(5)
    assert call.statuses == ["completed"] * replies
    assert "Sunny." in call.prompt and call.prompt[-1] == "Noon."
    assert_paired(call.llm.requests[-1])


def test_a_request_that_waits_can_be_cancelled():
    call = calling(COUNT, WEATHER)
    call.send(result(call.all(ToolCalled)[0], "Sunny."), CreateReply(tag="waits"), CancelReply()).pause(8)
    assert len(call.all(ReplyStarted)) == 1
    assert call.all(Refused)[0].command.tag == "waits"


def test_a_result_outlives_its_call_in_the_prompt():
    call = calling(WEATHER, room=150)
    (called,) = call.all(ToolCalled)
    for _ in range(20):
        call.send(*ASK).pause(2)
    call.send(result(called, "Sunny."), Delete(called.item_id), CreateReply()).pause(2)
    assert call.prompt[-1] == "Sunny."
    for request in call.llm.requests:
        assert_paired(request)


def test_a_result_for_no_call_is_refused():
    call = Simulation().send(AddMessage(Message("tool", "Sunny.", call_id="none")))
    assert [refused.reason for refused in call.all(Refused)] == ["unknown_call"]


def test_the_calls_of_a_reply_that_failed_are_not_made():
    call = Simulation([WEATHER, S2SError("Down.")]).send(*ASK).pause(2)
    assert call.all(ReplyEnded)[0].error == "Down."
    assert not call.all(ToolCalled)


def test_manual_turns_wait_for_no_silence():
    call = Simulation([WEATHER], options=Options(turn_detection="manual")).say("Weather?")
    assert call.send(*ASK).wait(0.2).all(ToolCalled)


@pytest.mark.parametrize("words", ["No, a salad.", "No, wait, a salad."])
def test_a_change_of_mind_is_heard_under_the_echo(words):
    call = ordering(["Of course, one moment please. "])
    call.token_delay = 0.3
    call.say("A pizza.").pause(0.55).feed(speech(words, 1.2), echo=True).pause(5)
    assert [called.call.arguments.endswith(words) for called in call.all(ToolCalled)] == [True]


def test_a_refused_cancel_leaves_the_request_that_waits():
    call = calling(WEATHER).pause(1).say("And also")
    call.send(
        result(call.all(ToolCalled)[0], "Sunny."), CreateReply(tag="waits"), CancelReply("other")
    ).pause(5)
    assert call.all(ReplyStarted)[1].request.tag == "waits"


def test_a_typed_question_waits_for_the_words_before_a_call():
    call = calling(COUNT, WEATHER).pause(0.5).send(*ASK).pause(2)
    assert len(call.all(ReplyStarted)) == 1
    assert call.pause(4).statuses == ["completed", "completed"]


def test_many_rounds_of_tools_do_not_overfill_the_prompt():
    call = Simulation([WEATHER], room=300).send(*ASK)
    for round in range(10):
        call.until(ToolCalled).send(result(call.all(ToolCalled)[-1], f"{round}" * 90), CreateReply())
        assert (call.prompt[0], call.prompt[-1]) == ("Count.", f"{round}" * 90)
        assert_paired(call.llm.requests[-1])
    assert max(map(call.llm.fullness, call.llm.prompts)) <= 1
