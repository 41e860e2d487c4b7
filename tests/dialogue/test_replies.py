import random

import pytest

from s2s.contracts import Message, S2SError, Urgency
from s2s.dialogue.commands import AddMessage, CancelReply, CommitAudio, CreateReply, Truncate
from s2s.dialogue.events import (
    Refused,
    ReplyAudio,
    ReplyEnded,
    ReplyItemAdded,
    ReplyPaused,
    ReplyStarted,
    ReplyText,
    Silenced,
    Truncated,
    TurnReport,
)
from s2s.dialogue.settings import Options
from s2s.dialogue.work import Answer, Prioritize, Write
from tests.dialogue.simulation import ASK, CHUNKS_PER_WORD, COUNT, FRAME, RATE, WORD, Simulation, counting


def test_an_interrupted_reply_is_remembered_up_to_the_word_that_was_playing():
    call, _ = counting()
    call.pause(4.5 * WORD - 0.25).say("Stop there.").pause(1)
    assert call.all(ReplyEnded)[0].status == "interrupted"
    assert call.prompt == ["Count.", "one two three four five.", "Stop there."]


def test_the_heard_words_are_kept_exactly_once_wherever_the_cut_falls():
    for steps in range(115, 190):
        call, began = counting()
        call.wait(steps / 100).send(CancelReply())
        words = int((call.now - began) / WORD) + 1
        assert call.send(*ASK).prompt == ["Count.", " ".join(COUNT.split()[:words]), "Count."]


def test_speech_stops_a_reply_that_was_generated_long_ago():
    call, began = counting("word " * 100)
    call.pause(2).say("Stop there.").until(Silenced)
    (decided,) = call.times(ReplyPaused)
    assert decided - began == pytest.approx(2.06, abs=2 * FRAME)
    assert began + call.sent - decided < 0.2


def test_the_last_moment_of_a_finished_reply_can_be_interrupted():
    call, _ = counting("one two")
    call.until(ReplyEnded).say("Stop there.").pause(0.2)
    assert len(call.all(Silenced)) == len(call.all(ReplyEnded)) == 1


@pytest.mark.parametrize(("seconds", "kept"), [(0, []), (1.0, ["one two three four"]), (99, [COUNT])])
def test_a_client_can_truncate_after_the_reply_has_ended(seconds, kept):
    call, _ = counting(options=Options(turn_detection="manual"))
    call.wait(0.5).send(Truncate(call.all(ReplyItemAdded)[0].item_id, seconds), *ASK)
    assert call.all(ReplyEnded)[0].status == "completed"
    assert call.all(Truncated)[0].seconds == pytest.approx(min(seconds, 15 * WORD))
    assert call.prompt[1:-1] == kept


def test_a_playback_report_corrects_the_clock_both_ways():
    call, _ = counting()
    item = call.wait(1.15).send(CancelReply()).all(ReplyItemAdded)[0].item_id
    call.send(Truncate(item, 0.7), Truncate(item, 1.25))
    assert [cut.text for cut in call.all(Truncated)] == ["one two three", "one two three four five."]


def test_markup_is_shown_but_not_spoken_and_reasoning_is_neither():
    call, _ = counting("<think>Hmm.</think> **one** two three four")
    call.wait(1.5 * WORD).send(CancelReply())
    assert "".join(write.text for write in call.all(Write)) == "one two three four"
    assert "".join(shown.text for shown in call.all(ReplyText)) == "**one** two three four"
    assert call.all(ReplyEnded)[0].text == "**one** two"


def test_a_cough_before_the_first_sound_does_not_lose_the_answer():
    call = Simulation()
    call.llm_delay = 2
    call.say("What time is it?").until(ReplyStarted).say("", 0.25).pause(6)
    assert [reply.text for reply in call.all(ReplyEnded)] == ["Here is my answer."]
    assert call.prompt == ["What time is it?"]


def test_a_reply_that_may_not_be_interrupted_is_finished_before_the_next():
    call, _ = counting(options=Options(interrupt_reply=False))
    call.say("And then?").pause(12)
    assert [reply.status for reply in call.all(ReplyEnded)] == ["completed", "completed"]
    assert call.prompt == ["Count.", COUNT, "And then?"]


def test_impossible_commands_are_refused_and_change_nothing():
    call = Simulation().send(CancelReply(), AddMessage(Message("assistant", "Hi."), "mine"), CreateReply())
    call.send(CreateReply(), CancelReply("other"), Truncate("other", 1), Truncate("mine", 1))
    call.send(AddMessage(Message("user", "Again."), "mine")).wait(3)
    reasons = "no_reply reply_active unknown_reply unknown_item not_speech duplicate_item"
    assert [refused.reason for refused in call.all(Refused)] == reasons.split()
    assert call.all(ReplyEnded)[0].status == "completed"
    assert call.send(*ASK).prompt[0] == "Hi. Here is my answer."


def test_a_request_overrides_the_session_for_one_reply():
    call = Simulation().send(ASK[0], CreateReply(Options("Shout.", max_tokens=2))).wait(2).send(*ASK).wait(2)
    assert [request[0].content for request in call.llm.requests] == ["Shout.", "Be brief."]
    assert [reply.text for reply in call.all(ReplyEnded)] == ["Here is", "Here is my answer."]
    assert call.statuses == ["cut_short", "completed"]


def test_a_stalled_llm_fails_its_reply_and_nothing_else():
    call = Simulation(["Well", None]).say("Hello.").pause(17)
    (reply,) = call.all(ReplyEnded)
    assert (reply.status, reply.text) == ("failed", "")
    assert reply.error == "The LLM made no progress for 15 s (conversation.reply_timeout)."
    call.say("Hello?").pause(2)
    call.llm.answer = "Yes."
    call.say("Anyone?").pause(2)
    assert [reply.status for reply in call.all(ReplyEnded)] == ["failed", "interrupted", "completed"]


@pytest.mark.parametrize(
    ("error", "told"), [(S2SError("It is down."), "It is down."), (KeyError("secret"), "KeyError")]
)
def test_what_an_llm_wrote_before_failing_is_spoken(error, told):
    (reply,) = Simulation(["So far", error]).say("Hello.").pause(3).all(ReplyEnded)
    assert (reply.status, reply.text) == ("failed", "So far")
    assert told in reply.error and "secret" not in reply.error


def gaps(call):
    """The seconds of audio after which a player ran dry."""
    found, played, dry_at = [], 0.0, None
    for at, audio in zip(call.times(ReplyAudio), call.all(ReplyAudio), strict=True):
        if dry_at is not None and at > dry_at + 1e-6:
            found.append(round(played, 2))
        played += len(audio.samples) / RATE
        dry_at = max(dry_at or at, at) + len(audio.samples) / RATE
    return found


def test_a_buffer_grows_to_hide_jitter():
    call, dice, late = Simulation(COUNT * 4), random.Random(1), [0.0]

    def jittery():
        period = WORD / CHUNKS_PER_WORD / 1.05
        late.append(max(dice.uniform(0, 0.08), late[-1] - period))
        return period + late[-1] - late[-2]

    call.chunk_delay = jittery
    call.send(*ASK).wait(25)
    assert call.all(TurnReport)[0].underruns == len(gaps(call)) == 1


def test_slow_synthesis_pauses_between_sentences_until_it_is_quick_again():
    call = Simulation("one two three four five. " * 6)
    call.chunk_delay = lambda: WORD / CHUNKS_PER_WORD / 0.8
    assert call.send(*ASK).wait(20).all(TurnReport)[0].underruns == 3
    call.log.clear()
    assert call.send(*ASK).wait(20).all(TurnReport)[0].underruns == 0
    assert gaps(call) == [1.5, 3.0, 4.5, 6.0, 7.5]
    call.chunk_delay = lambda: 0.001
    for _ in range(4):
        call.send(*ASK).wait(10)
    assert call.all(TurnReport)[-1].hold_latency == 0


def test_a_very_long_reply_is_synthesised_only_a_little_ahead():
    call, _ = counting("word " * 2000)
    call.wait(30)
    assert len("".join(write.text for write in call.all(Write))) < 2500
    assert call.all(Prioritize)[-1] == Prioritize(call.all(Answer)[0].job, Urgency.AHEAD)


def test_the_report_accounts_for_every_millisecond():
    (report,) = Simulation().say("Book a table").pause(3).all(TurnReport)
    stages = report.vad_latency, report.stt_latency, report.llm_latency, report.tts_latency
    assert stages == pytest.approx((2 * FRAME, 0.1, 0.1, 0.011))
    assert sum(stages) + report.hold_latency == pytest.approx(report.first_audio_latency)
    assert (report.heard, report.said) == ("Book a table", "Here is my answer.")


@pytest.mark.parametrize("commands", [[CreateReply()], [CommitAudio(), CreateReply()]])
@pytest.mark.parametrize(("stt_delay", "pause"), [(3, 2.5), (0.1, 0.2)], ids=["committed", "in the pause"])
def test_a_question_that_the_client_also_asks_to_have_answered_gets_one_reply(commands, stt_delay, pause):
    call = Simulation()
    call.stt_delay = stt_delay
    call.say("What time is it?").pause(pause).send(*commands).pause(12)
    assert [reply.text for reply in call.all(ReplyEnded)] == ["Here is my answer."]
    assert call.prompt == ["What time is it?"]


def test_a_silent_commit_does_not_hide_the_question_before_it():
    call = Simulation(options=Options(create_reply=False))
    call.say("What time is it?").pause(1).send(CommitAudio(), CreateReply()).pause(8)
    assert [reply.text for reply in call.all(ReplyEnded)] == ["Here is my answer."]
