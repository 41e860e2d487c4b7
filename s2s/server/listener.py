"""The port, and uvicorn on it."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from s2s.config import ServerArguments
from s2s.contracts import S2SError
from s2s.realtime.client_events import MAX_APPEND_BYTES
from s2s.server.guard import is_loopback


class Listener:
    """Takes its port at once, so that a clash shows before the models load, but opens it only in `open`."""

    def __init__(self, arguments: ServerArguments) -> None:
        host, self._port = arguments.host.strip("[]"), arguments.port
        if not is_loopback(host):
            raise S2SError(
                f"The server has no keys, so it listens on loopback only: use 127.0.0.1, not {host!r}."
            )
        with self._explained():
            # asyncio turns Nagle's delay off only for a socket that names its protocol.
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
            if os.name == "posix":
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._socket.bind((host, self._port))
        self.address = f"{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"

    def open(self, app: ASGIApp) -> None:
        with self._explained():
            self._socket.listen()
        config = uvicorn.Config(
            app,
            ws="websockets-sansio",
            ws_max_size=2 * MAX_APPEND_BYTES,
            ws_per_message_deflate=False,  # audio hardly shrinks, and the models need the cores
            lifespan="off",
            proxy_headers=False,
            log_config=None,
            log_level="warning",
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)

    def serve(self) -> None:
        """Serve until a signal or `stop`."""
        self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True

    def close(self) -> None:
        self._socket.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise S2SError(
                f"Cannot listen on port {self._port}: {error.strerror}. Try another --port."
            ) from error
