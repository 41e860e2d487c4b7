"""`s2s voices`."""

from argparse import Namespace
from contextlib import closing

from s2s.cli.terminal import show
from s2s.config import Settings
from s2s.contracts import NamedVoice, NamedVoicesArguments


def run(_options: Namespace, settings: Settings) -> None:
    arguments = settings.tts.arguments
    named = arguments.voices if isinstance(arguments, NamedVoicesArguments) else {}
    with closing(settings.tts.create()) as tts:
        names = tts.voices
    for name in names:
        default = " (default)" if name == names[0] else ""
        show(f"{name:{max(map(len, names))}}  {_origin(named.get(name))}{default}")


def _origin(voice: NamedVoice | None) -> str:
    if voice is None:
        return "built in"
    if voice.recording:
        return f"cloned from {voice.recording}{'' if voice.recording.is_file() else ', which is missing'}"
    return f'designed as "{voice.description}"'
