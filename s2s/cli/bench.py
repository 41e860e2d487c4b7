"""`s2s bench`."""

import json
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from s2s.audio.files import SUFFIXES, read_audio
from s2s.audio.resample import resample
from s2s.audio.speech import synthesise
from s2s.bench.turns import Trial, chart, measure, milliseconds, summary
from s2s.cli.terminal import note, progress, show, stop_logging_turns
from s2s.config import Settings
from s2s.contracts import LISTENING_RATE, S2SError
from s2s.runtime.runtime import Runtime

_QUESTIONS = (
    "What is the capital of France?",
    "Can you suggest a name for my new puppy?",
    "I would like to learn to play the guitar.",
    "How many days are there in a leap year?",
    "Tell me something interesting about the moon.",
)


def run(options: Namespace, settings: Settings) -> None:
    paths = list(_files(options.recordings))[: options.turns]
    recordings = {str(path): read_audio(path, LISTENING_RATE) for path in paths}
    stop_logging_turns()
    trials: list[Trial] = []
    with closing(Runtime.from_settings(settings)) as runtime:
        runtime.load(progress())
        if not recordings:
            note("No recordings were given, so the questions are synthesised. Real voices are harder.")
            tts = runtime.handlers.tts
            for question in _QUESTIONS[: options.turns]:
                recordings[question] = resample(synthesise(tts, question), tts.sample_rate, LISTENING_RATE)
        for name, recording in recordings.items():
            trials.append(trial := measure(runtime, recording))
            outcome = f"{milliseconds(trial.report.first_audio_latency)} ms" if trial.report else "no reply"
            note(f"{len(trials)}/{len(recordings)} {name} {outcome}")
    if not any(trial.report for trial in trials):
        raise S2SError("No recording got a reply. Check that they hold speech, then try `s2s doctor`.")
    figures = summary(trials)
    show(json.dumps(figures) if options.json else chart(figures))


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path
        elif found := sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in SUFFIXES):
            yield from found
        else:
            raise S2SError(f"The folder {path} holds no recordings ({', '.join(SUFFIXES)}).")
