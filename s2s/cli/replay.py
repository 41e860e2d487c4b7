"""`s2s replay`."""

from argparse import Namespace

from s2s.cli.terminal import note, show
from s2s.cli.transcript import Transcript
from s2s.client.replay import replay
from s2s.config import Settings
from s2s.contracts import S2SError


def run(options: Namespace, _settings: Settings) -> None:
    replayed = replay(options.recording, transcript := Transcript(note))
    transcript.end_line()
    if replayed.difference:
        raise S2SError(f"The replay went another way: {replayed.difference}")
    show(f"The same {replayed.decisions} decisions, in {replayed.steps} steps.")
