import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from s2s.audio.alignment import Alignment
from s2s.audio.echo import EchoRemover
from s2s.contracts import Transcript
from s2s.dialogue.own_voice import is_own_voice
from tests.audio.call import Call, Outcome
from tests.audio.pulse import null_devices
from tests.audio.room import BLOCK, Room, at_level, from_onset

GREETING = "Welcome back! I can look up trains, book a table or read you the news this morning."
HEADPHONES = -np.inf


@pytest.fixture
def greet(vad, stt, speech):
    def greet(room, user=None, at=1.0, cancel_echo=True, **more):
        sound = from_onset(at_level(speech(user), -22)) if user else ()
        return Call(room, vad, stt, cancel_echo).reply(GREETING, speech(GREETING), sound, at, **more)

    return greet


@pytest.mark.parametrize("room", [Room(), Room(-6, 0.25, ringing=0.6, direct_db=0, clip=0.2, drift=8e-5)])
def test_a_first_reply_is_not_even_paused_by_its_echo(greet, room):
    assert greet(room) == Outcome()


def test_without_the_canceller_it_is(greet):
    assert greet(Room(), user="Stop.", at=3, cancel_echo=False).quiet_after < 0


def test_an_echo_that_fades_away_does_not_pause_it(greet):
    room = Room(-10)
    assert greet(room, meanwhile=lambda at: setattr(room, "echo_db", -10 - 15 * min(at, 2))) == Outcome()


def test_turning_the_volume_up_does_not_pause_it(greet):
    room = Room(-20)
    assert greet(room, meanwhile=lambda at: setattr(room, "echo_db", -20 if at < 2 else -8)) == Outcome()


@pytest.mark.parametrize("jump", [-0.06, 0.1])
def test_a_device_that_skips_does_not_pause_it(vad, stt, speech, jump):
    call = Call(Room(-8), vad, stt)

    def skip(at):
        if at >= 2 and not call.skips:
            call.skips, call.room.delay = 1, call.room.delay + jump

    assert call.reply(GREETING, speech(GREETING), meanwhile=skip) == Outcome()


@pytest.mark.parametrize(
    ("echo_db", "at", "words"),
    [
        (-12, 2, "Stop."),
        (-12, 1, "How are you today?"),
        (HEADPHONES, 1, "Wait."),
        (HEADPHONES, 0.1, "How are you today?"),
    ],
)
def test_an_interruption_is_heard_whole_and_alone(greet, echo_db, at, words):
    outcome = greet(Room(echo_db), words, at)
    assert outcome.paused and outcome.stopped
    assert [text.lower().strip(".!?") for text in outcome.transcripts] == [words.lower().strip(".?")]
    assert at + outcome.quiet_after < max(at + 0.3, 1)


@pytest.mark.parametrize("size", [85, BLOCK, 1000])
def test_with_headphones_every_sample_passes_as_it_came(speech, size):
    played = np.pad(np.tile(np.pad(speech("Good morning to you."), (0, 20_000)), 2), 3000)
    heard = np.resize(speech(GREETING), len(played))
    remover, cuts = EchoRemover(), range(size, len(played), size)
    blocks = [
        block
        for pair in zip(np.split(heard, cuts), np.split(played, cuts), strict=True)
        for block in remover.push(*pair)
    ]
    np.testing.assert_array_equal(np.concatenate([block.samples for block in blocks]), heard)
    assert not any(block.echo for block in blocks)


def test_once_the_room_is_silent_the_microphone_is_not_delayed(speech):
    room, remover = Room(), EchoRemover()
    played = np.resize(np.pad(speech(GREETING)[:32_000], (0, 19_200)), (320, BLOCK))
    blocks = [block for hop in played for block in remover.push(room.echo(hop), hop)]
    assert sum(len(block.samples) for block in blocks) == played.size
    assert blocks[100].echo and not blocks[270].echo
    ((samples, echo),) = remover.push(word := speech("Yes.")[:50], np.zeros(50, np.float32))
    assert np.array_equal(samples, word) and not echo


def offsets(speaker_clock):
    """How far ahead of the microphone the speaker's audio is paired, given how much of it has been played."""
    alignment, given, found = Alignment(latency=0.06), 0, []
    for tick in range(1, 6000):
        due = max(given, round(speaker_clock(tick)))
        heard, played = alignment.push(np.arange((tick - 1) * BLOCK, tick * BLOCK), np.arange(given, due))
        given = due
        if len(heard) and tick > 100 and played[-1]:
            found.append(played[-1] - heard[-1])
    return np.array(found)


def test_late_callbacks_do_not_move_the_pairing():
    random = np.random.default_rng(0)
    assert np.ptp(offsets(lambda tick: (tick - 5 * (random.random() < 0.1)) * BLOCK)) == 0


@pytest.mark.parametrize("drift", [-1e-3, 1e-3])
def test_drift_is_mended_in_rare_steps(drift):
    found = offsets(lambda tick: tick * BLOCK * (1 + drift))
    assert np.count_nonzero(np.diff(found)) <= 4
    assert np.abs(found + 240 - drift * BLOCK * np.linspace(100, 6000, len(found))).max() < 300


def test_the_microphone_goes_on_when_the_speaker_stalls():
    alignment, block = Alignment(latency=0.06), np.ones(BLOCK, np.float32)
    assert sum(len(alignment.push(block, block[:0])[0]) for _ in range(100)) >= 89 * BLOCK


@pytest.mark.parametrize(
    ("heard", "ours"),
    [
        ("I can look up trains, book a table or", True),
        ("Welcome black, I can looked up train books at tables", True),
        ("Thank you.", True),
        ("please wait", True),
        ("a table, stop!", False),
        ("What was the weather like in Rome last week?", False),
    ],
)
def test_a_sound_no_louder_than_the_echo_needs_plain_words(heard, ours):
    assert is_own_voice(Transcript(heard, "en"), f"{GREETING} Please wait.") == ours


def test_a_real_portaudio_stream_cancels_its_own_echo(speech, tmp_path):
    np.save(tmp_path / "reply.npy", at_level(speech(GREETING), -20)[:56_000])
    with null_devices(loopback=True) as environment:
        script = [sys.executable, "-P", Path(__file__).with_name("loopback.py"), tmp_path / "reply.npy"]
        assert float(subprocess.check_output(script, env=environment, timeout=60)) < 0.5
