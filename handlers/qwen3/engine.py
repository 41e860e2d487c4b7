"""The engine's thread, and the calls that any other thread may make to it."""

import logging
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from .config import Qwen3Error
from .scheduler import Device, Scheduler
from .stream import Stream

log = logging.getLogger(__name__)


class Full(Qwen3Error):
    pass


class Engine:
    def __init__(self, device: Device, capacity: int) -> None:
        self.capacity = capacity
        self._admitted: set[Stream] = set()
        self._lock = threading.Lock()
        self._closed = False
        self._scheduler = Scheduler(device, capacity, time.monotonic, on_free=self._admitted.discard)
        self._inbox: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="qwen3", daemon=True)
        self._thread.start()

    def open(self, stream: Stream) -> None:
        with self._lock:
            if self._closed:
                raise Qwen3Error("the speech engine is closed")
            if len(self._admitted) >= self.capacity:
                raise Full(f"the speech engine is already speaking its limit of {self.capacity} utterances")
            self._admitted.add(stream)
            self._inbox.put(lambda: self._scheduler.add(stream))

    def tell(self, stream: Stream, change: Callable[[], None]) -> None:
        """Makes a change to the stream between two steps."""
        if stream in self._admitted:
            self._inbox.put(change)

    def cancel(self, stream: Stream) -> None:
        with self._lock:  # the place is free now, because the inbox keeps the order
            self.tell(stream, lambda: self._scheduler.end(stream))
            self._admitted.discard(stream)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._inbox.put(None)
        self._thread.join()

    def _run(self) -> None:
        busy = False
        while True:
            try:
                while not busy or not self._inbox.empty():
                    if (command := self._inbox.get()) is None:
                        self._scheduler.end_all(Qwen3Error("the speech engine was closed"))
                        return
                    busy = True
                    command()
                busy = self._scheduler.step()
            except Exception as error:
                log.exception("A step of Qwen3-TTS failed")
                self._scheduler.end_all(error)
