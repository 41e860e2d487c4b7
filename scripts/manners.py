"""Measure turn-taking on recordings: the real VAD, turn model and STT, on the tests' simulated clock.

python -m scripts.manners overlaps FILE...   which of these sounds stop a reply
python -m scripts.manners pauses FILE...     cut-ins against latency; each file is one whole turn
"""

import argparse
from collections import Counter
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from s2s import load_settings
from s2s.audio.files import read_audio
from s2s.contracts import LISTENING_RATE as RATE
from s2s.contracts import VAD_FRAME
from s2s.dialogue.events import ReplyAudio, ReplyPaused, Silenced, TurnReport
from s2s.dialogue.settings import Options
from tests.dialogue.simulation import ASK, COUNT, Simulation

PAUSES = (0.3, 0.6, 0.9, 1.2, 1.5)
PATIENCES = (0.6, 1, 1.5, 2)
STT_SECONDS, ANSWER_SECONDS = 0.11, 0.22
ROOM_TONE = np.random.default_rng(0).normal(0, 2e-4, 5 * RATE).astype(np.float32)


def room(seconds):
    return ROOM_TONE[: round(seconds * RATE)]


def remembering(model):
    """The same start of a turn is heard under every setting."""
    once = cache(lambda samples: model(np.frombuffer(samples, np.float32)))
    return lambda audio, *_: once(audio.tobytes())


class Bench:
    def __init__(self):
        settings = load_settings()
        self.vad, stt, turn = settings.vad.create(), settings.stt.create(), settings.turn.create()
        for handler in (self.vad, stt, turn):
            handler.load()
        self.stt, self.sound = (
            SimpleNamespace(transcribe=remembering(stt.transcribe)),
            remembering(turn.finished),
        )

    def call(self, options, sound=None):
        call = Simulation(COUNT * 3, remote=True, sound=sound, vad=self.vad, options=options)
        call.stt, call.stt_delay, call.llm_delay = self.stt, STT_SECONDS, ANSWER_SECONDS
        return call

    def overlaps(self, clips):
        outcomes = Counter()
        for name, clip in clips.items():
            call = self.call(Options(create_reply=False)).send(*ASK)
            call.feed(np.concatenate([room(2), clip, room(1.5)]))
            outcome = "stopped" if call.all(Silenced) else "resumed" if call.all(ReplyPaused) else "unnoticed"
            outcomes[outcome] += 1
            print(name, outcome)
        print(dict(outcomes))

    def pauses(self, clips):
        dice = np.random.default_rng(0)
        heads = [self.until_a_gap(clip, dice.uniform(0.25, 0.85)) for clip in clips.values()]
        print("patience  p50 ms  p95 ms  unprompted  " + "  ".join(f"{pause} s" for pause in PAUSES))
        for patience in PATIENCES:
            whole = [self.answer(clip, patience) for clip in clips.values()]
            latencies = [1000 * call.all(TurnReport)[-1].first_audio_latency for call in whole]
            p50, p95 = np.percentile(latencies, (50, 95), method="inverted_cdf")
            unprompted = np.mean(
                [len({audio.reply_id for audio in call.all(ReplyAudio)}) > 1 for call in whole]
            )
            waits = np.array([self.wait_after(head, patience) for head in heads])
            cut_ins = "  ".join(f"{np.mean(waits < pause):5.0%}" for pause in PAUSES)
            print(f"{patience:8}  {p50:6.0f}  {p95:6.0f}  {unprompted:10.0%}  {cut_ins}")

    def answer(self, clip, patience):
        call = self.call(Options(patience=patience), self.sound)
        call.llm.answer = "Very well."
        return call.feed(np.concatenate([room(0.5), clip, room(5)]))

    def wait_after(self, head, patience):
        """The shortest pause after these words in which the reply begins, although the speaker goes on."""
        ended, call = 0.5 + len(head) / RATE, self.answer(head, patience)
        noticing = 3 * VAD_FRAME / RATE
        return min((at - ended - noticing for at in call.times(ReplyAudio) if at > ended), default=np.inf)

    def until_a_gap(self, clip, share):
        """The clip up to the quietest moment near this share of its speech: mostly a gap between words."""
        detect, hop = self.vad.detector(), RATE // 50
        frames = clip[: len(clip) // VAD_FRAME * VAD_FRAME].reshape(-1, VAD_FRAME)
        first, *_, last = np.flatnonzero([detect(frame) > 0.5 for frame in frames]) * VAD_FRAME
        start = round(first + share * (last - first)) - 10 * hop
        cut = start + hop * int(clip[start : start + 20 * hop].reshape(-1, hop).std(axis=1).argmin()) + hop
        return clip[:cut] * np.minimum(1, np.arange(cut, 0, -1, dtype=np.float32) / (hop // 2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scenario", choices=["overlaps", "pauses"])
    parser.add_argument("files", nargs="+", type=Path)
    chosen = parser.parse_args()
    getattr(Bench(), chosen.scenario)({path: read_audio(path, RATE) for path in chosen.files})
