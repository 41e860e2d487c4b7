"""A session on a Realtime server, which behaves as a local one does."""

import json
import logging
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection

from s2s.client.connection import OPENING_TIME, Server
from s2s.client.translation import Translator, client_event, reason, session_update
from s2s.contracts import LISTENING_RATE, Audio, S2SError
from s2s.dialogue import events
from s2s.dialogue.commands import CancelReply, Command, CommitAudio, CreateReply
from s2s.dialogue.settings import Options
from s2s.realtime.audio import PCM, Encoder
from s2s.realtime.wire import WIRE_RATE, Json

log = logging.getLogger(__name__)

SETTLING_TIME = 1.0
"""The protocol has no word for idle. A server with nothing under way is taken to be so after this long."""
LONGEST_WAIT = 30.0
"""Seconds for which a turn or a reply may show no progress."""
_HARMLESS = {"response_cancel_not_active", "input_audio_buffer_commit_empty"}
_ALREADY_ACTIVE = "conversation_already_has_active_response"
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError)


class RemoteSession:
    """One thread writes to the socket and one reads, so that no caller waits for the network."""

    def __init__(self, server: Server, socket: ClientConnection, options: Options) -> None:
        self._server, self._socket = server, socket
        self._translator = Translator(options)
        self._encoder = Encoder(PCM, LISTENING_RATE)
        self._outbox: queue.SimpleQueue[Json | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._closing = False
        self._is_s2s = False
        self._user_speaks = self._asked = self._replying = False
        self._untranscribed: set[str] = set()
        self._deferred: Json | None = None
        self._active_at = self._plays_until = 0.0
        self._watched = False
        self._reader: threading.Thread | None = None
        self._configure(options)

    def start(self, listener: Callable[[events.Event], None]) -> None:
        threading.Thread(target=self._write, name="remote-out", daemon=True).start()
        self._reader = threading.Thread(target=self._read, args=[listener], name="remote-in", daemon=True)
        self._reader.start()

    def hear(self, samples: Audio, echo: bool = False) -> None:
        with self._lock:
            self._append(self._encoder.push(samples), echo)

    def send(self, command: Command) -> None:
        event = client_event(command)
        with self._lock:
            self._active_at = time.monotonic()
            if isinstance(command, CommitAudio):
                self._append(self._encoder.flush(), echo=False)
            elif isinstance(command, CancelReply):
                self._deferred, self._plays_until = None, 0.0
            elif isinstance(command, CreateReply):
                # Ours holds a request until both sides are quiet. Others refuse it, or talk over the user.
                if not self._is_s2s and (self._asked or self._replying or self._user_speaks):
                    self._deferred = event
                    return
                self._asked = True
            self._outbox.put(event)

    def wait_idle(self, timeout: float) -> bool:
        time.sleep(timeout)
        with self._lock:
            now = time.monotonic()
            if not self._watched:  # the input's last word may still be on its way
                self._watched, self._active_at = True, now
            busy = self._user_speaks or self._asked or self._replying or self._untranscribed
            return now > max(self._plays_until, self._active_at + (LONGEST_WAIT if busy else SETTLING_TIME))

    def close(self) -> None:
        self._closing = True
        self._outbox.put(None)
        self._socket.close()
        if self._reader:
            self._reader.join(1)

    def _configure(self, options: Options) -> None:
        deadline, event = time.monotonic() + OPENING_TIME, Json(type="")
        try:
            with suppress(ConnectionClosed):  # the server's last events say why
                self._socket.send(json.dumps(session_update(options)))
            while event["type"] != "session.updated":
                event = json.loads(self._socket.recv(deadline - time.monotonic()))
                self._is_s2s |= event["type"].startswith("s2s.")
                if options.tools and event.get("calls_tools") is False:
                    raise self._server.failure("has an LLM that cannot call tools. Change its llm.model.")
                if event["type"] == "error":
                    raise self._server.failure(f"refused the session: {reason(event)}")
        except ConnectionClosed as error:
            raise self._hung_up(error) from None
        except (TimeoutError, *_UNREADABLE):
            raise self._server.failure("does not speak the Realtime protocol.") from None

    def _append(self, audio: str, echo: bool) -> None:
        if audio:
            flag = {"echo": True} if echo and self._is_s2s else {}
            self._outbox.put({"type": "input_audio_buffer.append", "audio": audio, **flag})

    def _write(self) -> None:
        with suppress(ConnectionClosed):  # the reader reports it; pings end a link that has stalled
            while event := self._outbox.get():
                self._socket.send(json.dumps(event))

    def _read(self, listener: Callable[[events.Event], None]) -> None:
        failure: Exception | None
        try:
            while True:
                for event in self._translate(self._socket.recv()):
                    listener(event)  # first, so that a tool has started before its reply counts as over
                    with self._lock:
                        self._follow(event)
        except ConnectionClosed as error:
            failure = None if self._closing else self._hung_up(error)
        except Exception as error:
            failure = error
        listener(events.Closed(failure))

    def _translate(self, message: str | bytes) -> list[events.Event]:
        try:
            event = json.loads(message)
            if event["type"] == "error":
                self._note_error(event)
            return list(self._translator.read(event))
        except _UNREADABLE as error:
            raise self._server.failure(f"sent an event that cannot be read: {error!r}.") from None

    def _note_error(self, event: Json) -> None:
        code = event["error"].get("code")
        if code not in _HARMLESS:
            self._asked = False
            if code != _ALREADY_ACTIVE:
                log.warning("%s", self._server.failure(f"says: {reason(event)}"))

    def _follow(self, event: events.Event) -> None:
        self._active_at = now = time.monotonic()
        match event:
            case events.SpeechStarted() | events.SpeechStopped():
                self._user_speaks = isinstance(event, events.SpeechStarted)
            case events.TurnCommitted(item_id):
                self._untranscribed.add(item_id)
            case events.Transcribed(item_id):
                self._untranscribed.discard(item_id)
            case events.ReplyStarted():  # one that starts unasked sees all that a waiting request would
                self._deferred = self._deferred if self._asked else None
                self._asked, self._replying = False, True
            case events.ReplyAudio(_, samples):
                self._plays_until = max(self._plays_until, now) + len(samples) / WIRE_RATE
            case events.Silenced():
                self._plays_until = 0.0
            case events.ReplyEnded():
                self._replying = False
                if self._deferred and not self._user_speaks:
                    self._outbox.put(self._deferred)
                    self._asked = True
                self._deferred = None

    def _hung_up(self, error: ConnectionClosed) -> S2SError:
        why = error.rcvd.reason if error.rcvd else "the connection was lost"
        return self._server.failure(f"ended the conversation{f': {why}' if why else ''}.")
