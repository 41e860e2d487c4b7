"""`s2s serve`."""

from argparse import Namespace
from contextlib import closing

from s2s.cli.terminal import progress, show
from s2s.config import Settings
from s2s.runtime.runtime import Runtime
from s2s.server.app import create_app
from s2s.server.listener import Listener


def run(_options: Namespace, settings: Settings) -> None:
    listener = Listener(settings.server)
    with closing(Runtime.from_settings(settings)) as runtime:
        runtime.load(progress())
        listener.open(create_app(runtime))
        show(f"Listening on ws://{listener.address}/v1/realtime")
        listener.serve()
