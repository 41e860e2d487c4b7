"""Reaching a Realtime server: its address, its key and its certificate."""

import json
import logging
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import httpx2
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from s2s.client.translation import reason
from s2s.contracts import S2SError
from s2s.network import OPENAI_HOST, UNHEARD, bearer, is_loopback, key_to_send

log = logging.getLogger(__name__)

OPENING_TIME = 10
_SCHEMES = {"ws": "ws", "http": "ws", "wss": "wss", "https": "wss"}
_LARGEST_EVENT = 2**24


@dataclass(frozen=True)
class Server:
    url: str
    host: str
    name: str
    """For messages: the rest of a URL may hold a secret."""

    @classmethod
    def at(cls, url: str) -> "Server":
        """The address may be the page's, the API's base, or the socket's own."""
        try:
            parts = urlsplit(url.strip())
            scheme, host, _ = _SCHEMES[parts.scheme], parts.hostname, parts.port
            if not host or "@" in parts.netloc:
                raise ValueError
        except (KeyError, ValueError):
            raise S2SError(
                "The server's URL must look like wss://HOST:PORT or ws://HOST:PORT, with no password."
            ) from None
        scheme = "wss" if host == OPENAI_HOST else scheme
        path = parts.path.rstrip("/") or "/v1"
        path += "/realtime" if path.endswith("/v1") else ""
        return cls(parts._replace(scheme=scheme, path=path, fragment="").geturl(), host, parts.netloc)

    @contextmanager
    def connected(self, key: str | None, variable: str, extensions: list[str]) -> Iterator[ClientConnection]:
        """Without `key`, it is read from `variable`; only OpenAI gets OpenAI's."""
        variable, url = "OPENAI_API_KEY" if self.host == OPENAI_HOST else variable, self.url
        key = key_to_send(variable, key)
        if self.host != OPENAI_HOST:
            url += f"{'&' if '?' in url else '?'}extensions={','.join(extensions)}"
        secure = url.startswith("wss")
        if not (secure or is_loopback(self.host)):
            log.warning(
                "The connection to %s is not encrypted. Use wss:// unless you trust the network.", self.name
            )
        with ExitStack() as stack:
            with self._explained(variable):
                opening = connect(
                    url,
                    ssl=httpx2.create_ssl_context() if secure else None,
                    additional_headers=bearer(key),
                    proxy=None if is_loopback(self.host) else True,
                    compression=None,
                    open_timeout=OPENING_TIME,
                    close_timeout=1,
                    max_size=_LARGEST_EVENT,
                    logger=UNHEARD,
                )
                socket = stack.enter_context(opening)
            yield socket

    def failure(self, what: str) -> S2SError:
        return S2SError(f"The server at {self.name} {' '.join(what.split())[:400]}")

    @contextmanager
    def _explained(self, variable: str) -> Iterator[None]:
        try:
            yield
        except InvalidStatus as error:
            status, why = error.response.status_code, "Check the URL."
            if status == 401:  # its text may quote part of the key
                raise self.failure(f"wants a valid key in {variable}.") from None
            with suppress(ValueError, AttributeError):
                why = reason(json.loads(error.response.body))
            raise self.failure(f"answered {status}. {why}") from None
        except ssl.SSLCertVerificationError as error:
            advice = "If you made it yourself, name its file in SSL_CERT_FILE."
            raise self.failure(
                f"has a certificate that is not trusted ({error.verify_message}). {advice}"
            ) from None
        except (OSError, WebSocketException, ValueError) as error:
            advice = "Check that it runs, and whether it wants ws:// or wss://."
            raise self.failure(f"cannot be reached ({error}). {advice}") from None
