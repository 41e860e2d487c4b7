import pytest

from s2s.contracts import Message
from s2s.dialogue.commands import AddMessage, Configure
from s2s.dialogue.events import (
    Event,
    ReplyAudio,
    ReplyEnded,
    ReplyStarted,
    SpeechStarted,
    Transcribed,
    TurnReport,
)
from s2s.dialogue.settings import Options, SpeculativeTurns
from s2s.dialogue.work import Answer, Cancel, Frame, Prepare, Release, Transcribe
from tests.dialogue.simulation import FRAME, Simulation
from tests.fakes import silence


def echo(messages):
    return f"You said {messages[-1].content}"


def test_guessing_hides_the_models_behind_the_wait():
    guessed, plain = (
        Simulation(speculation=SpeculativeTurns(enable=enable)).say("Book a table").pause(3)
        for enable in (True, False)
    )
    assert [call.all(Answer)[0].speech.held for call in (guessed, plain)] == [True, False]
    assert guessed.all(Release) == [Release(guessed.all(Answer)[0].job)]
    assert plain.times(ReplyAudio)[0] - guessed.times(ReplyAudio)[0] >= plain.llm_delay


def test_a_discarded_guess_leaves_no_trace_but_is_counted():
    call = Simulation(echo).say("Order a pizza").pause(0.5)
    assert call.prompt == ["Order a pizza"]
    assert [type(event) for event in call.all(Event)] == [SpeechStarted]
    call.say("no, a salad.").pause(4)
    assert Cancel(call.all(Answer)[0].job) in call.all(Cancel)
    assert [heard.text for heard in call.all(Transcribed)] == ["Order a pizza no, a salad."]
    (report,) = call.all(TurnReport)
    assert (report.discarded_guesses, report.discarded_tokens) == (1, 5)
    call.say("Thanks.").pause(1)
    assert call.prompt == ["Order a pizza no, a salad.", "You said Order a pizza no, a salad.", "Thanks."]


def test_a_guess_that_arrives_seconds_late_is_never_spoken():
    call = Simulation(echo)
    call.llm_delay = 5
    call.say("Uh").pause(1)
    call.llm_delay = 0.1
    call.say("book a haircut.").pause(8).say("Thanks.").pause(3)
    assert [reply.text for reply in call.all(ReplyEnded)] == [
        "You said Uh book a haircut.",
        "You said Thanks.",
    ]
    assert len({audio.samples[0] for audio in call.all(ReplyAudio)}) == 2


def test_the_user_may_go_on_for_as_long_as_there_is_nothing_to_play():
    call = Simulation()
    call.llm_delay = 0.4
    call.say("Book a table.").pause(0.5).say("By the window.").pause(4)
    assert len(call.all(Transcribed)) == len(call.all(ReplyStarted)) == 1


def test_a_remote_llm_is_not_asked_about_an_unfinished_sentence():
    call = Simulation(remote=True).say("I would like the").pause(1).say("red one.").pause(3)
    assert len(call.llm.requests) == 1


def test_a_remote_llm_is_guessed_at_most_twice_a_turn():
    call = Simulation(remote=True)
    for part in "ABCDE":
        call.say(f"Part {part}{part}.").pause(0.26)
    call.pause(3)
    assert [answer.speech.held for answer in call.all(Answer)] == [True, True, False]
    assert call.say("Next.").pause(1).all(Answer)[-1].speech.held


def test_the_breaths_of_a_long_turn_leave_a_remote_guess_for_its_end():
    call = Simulation(remote=True).send(Configure(Options(turn_detection="silence", silence=1)))
    for part in "ABCDE":
        call.say(f"Part {part}{part}.").pause(0.3)
    assert [answer.speech.held for answer in call.pause(3).all(Answer)] == [True, True]


@pytest.mark.parametrize(
    "command",
    [Configure(Options(instructions="Speak French.")), AddMessage(Message("system", "Speak French."))],
)
def test_a_change_during_the_pause_reaches_the_reply(command):
    call = (
        Simulation(lambda messages: messages[0].content).say("Hello there").pause(0.5).send(command).pause(3)
    )
    (reply,) = call.all(ReplyEnded)
    assert reply.text.endswith("Speak French.")


def test_a_local_llm_reads_the_words_while_they_are_spoken():
    local, remote = (
        Simulation(remote=remote).say("Tell me", 1.5).say("more", 1.5) for remote in (False, True)
    )
    assert local.all(Prepare)[-1].prompt.messages == [
        Message("system", "Be brief."),
        Message("user", "Tell me more"),
    ]
    assert not remote.all(Transcribe)


def test_no_guess_is_made_before_the_horizon():
    call = Simulation(speculation=SpeculativeTurns(vad_horizon=0.3)).say("Book a table")
    ended = call.now
    assert call.pause(1).times(Answer)[0] - ended == pytest.approx(0.3, abs=FRAME)


def test_a_remote_stt_is_not_asked_at_every_breath():
    call = Simulation(remote_stt=True)
    for _ in range(8):
        call.say("Well,", 0.7).pause(0.2)
    assert call.say("hello.").pause(2).prompt == ["Well, hello."]
    assert len(call.stt.calls) == 3


@pytest.mark.parametrize(("faint_frames", "readings"), [(3, 1), (8, 2)])
def test_the_words_are_read_as_the_voice_fades_and_again_if_it_only_grew_faint(faint_frames, readings):
    call = Simulation(remote=True).say("Hello.")
    for _ in range(faint_frames):
        call.send(Frame(silence(FRAME), 0.7, call.now))
    assert len(call.stt.calls) == 1
    assert call.pause(2).prompt == ["Hello."]
    assert len(call.stt.calls) == readings
