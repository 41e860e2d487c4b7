"""The server's API key, and the short-lived secrets that are signed with it.

A secret holds all that there is to know about it, so any server with the same key honours it.
"""

import hashlib
import hmac
import json
import os
import re
import secrets
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import dataclass

from pydantic import TypeAdapter

from s2s.config import ServerArguments
from s2s.contracts import S2SError
from s2s.network import is_loopback
from s2s.realtime.wire import Json

LONGEST_SECRET = 32_000
"""Characters. A secret travels in a header, so it has to fit in one."""
_PREFIX = "ek_"
_FIELDS = TypeAdapter(tuple[str, int, Json])
_SHORTEST_KEY = 16
_LARGEST = 2 << 20


def read_key(arguments: ServerArguments) -> str | None:
    variable = arguments.api_key_env
    key = os.environ.get(variable, "").strip()
    if not key and variable != ServerArguments().api_key_env:
        raise S2SError("The variable that server.api_key_env names holds no key.")
    if not re.fullmatch(r"[!-~]*", key):
        raise S2SError(f"The key in {variable} cannot be sent in a header. Use ASCII, with no spaces.")
    return key or None


def check_address(host: str, key: str | None, variable: str) -> None:
    if not is_loopback(host) and len(key or "") < _SHORTEST_KEY:
        raise S2SError(
            f"Other machines could reach {host!r}, so the server needs an API key of {_SHORTEST_KEY} "
            f"characters or more: export {variable}=$(openssl rand -hex 16)"
        )


@dataclass(frozen=True)
class Secret:
    expires_at: int
    session: Json


class Keys:
    """Without a key, secrets still carry their sessions, but anyone could have made them."""

    def __init__(self, key: str | None) -> None:
        self.required = key is not None
        self._key = (key or "").encode()
        # Whoever holds a secret can try keys against its signature at leisure. This makes each try slow.
        self._signing_key = hashlib.pbkdf2_hmac("sha256", self._key, b"s2s secrets", 200_000) if key else b""

    def is_key(self, text: str) -> bool:
        return self.required and hmac.compare_digest(text.encode(), self._key)

    def sign(self, secret: Secret) -> str:
        fields = [secrets.token_hex(4), secret.expires_at, secret.session]
        packed = zlib.compress(json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode(), 9)
        return self._signed(_PREFIX + _text(packed))

    def verify(self, text: str) -> Secret | None:
        """The secret that the text spells, expired or not, if this key signed it."""
        body = text.rpartition(".")[0]
        if not hmac.compare_digest(text.encode(), self._signed(body).encode()):
            return None
        try:  # without a key, anyone can sign anything
            packed = urlsafe_b64decode(body.removeprefix(_PREFIX) + "==")
            _, expires_at, session = _FIELDS.validate_json(zlib.decompressobj().decompress(packed, _LARGEST))
        except (ValueError, zlib.error):
            return None
        return Secret(expires_at, session)

    def _signed(self, body: str) -> str:
        return f"{body}.{_text(hmac.digest(self._signing_key, body.encode(), 'sha256'))}"


def _text(data: bytes) -> str:
    """A subprotocol may not hold `=` or `/`."""
    return urlsafe_b64encode(data).decode().rstrip("=")
