"""`s2s bench tts`."""

import json
from argparse import Namespace
from contextlib import closing

from s2s.bench.tts import chart, sweep
from s2s.cli.terminal import note, show
from s2s.config import Settings


def run(options: Namespace, settings: Settings) -> None:
    with closing(settings.tts.create()) as tts, closing(settings.stt.create()) as stt:
        tts.load()
        stt.load()
        note(f"Measuring for {options.seconds} s at each rate.")
        points = list(sweep(tts, stt, options.rps, options.seconds))
    show(json.dumps(points) if options.json else chart(points))
