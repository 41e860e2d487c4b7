"""`s2s serve`."""

from argparse import Namespace
from contextlib import closing

from s2s.cli.terminal import note, progress, show
from s2s.config import Settings
from s2s.runtime.runtime import Runtime
from s2s.server.app import create_app, create_speech_app
from s2s.server.keys import read_key
from s2s.server.listener import Listener


def run(options: Namespace, settings: Settings) -> None:
    key = read_key(settings.server)
    with closing(Listener(settings.server, key)) as listener:
        if listener.exposed:
            note("Without TLS, the key and the sound cross the network in the clear. Set server.tls_cert.")
        (_serve_speech if options.speech_only else _serve_all)(listener, settings, key)


def _serve_all(listener: Listener, settings: Settings, key: str | None) -> None:
    with closing(Runtime.from_settings(settings)) as runtime:
        runtime.load(progress())
        listener.open(create_app(runtime, key, settings.server.origins))
        show(f"Listening on {listener.url('ws')}/v1/realtime\nTalk to it at {listener.url('http')}/")
        listener.serve()


def _serve_speech(listener: Listener, settings: Settings, key: str | None) -> None:
    ready = progress()
    with closing(settings.tts.create()) as tts:
        tts.load()
        ready("tts")
        listener.open(create_speech_app(tts, key, settings.server.origins))
        show(f"Listening on {listener.url('http')}/v1/audio/speech")
        listener.serve()
