"""A conversation with a Realtime server. No model runs here."""

import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from s2s.client.connection import Server
from s2s.client.conversation import Conversation, Line
from s2s.client.remote_session import RemoteSession
from s2s.client.tools import Function
from s2s.config import Settings, load_settings
from s2s.contracts import AudioStreamer
from s2s.dialogue.events import Event
from s2s.dialogue.settings import Options
from s2s.realtime.wire import WIRE_RATE


class RemotePipeline(Conversation):
    """Of `settings`, it uses the devices, the key's variable, and the instructions if they are set."""

    def __init__(
        self,
        url: str,
        *,
        api_key: str | None = None,
        audio_streamer: AudioStreamer | None = None,
        tools: Iterable[Function] = (),
        options: Options | None = None,
        record: Path | str | None = None,
        settings: Settings | None = None,
        on_event: Callable[[Event], None] | None = None,
    ) -> None:
        settings, options = settings or load_settings(), options or Options()
        if options.instructions is None and "instructions" in settings.conversation.model_fields_set:
            options = replace(options, instructions=settings.conversation.instructions)
        super().__init__(settings, audio_streamer, tools, options, record, on_event)
        self._server = Server.at(url)
        self._key, self._key_variable = api_key, settings.server.api_key_env
        self._session: RemoteSession | None = None
        self._connection = ExitStack()

    def load(self, progress: Callable[[str], None] | None = None) -> None:
        if self._session is None:
            # Asking for the voices makes our own server show itself before the first word.
            extensions = ["voices", "playback", "timings", *(["captions"] if self._options.captions else [])]
            with ExitStack() as stack:
                socket = stack.enter_context(
                    self._server.connected(self._key, self._key_variable, extensions)
                )
                self._session = stack.enter_context(
                    closing(RemoteSession(self._server, socket, self._options))
                )
                self._connection = stack.pop_all()
            if progress:
                progress(self._server.name)

    @property
    def _rate(self) -> int:
        return WIRE_RATE

    def _open(self) -> Line:
        assert self._session
        self._session.start(self._note_and_relay)
        return self._session

    def _close(self) -> None:
        self._connection.close()

    def _note_and_relay(self, event: Event) -> None:
        if self._recorder:
            self._recorder.note(now=time.monotonic(), effects=[event])
        self._relay(event)
