import numpy as np
import pytest

from s2s.dialogue.commands import CreateReply, Pace, Truncate
from s2s.dialogue.events import (
    ReplyAudio,
    ReplyEnded,
    ReplyItemAdded,
    ReplyPaused,
    ReplyResumed,
    Silenced,
    SpeechStarted,
    Transcribed,
    Truncated,
    TurnReport,
)
from s2s.dialogue.settings import Options
from tests.dialogue.simulation import ASK, COUNT, FRAME, WORD, Simulation, counting
from tests.fakes import speech

STORY = COUNT + " sixteen seventeen eighteen nineteen twenty."


@pytest.mark.parametrize("sound", ["", "Mm-hmm.", "Right.", "Makes sense.", "Oh, okay, I see.", "Hmmmm"])
def test_a_cough_or_a_nod_pauses_the_reply_which_goes_on_from_the_same_place(sound):
    call, began = counting(STORY)
    call.pause(2).say(sound, 0.4).pause(12)
    assert call.times(ReplyPaused)[0] - began == pytest.approx(2.06, abs=2 * FRAME)
    assert len(call.all(ReplyResumed)) == 1
    assert not call.all(SpeechStarted) and not call.all(Transcribed)
    assert [(reply.status, reply.text) for reply in call.all(ReplyEnded)] == [("completed", STORY)]
    assert call.sent == pytest.approx(20 * WORD)
    assert call.all(TurnReport)[0].underruns == 0


def test_the_pause_fades_out_and_in():
    call, _ = counting(STORY)
    call.pause(2).say("Right.", 0.4).pause(12)
    sound = np.concatenate([audio.samples for audio in call.all(ReplyAudio)])
    assert np.count_nonzero(sound == 0) == 2
    assert np.abs(np.diff(sound)).max() < sound.max() / 8


@pytest.mark.parametrize("words", ["Stop.", "No.", "Wait!", "Right, but why?", "Is that right?", "Makes"])
def test_other_words_stop_the_reply_and_are_answered(words):
    call, _ = counting(STORY)
    call.pause(2).say(words, 0.4).pause(2)
    assert call.statuses[0] == "interrupted"
    assert not call.all(ReplyResumed)
    assert call.times(SpeechStarted) == call.times(Silenced)
    assert call.prompt == ["Count.", "one two three four five. six seven eight", words]


def test_a_nod_that_runs_on_into_a_remark_is_one_interruption():
    call, _ = counting(STORY)
    call.pause(2).say("Right,", 0.3).pause(0.3).say("but why?").pause(2)
    assert not call.all(ReplyResumed)
    assert call.prompt[-1] == "Right, but why?"


def test_a_long_interruption_is_announced_while_it_lasts():
    call, began = counting(STORY)
    call.pause(2).say("I meant the other one.", 3)
    assert call.times(SpeechStarted)[0] - began < 2.9


@pytest.mark.parametrize(
    ("after", "answers"), [(0.5, False), (2.0, True), (2.6, True), (3.2, True), (5.0, False)]
)
def test_yes_around_the_end_of_a_question_is_an_answer(after, answers):
    call, _ = counting("I have found a table. Shall I book it? " + STORY)
    call.pause(after).say("Yes.", 0.3).pause(2)
    assert (call.prompt[-1] == "Yes.") == answers


@pytest.mark.parametrize(("language", "nod"), [("de", "Ja, genau."), ("fi", "Mhm."), ("ja", "OK")])
def test_nods_are_known_by_language_and_hums_in_any(language, nod):
    call, _ = counting(STORY, options=Options(language=language))
    assert call.pause(2).say(nod, 0.4).pause(12).statuses == ["completed"]


@pytest.mark.parametrize(("client_pauses", "last"), [(True, "nine"), (False, "ten.")])
def test_time_spent_paused_is_not_heard(client_pauses, last):
    call, _ = counting(STORY, options=Options(client_pauses=client_pauses))
    call.pause(1).say("Mm-hmm.", 1.5).until(ReplyResumed)
    call.pause(1.42).say("Stop.", 0.4).pause(2)
    assert call.prompt[1].split()[-1] == last


def test_a_client_that_counts_the_pause_as_heard_is_not_believed():
    call, began = counting(STORY)
    call.pause(1).say("Stop.", 1.5).until(Silenced)
    call.send(Truncate(call.all(ReplyItemAdded)[0].item_id, call.now - began))
    assert call.all(Truncated)[0].text == "one two three four five."


def test_a_user_who_goes_on_as_the_reply_begins_has_one_turn():
    call = (
        Simulation(STORY).say("A table for two.").until(ReplyAudio).pause(0.3).say("By the window.").pause(1)
    )
    assert call.statuses[0] == "interrupted"
    assert call.prompt == ["A table for two. By the window."]


def test_a_noise_before_the_first_sound_leaves_a_request_as_it_was():
    call = Simulation()
    call.llm_delay = 1
    call.send(CreateReply(Options("Greet the caller."))).say("", 0.3).pause(5)
    assert call.statuses == ["completed"]
    assert [request[0].content for request in call.llm.requests] == ["Greet the caller."]


def test_any_words_before_the_first_sound_belong_to_the_turn():
    call = Simulation()
    call.llm_delay = 3
    assert call.say("Book it.").pause(1.5).say("Okay.").pause(2).prompt == ["Book it. Okay."]


def test_the_reply_s_own_echo_does_not_even_pause_it():
    call, _ = counting(STORY)
    call.pause(1.5).feed(speech("one two three four", 4.8), echo=True).pause(2)
    assert call.statuses == ["completed"]
    assert not call.all(ReplyPaused) and not call.all(SpeechStarted)


def test_other_words_under_the_echo_stop_the_reply():
    call, _ = counting(STORY)
    call.pause(1.5).feed(speech("Stop.", 0.4), echo=True).pause(2)
    assert call.statuses[0] == "interrupted"


def test_a_reply_is_not_left_paused_when_the_audio_stops_coming():
    call, _ = counting(STORY)
    assert call.pause(1).say("", 0.3).wait(12).statuses == ["completed"]


def test_audio_goes_further_ahead_on_a_jittery_network():
    call = Simulation(STORY).send(Pace(0.3), *ASK).until(ReplyAudio).pause(1)
    assert call.sent - (call.now - call.times(ReplyAudio)[0]) == pytest.approx(0.45, abs=0.04)


@pytest.mark.parametrize("sound", ["", "Mm-hmm."])
def test_a_cough_or_a_nod_over_the_echo_does_not_make_it_the_user_s_words(sound):
    call, _ = counting(STORY)
    call.pause(1.5).feed(speech("one two three", 1), echo=True).say(sound, 0.3).pause(12)
    assert call.statuses == ["completed"]


@pytest.mark.parametrize(("stt_delay", "seconds"), [(0.1, 2.2), (3.5, 0.25)])
def test_a_noise_as_the_answer_begins_does_not_lose_it(stt_delay, seconds):
    call = Simulation(STORY).say("What time is it?").until(ReplyAudio).pause(0.2)
    call.stt_delay = stt_delay
    assert call.say("", seconds).pause(20).all(ReplyEnded)[-1].text == STORY


def test_a_reply_plays_on_through_a_din_and_words_still_stop_it():
    call, _ = counting(STORY * 3)
    for _ in range(20):
        call.say("", 0.25).pause(0.25)
    assert len(call.all(ReplyPaused)) == 1 and call.sent > 7
    assert call.say("Stop.", 0.4).pause(1).statuses[0] == "interrupted"


def test_a_short_reply_that_was_heard_whole_is_remembered():
    call = Simulation(["Large one?\n"]).say("A pizza.").until(ReplyAudio).pause(0.4).say("Yes.").pause(3)
    assert call.prompt == ["A pizza.", "Large one?", "Yes."]


def test_a_reply_that_is_asked_for_does_not_talk_over_the_user():
    call = Simulation().say("Hello there,").send(CreateReply()).say("it is me.", 3)
    assert not call.all(ReplyAudio)
    assert call.pause(5).statuses == ["completed"]
    assert call.prompt == ["Hello there, it is me."]


@pytest.mark.parametrize(("client_pauses", "pauses"), [(True, 1), (False, 0)])
def test_a_speaker_that_can_pause_does_so_at_the_first_frame_and_soon_goes_on(client_pauses, pauses):
    call, _ = counting(STORY, options=Options(client_pauses=client_pauses))
    call.pause(1).say("", FRAME).pause(FRAME)
    assert len(call.all(ReplyPaused)) == len(call.all(ReplyResumed)) == pauses


def test_a_reply_is_not_left_paused_when_the_audio_stops_after_one_frame():
    call, _ = counting(STORY, options=Options(client_pauses=True))
    assert call.pause(1).say("", FRAME).wait(12).statuses == ["completed"]
