"""The command line's grammar. It imports nothing heavy, so that `--help` is instant."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from s2s.cli.terminal import complain


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)  # a command would take --conf, and nobody read it

    def error(self, message: str) -> NoReturn:
        complain(f"{message}. See `{self.prog} --help`.")
        self.exit(2)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    settings = _Parser(prog="s2s", add_help=False)
    settings.add_argument("--config", action="append", type=Path, metavar="FILE.toml", help="a settings file")
    settings.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="SECTION.KEY=VALUE",
        help="one setting; it overrides the file, and may be repeated",
    )
    parser = _Parser(
        prog="s2s",
        parents=[settings],
        description="A full-duplex speech-to-speech voice agent.",
        epilog="With no command it talks, or serves where there is no sound device.",
    )
    parser.set_defaults(module="start", speech_only=False)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name, help=purpose, description=f"s2s {name}: {purpose}.", parents=[settings]
        )
        added.set_defaults(module=name.replace(" ", "_"))
        return added

    talk = command("talk", "hold a conversation, by microphone or from a recording")
    talk.add_argument(
        "--input", type=Path, metavar="FILE", help="a recording to hear: WAV, FLAC, MP3, Ogg or M4A"
    )
    talk.add_argument("--output", type=Path, metavar="FILE", help="where to save the reply to --input")
    talk.add_argument("--url", help="talk to this Realtime server, and load no model here")
    talk.add_argument(
        "--tools",
        action="append",
        default=[],
        type=Path,
        metavar="FILE.py",
        help="offer this file's functions as tools; may be repeated",
    )
    talk.add_argument("--push-to-talk", action="store_true", help="listen only when the space bar says so")
    talk.add_argument("--record", type=Path, metavar="FILE.wav", help="save both sides, and the turn log")

    replay = command("replay", "take a recorded conversation's decisions again, and compare them")
    replay.add_argument("recording", type=Path, metavar="FILE.wav", help="made by talk --record")

    serve = command("serve", "serve the OpenAI Realtime API, and a page to talk to")
    serve.add_argument("--speech-only", action="store_true", help="load only the voice, and serve its routes")
    for key, meaning in (("host", "beyond loopback, needs a key"), ("port", "the port; 0 takes a free one")):
        as_setting = f"server.{key}={{}}".format
        serve.add_argument(
            f"--{key}", dest="set", action="append", type=as_setting, metavar=key.upper(), help=meaning
        )

    say = command("say", "speak a text")
    say.add_argument("text")
    say.add_argument("--output", type=Path, metavar="FILE", help="save the speech instead of playing it")

    command("voices", "list the voices that can be chosen")
    command("devices", "list the microphones and speakers")
    command("download", "fetch and convert the models, so that later starts need no network")
    command("config", "print the effective settings, with their meanings")
    command("doctor", "try every part, and name the fix for whatever fails")

    bench = command("bench", "measure voice-to-voice latency on this machine")
    bench.add_argument(
        "recordings",
        nargs="*",
        type=Path,
        help="files or folders, one turn to a file; with none, synthesised questions",
    )
    bench.add_argument("--turns", type=_count, metavar="N", help="use only the first N recordings")

    load = command("bench tts", "measure the voice's time to first audio under load")
    load.add_argument("--rps", nargs="+", type=_rate, default=[1], metavar="N", help="requests a second")
    load.add_argument("--seconds", type=_count, default=20, metavar="N", help="how long at each rate")
    for measuring in (bench, load):
        measuring.add_argument("--json", action="store_true", help="print the figures as JSON")

    # The settings are read apart from the rest, so that they count before the command as well as after it.
    general, rest = settings.parse_known_args(argv)
    if (two_words := " ".join(rest[:2])) in commands.choices:
        rest[:2] = [two_words]
    options = parser.parse_args(rest)
    options.config, *more = general.config or [None]
    if more:
        parser.error("give --config once, and change single settings with --set")
    options.set = general.set + options.set
    return options


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError("give a whole number from 1 up")
    return int(text)


def _rate(text: str) -> float:
    if not (text.replace(".", "", 1).isdecimal() and 0 < float(text) <= 1000):
        raise argparse.ArgumentTypeError("give a number above 0, up to 1000")
    return float(text)
