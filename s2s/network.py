"""What every connection needs, whichever end of it we are."""

import logging
import os
from ipaddress import ip_address

from s2s.contracts import S2SError

OPENAI_HOST = "api.openai.com"
UNHEARD = logging.Logger("unheard", logging.CRITICAL)
"""For websockets, whose debug log would show the key and all that is said."""


def is_loopback(host: str) -> bool:
    """Judged by the name alone: anyone can make a name of theirs resolve to 127.0.0.1."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def key_to_send(variable: str, given: str | None = None) -> str:
    """The given key, or else the variable's. Empty if there is none."""
    key = (given or os.environ.get(variable, "")).strip()
    if not (key.isascii() and key.isprintable()):
        raise S2SError(f"The key ({variable}) holds characters that cannot be part of one.")
    return key


def bearer(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}
