import numpy as np
import pytest

from s2s.contracts import LISTENING_RATE, S2SError, Urgency
from s2s.dialogue.commands import ClearAudio, CommitAudio, Configure, CreateReply
from s2s.dialogue.events import (
    Event,
    Refused,
    ReplyAudio,
    ReplyEnded,
    ReplyStarted,
    SpeechStarted,
    SpeechStopped,
    Transcribed,
    TurnCommitted,
    TurnReport,
)
from s2s.dialogue.settings import Options, TurnTakingArguments
from s2s.dialogue.work import Cancel, Transcribe
from tests.dialogue.simulation import FRAME, Simulation
from tests.fakes import speech

MANUAL = Options(turn_detection="manual")
TAKING = TurnTakingArguments()


def silence_before_commit(call):
    ended = call.now
    return call.until(TurnCommitted).times(TurnCommitted)[-1] - ended


def test_a_turn_gives_its_events_in_order():
    call = Simulation().say("What time is it?").pause(3)
    names = [type(event).__name__ for event in call.all(Event)]
    assert list(dict.fromkeys(names)) == [
        *("SpeechStarted", "SpeechStopped", "TurnCommitted", "Transcribed"),
        *("ReplyStarted", "ReplyItemAdded", "ReplyText", "ReplyAudio", "ReplyEnded", "TurnReport"),
    ]
    assert call.prompt == ["What time is it?"]
    assert (call.all(ReplyEnded)[0].status, call.all(ReplyEnded)[0].text) == (
        "completed",
        "Here is my answer.",
    )
    assert call.dialogue.idle


@pytest.mark.parametrize(
    ("words", "sound", "silence"),
    [
        ("Book a table.", None, TAKING.finished_silence),
        ("Book a table.", 0.9, TAKING.finished_silence),
        ("Book a table.", 0.2, TAKING.unsure_silence),
        ("Book a table.", 0.01, (TAKING.unsure_silence + TAKING.unfinished_silence) / 2),
        ("Book a table", None, (TAKING.finished_silence + TAKING.unsure_silence) / 2),
        ("Book a table for.", 0.9, TAKING.unsure_silence),
        ("Book a table for.", 0.1, TAKING.unfinished_silence),
        ("Book a table at the.", 0.9, TAKING.unfinished_silence),
    ],
)
def test_the_wait_follows_the_words_and_the_sound(words, sound, silence):
    call = Simulation(sound=sound)
    call.stt_delay = call.llm_delay = 0.02
    assert silence_before_commit(call.say(words)) == pytest.approx(silence, abs=FRAME)


@pytest.mark.parametrize("words", ["Book a table.", "Book a table for"])
@pytest.mark.parametrize("silence", [0.05, 0.2, 0.9, 3])
def test_a_fixed_silence_is_obeyed(words, silence):
    call = Simulation(options=Options(turn_detection="silence", silence=silence))
    assert silence_before_commit(call.say(words)) == pytest.approx(silence, abs=FRAME)
    assert call.pause(3).prompt == [words]
    assert len(call.all(ReplyStarted)) == 1


def test_dictated_digits_stay_one_turn():
    call = (
        Simulation()
        .say("My number is four one five.")
        .pause(0.9)
        .say("555.")
        .pause(0.9)
        .say("0199.")
        .pause(4)
    )
    assert [heard.text for heard in call.all(Transcribed)] == ["My number is four one five. 555. 0199."]
    assert len(call.all(ReplyStarted)) == 1


def test_a_very_short_answer_is_answered_as_soon_as_a_long_one():
    short, long = (Simulation().say("No.", seconds).pause(3).all(TurnReport)[0] for seconds in (0.16, 1.6))
    assert short.first_audio_latency == pytest.approx(long.first_audio_latency)


def test_a_click_starts_nothing_and_a_noise_is_not_answered():
    call = Simulation().say("", FRAME).pause(2)
    assert not call.all(Event)
    call.say("", 0.5).pause(3)
    assert [type(event) for event in call.all(Event)] == [SpeechStarted, SpeechStopped]
    assert not call.llm.requests


def test_a_turn_ends_when_the_client_stops_sending():
    call = Simulation().say("Are you there?", 1.5)
    stopped = call.now
    assert 1 <= call.wait(4).times(TurnCommitted)[0] - stopped <= 2
    assert call.all(ReplyEnded)[0].status == "completed"
    assert not Simulation(options=MANUAL).say("Are you there?").wait(5).all(Event)


def test_endless_speech_is_cut_into_bounded_pieces_and_service_goes_on():
    call = Simulation(remote=True).say("On and on.", 300)
    assert max(len(job.audio) for job in call.all(Transcribe)) <= 20 * LISTENING_RATE
    assert sum(len(job.audio) for job in call.all(Transcribe)) >= 280 * LISTENING_RATE
    assert len(call.all(TurnCommitted)) == 2
    call.pause(4).say("Now a question?").pause(3)
    assert call.prompt[-1] == "Now a question?"
    assert call.all(ReplyEnded)[-1].status == "completed"


def test_only_the_end_of_a_monologue_is_left_to_transcribe():
    call = Simulation(remote=True)
    for part, seconds in (("First,", 9), ("second,", 9), ("third,", 5)):
        call.say(part, seconds).pause(0.3)
    call.say("the end.", 1).pause(3)
    assert call.prompt == ["First, second, third, the end."]
    assert len(call.all(Transcribe)[-1].audio) < 1.6 * LISTENING_RATE


@pytest.mark.parametrize(("remote_stt", "transcriptions"), [(False, 3), (True, 1)])
def test_a_manual_turn_is_cut_at_its_breaths_unless_each_cut_is_a_request(remote_stt, transcriptions):
    call = Simulation(remote=True, remote_stt=remote_stt, options=MANUAL)
    for part, seconds in (("First,", 2), ("second,", 7), ("third,", 5), ("the end.", 1)):
        call.say(part, seconds).pause(0.4)
    call.send(CommitAudio(), CreateReply()).wait(1)
    assert call.prompt == ["First, second, third, the end."]
    assert len(call.all(Transcribe)) == transcriptions


@pytest.mark.parametrize("frames", [1, 9, 10, 11, 500])
def test_a_manual_turn_may_be_committed_at_any_moment_of_a_breath(frames):
    call = Simulation(remote=True, options=MANUAL).say("First,", 9).pause(frames * FRAME)
    assert call.send(CommitAudio(), CreateReply()).wait(1).prompt == ["First,"]
    assert [job.urgency for job in call.all(Transcribe)] in ([Urgency.AWAITED], [Urgency.AWAITED] * 2)


def test_a_manual_turn_too_faint_for_the_vad_is_not_cut():
    call = Simulation(remote=True, options=MANUAL).feed(np.full(18 * LISTENING_RATE, 0.01, np.float32))
    assert len(call.send(CommitAudio()).all(Transcribe)) == 1


@pytest.mark.parametrize("captions", [False, True])
def test_the_reading_of_a_false_ending_is_cancelled_unless_its_words_are_wanted(captions):
    call = Simulation(remote=True, options=Options(captions=captions))
    call.stt_delay = 0.5
    (reading,) = call.say("Book a", 0.5).pause(0.1).say("table", 0.2).all(Transcribe)
    assert (Cancel(reading.job) in call.all(Cancel)) != captions
    assert call.pause(3).prompt == ["Book a table"]


@pytest.mark.parametrize("before", ["nothing", "a reply", "a turn"])
def test_a_quiet_first_word_reaches_the_stt(before):
    call = Simulation("word " * 30, remote=True)
    if before != "nothing":
        call.say("Tell me a story.").until(ReplyAudio).pause(1 if before == "a reply" else 0)
    onset = np.full(round(0.3 * LISTENING_RATE), 0.01, np.float32)
    call.feed(np.concatenate([onset, speech("are you today?")])).pause(1)
    assert np.count_nonzero(call.all(Transcribe)[-1].audio == onset[0]) == len(onset)


def test_only_a_long_turn_sets_the_usual_language():
    call = Simulation(remote=True)
    for language, seconds in [("cy", 0.3), ("en", 3), ("cy", 0.3), ("en", 0.3)]:
        call.stt.language = language
        call.pause(1).say("Okay.", seconds).pause(3)
    assert [usual for _, _, usual in call.stt.calls] == [None, None, "en", "en"]
    call.send(Configure(Options(language="de"))).say("Okay.").pause(1)
    assert call.stt.calls[-1][1] == "de"


def test_a_manual_turn_is_answered_once_it_is_transcribed():
    call = Simulation(options=MANUAL).say("One.").pause(3).say("Two.").send(CommitAudio(), CreateReply())
    assert [type(event) for event in call.all(Event)] == [TurnCommitted, ReplyStarted]
    assert call.wait(0.5).prompt == ["One. Two."]
    assert call.all(TurnReport)[0].stt_latency == pytest.approx(call.stt_delay)
    assert call.all(ReplyEnded)[0].status == "completed"


@pytest.mark.parametrize("options", [Options(), MANUAL])
def test_cleared_audio_cannot_be_committed(options):
    call = Simulation(options=options).say("Forget this.").send(ClearAudio(), CommitAudio(tag=7)).pause(3)
    assert call.all(Refused) == [Refused(CommitAudio(tag=7), "no_audio")]
    assert not call.all(Transcribed)


@pytest.mark.parametrize("options", [Options(), MANUAL])
def test_committed_silence_gets_no_answer_and_no_place_in_the_prompt(options):
    call = Simulation(options=options).pause(2).send(CommitAudio(), CreateReply()).pause(1)
    assert call.all(ReplyEnded)[0].text == ""
    assert not call.llm.requests
    assert call.say("Thank you.").send(CommitAudio(), CreateReply()).pause(1).prompt == ["Thank you."]


def test_a_client_may_keep_replies_to_itself():
    call = Simulation(options=Options(create_reply=False)).say("Hello.").pause(3)
    assert call.all(Transcribed)[0].text == "Hello."
    assert not call.llm.requests


def test_a_failed_transcription_is_reported_and_the_next_turn_works():
    def fail(*_):
        raise S2SError("The STT broke.")

    call = Simulation()
    working, call.stt.transcribe = call.stt.transcribe, fail
    assert call.say("Hello.").pause(3).all(Transcribed)[0].error == "The STT broke."
    call.say("Hello?").send(CommitAudio(), CreateReply()).pause(1)
    assert [(reply.status, reply.error) for reply in call.all(ReplyEnded)] == [("failed", "The STT broke.")]
    call.stt.transcribe = working
    assert call.say("Again.").pause(3).prompt == ["Again."]
