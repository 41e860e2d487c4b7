"""`s2s serve`."""

import logging
import os
import re
import signal
import threading
import time
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

from s2s.cli.server_log import server_log
from s2s.cli.terminal import note, progress, show
from s2s.config import Settings
from s2s.contracts import S2SError
from s2s.runtime.runtime import Runtime
from s2s.server.app import App, create_app, create_speech_app
from s2s.server.keys import read_key
from s2s.server.listener import Listener

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_EXIT_SECONDS = 3
_ANY_ADDRESS = re.compile(r"(?<=//)(0\.0\.0\.0|\[::\])")
"""A server can listen there, but a browser cannot go there."""


def run(options: Namespace, settings: Settings) -> None:
    as_json = settings.server.log_format == "json"
    with server_log(settings.server.log_format):
        try:
            _run(settings, options.speech_only, *((log.info, log.info) if as_json else (note, show)))
        except S2SError as error:
            if not as_json:
                raise
            log.error("%s", error)
            raise SystemExit(1) from error


def _run(
    settings: Settings, speech_only: bool, note: Callable[[str], None], show: Callable[[str], None]
) -> None:
    key, ready = read_key(server := settings.server), progress(note)
    with closing(Listener(server, key)) as listener:
        if listener.exposed:
            note("Without TLS, the key and the sound cross the network in the clear. Set server.tls_cert.")
        web, socket = listener.url("http"), listener.url("ws")

        def serve(app: App, *banner: str) -> None:
            listener.open(app)
            signal.signal(signal.SIGTERM, lambda *_: setattr(app.admission, "draining", True))
            for line in banner:
                show(line)
            _serve_and_drain(listener, app, server.drain_seconds)

        if speech_only:
            with closing(settings.tts.create()) as tts:
                tts.load()
                ready("tts")
                serve(create_speech_app(tts, key, server), f"Listening on {web}/v1/audio/speech")
        else:
            with closing(Runtime.from_settings(settings)) as runtime:
                runtime.load(ready)
                app = create_app(runtime, key, server)
                note(f"Taking up to {app.admission.calls.limit} calls at a time (server.max_calls).")
                page = _ANY_ADDRESS.sub("THIS-MACHINE", web)
                serve(app, f"Listening on {socket}/v1/realtime", f"Talk to it at {page}/")


def _serve_and_drain(listener: Listener, app: App, drain_seconds: float) -> None:
    """The server has a thread of its own, so that Ctrl-C stays the command's, with its deadline."""
    admission = app.admission
    with ThreadPoolExecutor(thread_name_prefix="server") as pool:
        serving = pool.submit(listener.serve)

        def serve_until(over: Callable[[], bool]) -> None:
            while not over():
                if wait([serving], _POLL_SECONDS).done:
                    serving.result()  # raises whatever ended it
                    break

        try:
            serve_until(lambda: admission.draining)
            log.info("Draining for up to %g s. Under way: %d.", drain_seconds, admission.under_way)
            deadline = time.monotonic() + drain_seconds
            serve_until(lambda: not admission.under_way or time.monotonic() > deadline)
            log.info("Stopping. Told to reconnect: %d.", admission.under_way)
            _exit_at_the_latest(_EXIT_SECONDS)
        finally:
            listener.stop()


def _exit_at_the_latest(seconds: float) -> None:
    """A model that is stuck in a call would keep the process."""
    timer = threading.Timer(seconds, os._exit, [0])
    timer.daemon = True
    timer.start()
