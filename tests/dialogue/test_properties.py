"""No order of speech, pauses, results and cancels gives two replies, a stale sound or a stuck session."""

import random
from collections import Counter

import pytest

from s2s.contracts import Message, S2SError, ToolCall
from s2s.dialogue import commands, events, work
from s2s.dialogue.settings import Options, SpeculativeTurns
from tests.dialogue.simulation import Simulation, assert_paired
from tests.fakes import speech

WORDS = ["Book a table.", "Book a table", "I want the", "No.", "Mm-hmm.", ""]
ANSWERS = ["Yes.", "One two three. Four five six seven.", "", ["Half", None], ["So ", S2SError("Down.")]]
CALL = ToolCall("look", "{}")
ANSWERS += [[CALL], ["Let me see. ", CALL, CALL]]


def act(call, dice):
    items = [effect.item_id for _, effect in call.log if hasattr(effect, "item_id")][-4:] or ["none"]
    calls = [called.call.id for called in call.all(events.ToolCalled)][-3:] or ["none"]
    options = Options(
        turn_detection=dice.choice(["adaptive", "adaptive", "silence", "manual"]),
        silence=dice.choice([0, 0.2, 0.8]),
        create_reply=dice.random() < 0.8,
        interrupt_reply=dice.random() < 0.8,
        speak=dice.random() < 0.8,
        client_pauses=dice.random() < 0.5,
    )
    command = dice.choice(
        [
            commands.CommitAudio(),
            commands.ClearAudio(),
            commands.CreateReply(),
            commands.CancelReply(),
            commands.AddMessage(Message(dice.choice(["user", "system", "assistant"]), "Typed.")),
            commands.AddMessage(Message("user", "Inserted."), after=dice.choice([*items, commands.FIRST])),
            commands.AddMessage(Message("tool", "Seen.", call_id=dice.choice(calls))),
            commands.Delete(dice.choice(items)),
            commands.CreateReply(context=[dice.choice(items)]),
            commands.Truncate(dice.choice(items), dice.uniform(0, 2)),
            commands.Configure(options),
        ]
    )
    call.stt_delay, call.llm_delay = (dice.choice([0, 0.05, 0.2, 2]) for _ in range(2))
    call.llm.answer = dice.choice(ANSWERS)
    seconds = dice.choice([0.03, 0.1, 0.2, 0.4, 0.8, 1.7])
    moves = [
        lambda: call.say(dice.choice(WORDS), seconds),
        lambda: call.feed(speech(dice.choice(WORDS), seconds), echo=True),
        lambda: call.pause(seconds),
        lambda: call.send(command),
        lambda: call.wait(seconds),
    ]
    dice.choices(moves, [3, 1, 4, 5, 1])[0]()


def check(log):
    paused = False
    reply, live, speaking, causes = None, set(), None, 0
    for _, effect in log:
        match effect:
            case work.Answer(job, prompt):
                assert_paired(prompt.messages)
                assert not live, "two replies are being made"
                live.add(job)
            case work.Cancel(job):
                live.discard(job)
            case events.SpeechStarted(item_id):
                assert speaking is None
                speaking = item_id
            case events.SpeechStopped(item_id):
                assert speaking == item_id
                speaking = None
            case events.Transcribed(text=text):
                causes += bool(text)
            case events.ReplyStarted(reply_id, request=request):
                assert reply is None, "two replies are open"
                assert request or (causes and speaking is None), "a reply that nobody asked for"
                reply, causes = reply_id, causes if request and request.context else 0
            case events.ReplyAudio(reply_id, samples):
                assert reply_id == reply and live == {round(samples.max())}, "a stale sound"
            case events.ReplyText(reply_id) | events.ToolCalled(reply_id):
                assert reply_id == reply
            case events.ReplyPaused():
                assert not paused
                paused = True
            case events.ReplyResumed() | events.Silenced():
                paused = False
            case events.ReplyEnded(reply_id, status):
                assert reply_id == reply
                reply, causes = None, causes + (status == "interrupted")
    assert (reply, speaking, live, paused) == (None, None, set(), False)


@pytest.mark.parametrize("seed", range(150))
def test_any_conversation_stays_orderly_and_alive(seed):
    dice = random.Random(seed)
    call = Simulation(
        remote=dice.random() < 0.5,
        sound=dice.choice([None, 0.1, 0.9]),
        room=dice.choice([60, 10_000]),
        speculation=SpeculativeTurns(enable=dice.random() < 0.8),
    )
    for _ in range(80):
        act(call, dice)
    for _ in range(45):
        if not call.dialogue.idle:
            call.wait(1)
    assert call.dialogue.idle
    check(call.log)
    counts = Counter(type(effect) for _, effect in call.log)
    assert counts[events.TurnCommitted] == counts[events.Transcribed]
    assert counts[events.ReplyStarted] == counts[events.TurnReport]

    call.stt_delay, call.llm_delay, call.llm.answer = 0.1, 0.1, "Still here."
    call.send(commands.ClearAudio(), commands.Configure(Options())).say("Hello?").pause(3)
    assert call.all(events.ReplyEnded)[-1].text == "Still here."
