"""Measures conversations on loudspeakers: does the agent interrupt itself, and does it hear the user?

Each room gets a new conversation of two replies, so half of all replies meet a new canceller.
"""

import argparse
import os
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

import numpy as np

from s2s.audio.files import SUFFIXES, read_audio
from s2s.audio.resample import resample
from s2s.audio.speech import synthesise
from s2s.contracts import LISTENING_RATE as RATE
from s2s.dialogue.language import split_words
from s2s_handlers.piper import PiperTTSArguments, PiperTTSHandler
from s2s_handlers.silero import SileroVADHandler
from s2s_handlers.whisper import WhisperSTTHandler
from tests.audio.call import Call
from tests.audio.pulse import null_devices
from tests.audio.pulse_call import PulseCall
from tests.audio.room import Room, at_level, from_onset

REPLIES = (
    "Good morning! Tomorrow should be dry and bright, though a breeze may pick up after lunch.",
    "Saturn's rings are mostly ice, and some pieces are as large as a house.",
    "Your parcel left the depot yesterday evening, so it ought to arrive before Thursday.",
    "Try switching the router off for thirty seconds. That clears most faults of this kind.",
    "Violins have four strings, tuned in fifths, and they are usually made from spruce.",
    "Certainly. Take the second turning on the left, and follow the river past the school.",
    "Bees tell each other where flowers grow by dancing in a figure of eight.",
)
WORDS = ("Stop.", "Wait.", "No.", "Hang on.", "Pardon?")
SENTENCES = ("How are you today?", "Please tell me about something else.", "That is not what I asked for.")
USER_DB = (-26, -20)


def parse():
    parser = argparse.ArgumentParser("scripts/measure_echo", description=__doc__)
    parser.add_argument("speech", nargs="?", type=Path, help="a folder of sentences; unset, synthesised ones")
    parser.add_argument("--skip", type=int, default=0, help="leave out the folder's first recordings")
    parser.add_argument("--replies", type=int, default=50, help="replies left alone")
    parser.add_argument("--interruptions", type=int, default=100, help="replies that are interrupted")
    parser.add_argument("--echo", type=float, nargs=2, default=(-20, -6), metavar="DB", help="its range")
    parser.add_argument("--seed", type=int, default=1000, help="of the first room")
    parser.add_argument("--no-canceller", action="store_true")
    parser.add_argument("--portaudio", action="store_true", help="in real time, on a private PulseAudio")
    return parser.parse_args()


def voice(stack, name):
    tts = stack.enter_context(closing(PiperTTSHandler(PiperTTSArguments(voice=name))))
    tts.load()
    return cache(lambda text: resample(synthesise(tts, text), tts.sample_rate, RATE))


def replies(count, options, vad, stt):
    """Each reply's number and the call in which to say it."""
    for first in range(0, count, 2):
        room, kind = Room.random(options.seed + first, options.echo), PulseCall if options.portaudio else Call
        with closing(kind(room, vad, stt, not options.no_canceller)) as call:
            yield from ((number, call) for number in range(first, min(first + 2, count)))


def leave_alone(calls, agent):
    outcomes = [call.reply(text := REPLIES[number % len(REPLIES)], agent(text)) for number, call in calls]
    paused, stopped, turns = np.sum([(o.paused, o.stopped, bool(o.transcripts)) for o in outcomes], axis=0)
    print(
        f"{len(outcomes)} replies left alone: {paused} paused, {stopped} stopped, {turns} made a user's turn"
    )


def interrupt(calls, agent, sounds, stt):
    random, rows = np.random.default_rng(0), {kind: [] for kind in sounds}
    for number, call in calls:
        kind = list(sounds)[(number + number // 2) % 2]
        user = from_onset(at_level(sounds[kind][number // 2 % len(sounds[kind])], random.uniform(*USER_DB)))
        text = REPLIES[number % len(REPLIES)]
        outcome = call.reply(text, agent(text), user, at=random.uniform(0.2, 3))
        meant, heard = split_words(stt.transcribe(user).text), split_words(" ".join(outcome.transcripts))
        ours = {word for word in split_words(text) if len(word) > 3} - set(meant)
        quiet = np.inf if outcome.quiet_after is None else outcome.quiet_after
        rows[kind].append((outcome.stopped, heard[:1] == meant[:1], bool(ours & set(heard)), quiet))
    for kind, results in (rows | {"in all": rows["words"] + rows["sentences"]}).items():
        stopped, first, ours, quiet = np.transpose(results)
        p50, p90 = np.percentile(quiet, [50, 90], method="higher") * 1000
        print(
            f"{len(results)} {kind}: {stopped.sum():.0f} stopped it, {first.sum():.0f} kept the first word, "
            f"{ours.sum():.0f} held a word of ours; quiet after {p50:.0f} ms (p50), {p90:.0f} ms (p90)"
        )


def main():
    options = parse()
    with ExitStack() as stack:
        if options.portaudio:
            os.environ.update(stack.enter_context(null_devices()))
        vad, stt = SileroVADHandler(), WhisperSTTHandler()
        vad.load()
        stt.load()
        agent = voice(stack, PiperTTSArguments().voice)
        if options.replies:
            leave_alone(replies(options.replies, options, vad, stt), agent)
        if options.interruptions:
            users = [voice(stack, name) for name in ("en_US-john-medium", "en_GB-cori-high")]
            words, sentences = ([say(t) for t in texts for say in users] for texts in (WORDS, SENTENCES))
            if options.speech:
                paths = sorted(path for path in options.speech.iterdir() if path.suffix.lower() in SUFFIXES)
                sentences = [read_audio(path, RATE) for path in paths[options.skip :]]
            sounds = {"words": words, "sentences": sentences}
            interrupt(replies(options.interruptions, options, vad, stt), agent, sounds, stt)


if __name__ == "__main__":
    main()
