"""Whatever the process is doing, Ctrl-C or SIGTERM ends it within two seconds."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_INTERRUPTED = 128 + signal.SIGINT
_GRACE_SECONDS = 1.2


@contextmanager
def ending_on_signals() -> Iterator[None]:
    """The main thread gets a `KeyboardInterrupt` and a moment to clean up."""
    signalled = threading.Event()
    alarm, watched = socket.socketpair()

    def interrupt(number: int, _frame: object) -> None:
        if not signalled.is_set():  # a second press would cut short the restoring of the terminal
            signalled.set()
            alarm.send(bytes([number]))  # an event loop may have taken the wake-up socket's place
            raise KeyboardInterrupt

    def watch() -> None:
        while signal.getsignal(watched.recv(1)[0]) is not interrupt:  # the server drains on SIGTERM
            pass
        time.sleep(_GRACE_SECONDS)
        os._exit(_INTERRUPTED)

    # Python runs a handler only between calls, and loading a model is one call of many seconds.
    alarm.setblocking(False)
    signal.set_wakeup_fd(alarm.fileno(), warn_on_full_buffer=False)
    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, interrupt)
        threading.Thread(target=watch, name="signals", daemon=True).start()
        yield
    finally:
        # Clean-up after a signal may raise anything, and the interpreter's own exit hangs or aborts
        # while a model is in a call.
        if signalled.is_set():
            os._exit(_INTERRUPTED)
