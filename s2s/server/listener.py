"""The port, and uvicorn on it."""

import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import uvicorn
from starlette.types import ASGIApp
from websockets import http11

from s2s.config import ServerArguments
from s2s.contracts import S2SError
from s2s.network import is_loopback
from s2s.realtime.limits import MAX_APPEND_BYTES
from s2s.server.deadline import DeadlineProtocol
from s2s.server.keys import LONGEST_SECRET, check_address
from s2s.server.pings import PingingProtocol

_LONGEST_HEAD = 2 * LONGEST_SECRET


class Listener:
    """Takes its port at once, so that a clash shows before the models load, but opens it only in `open`."""

    def __init__(self, arguments: ServerArguments, key: str | None = None) -> None:
        self._arguments, host = arguments, arguments.host.strip("[]")
        check_address(host, key, arguments.api_key_env)
        _check_certificate(arguments)
        self.exposed = not (is_loopback(host) or arguments.tls_cert)
        """Whether its traffic can be read on the way."""
        with self._explained():
            # asyncio turns Nagle's delay off only for a socket that names its protocol.
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
            if os.name == "posix":
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._socket.bind((host, arguments.port))
        self.address = f"{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"

    def url(self, scheme: str) -> str:
        return f"{scheme}{'s' if self._arguments.tls_cert else ''}://{self.address}"

    def open(self, app: ASGIApp) -> None:
        with self._explained():
            self._socket.listen()
        http11.MAX_LINE_LENGTH = _LONGEST_HEAD  # websockets has no such setting for one server
        config = uvicorn.Config(
            app,
            http=DeadlineProtocol,
            ws=PingingProtocol,
            ws_max_size=2 * MAX_APPEND_BYTES,
            ws_per_message_deflate=False,  # audio hardly shrinks, and the models need the cores
            h11_max_incomplete_event_size=_LONGEST_HEAD,
            ssl_certfile=self._arguments.tls_cert,
            ssl_keyfile=self._arguments.tls_key,
            lifespan="off",
            proxy_headers=False,
            log_config=None,
            log_level="warning",
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)

    def serve(self) -> None:
        """Serve until `stop`, which closes the open sockets with 1012: restarting, so reconnect."""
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
            place = f"{self._arguments.host}, port {self._arguments.port}"
            advice = "Try another --host or --port."
            raise S2SError(f"Cannot listen on {place}: {error.strerror}. {advice}") from error


def _check_certificate(arguments: ServerArguments) -> None:
    def locked() -> NoReturn:
        raise S2SError("The TLS key has a passphrase. Save a copy without one, with `openssl pkey`.")

    if arguments.tls_cert is None:
        if arguments.tls_key:
            raise S2SError("server.tls_key needs its certificate, server.tls_cert.")
        return
    for name, path in (("tls_cert", arguments.tls_cert), ("tls_key", arguments.tls_key)):
        # The path is left out: it may be the key itself, pasted in the wrong place.
        if path and not os.access(path, os.R_OK):
            raise S2SError(f"server.{name} does not name a file that can be read.")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(arguments.tls_cert, arguments.tls_key, locked)
    except OSError as error:
        message = "server.tls_cert and server.tls_key must be a certificate and its own key, as PEM files."
        raise S2SError(message) from error
