"""The line to a server that speaks OpenAI's API: its key, its connections, and its failures in words."""

import asyncio
import re
import threading
import time
from collections.abc import Coroutine, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import Field

from s2s.contracts import Busy, S2SError
from s2s.network import OPENAI_HOST, UNHEARD, bearer, is_loopback, key_to_send

if TYPE_CHECKING:
    import httpx2
    from websockets.asyncio.client import ClientConnection

T = TypeVar("T")

BaseURL = Annotated[str, Field(pattern=r"^https?://[^\s/@?#]+(/[^\s?#]*)?$")]
Variable = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]

_KEEP_ALIVE_S = 30
_WARM_S = 25  # a connection is counted on for a little less than it is kept
_LONGEST_REFUSAL = 1 << 14


class Refused(S2SError):
    """The server finds fault with the request itself, so it may take one that is worded otherwise."""


class RemoteServer:
    """Requests run on an event loop of their own, where cancelling one closes its connection at once.

    `section` is "llm", "stt" or "tts". It names the settings in messages, and the key's usual variable.
    """

    def __init__(self, section: str, base_url: str, api_key_env: str | None, timeout: float) -> None:
        import httpx2

        self._section, self.timeout = section, timeout
        try:
            self._url = url = httpx2.URL(base_url.rstrip("/") + "/")
        except httpx2.InvalidURL as error:
            raise S2SError(f"{section}.base_url is wrong: {error}.") from None
        self.is_openai = url.host == OPENAI_HOST
        if self.is_openai and url.scheme != "https":
            raise S2SError(f"{section}.base_url must start with https, or the key would travel in the clear.")
        self._variable = api_key_env or ("OPENAI_API_KEY" if self.is_openai else f"{section.upper()}_API_KEY")
        self._key = key_to_send(self._variable)
        if not self._key and (self.is_openai or api_key_env):
            raise S2SError(
                f"The {section.upper()} server needs a key: set {self._variable} in the environment."
            )
        self._headers = bearer(self._key)
        self._local = is_loopback(url.host)  # a proxy must not be shown its key
        self.client = httpx2.AsyncClient(
            base_url=url,
            headers=self._headers,
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=_KEEP_ALIVE_S),
            timeout=timeout,
            mounts={f"all://{url.netloc.decode()}": None} if self._local else None,
        )
        self._warm_until = 0.0
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, name=f"{section}-requests", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Cancel what is under way, and hang up."""
        if self._thread.is_alive():
            self.start(self._hang_up()).result()
            self.loop.call_soon_threadsafe(self.loop.stop)
            self._thread.join()
            self.loop.close()

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return self.start(work).result()
        except CancelledError:
            raise self.failure("was hung up on") from None

    def warm(self) -> None:
        """Shake hands with a distant server ahead of a request. No words are sent."""
        if self._url.scheme == "https" and time.monotonic() > self._warm_until:
            self._warm_until = time.monotonic() + _WARM_S
            self.start(self._shake_hands())

    def cool(self) -> None:
        """A request was abandoned, and its connection went with it."""
        self._warm_until = 0

    async def socket(self, path: str, protocol: str) -> "ClientConnection":
        from websockets import Subprotocol
        from websockets.asyncio.client import connect

        class WithoutRedirects(connect):
            def process_redirect(self, exc: Exception) -> Exception:
                return exc

        return await WithoutRedirects(
            "ws" + str(self._url.join(path)).removeprefix("http"),
            subprotocols=[Subprotocol(protocol)],
            additional_headers=self._headers,
            proxy=None if self._local else True,
            compression=None,
            open_timeout=self.timeout,
            close_timeout=0.5,
            logger=UNHEARD,
        )

    async def check(self, response: "httpx2.Response") -> None:
        """Raise what a response that is no success says."""
        if response.is_success:
            self._warm_until = time.monotonic() + _WARM_S
            return
        status, said = response.status_code, b""
        async for part in response.aiter_bytes():
            if len(said := said + part) > _LONGEST_REFUSAL:
                break
        if status == 401:  # its text may quote part of the key
            raise self.failure(f"wants a valid key in {self._variable}")
        kind = {400: Refused, 422: Refused, 429: Busy, 503: Busy}.get(status, S2SError)
        raise self.failure(f"answered {status}: {said.decode(errors='replace')}", kind)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn whatever a slow, absent or garbled server causes into one line."""
        import httpx2
        from websockets import WebSocketException

        section = self._section
        try:
            yield
        except (TimeoutError, httpx2.TimeoutException):
            raise self.failure(f"said nothing for {self.timeout:g} s ({section}.timeout)") from None
        except (httpx2.ConnectError, OSError) as error:
            raise self.failure(f"cannot be reached ({error}); start it, or mend {section}.base_url") from None
        except (
            httpx2.HTTPError,
            WebSocketException,
            ValueError,
            LookupError,
            AttributeError,
            TypeError,
        ) as error:
            raise self.failure(f"sent a broken reply: {str(error) or type(error).__name__}") from None

    def failure(self, what: str, kind: type[S2SError] = S2SError) -> S2SError:
        """`what` may quote the server after its first clause. That, and the address, are only logged."""
        what = what.replace(self._key, "[key]") if self._key else what
        line = "".join(filter(str.isprintable, " ".join(what.split())))[:300].rstrip(".")
        server, gist = f"The {self._section.upper()} server", re.split(r"[:;] | \(", line)[0]
        error = kind(f"{server} at {self._url.netloc.decode()} {line}.")
        error.public = f"{server} {gist}."
        return error

    async def _shake_hands(self) -> None:
        with suppress(S2SError), self.explained():  # the request will report it
            await self.client.head("models")

    async def _hang_up(self) -> None:
        while requests := asyncio.all_tasks() - {asyncio.current_task()}:
            for request in requests:
                request.cancel()
            await asyncio.gather(*requests, return_exceptions=True)
        await self.client.aclose()
