import http.client
import socket
from contextlib import closing

import pytest

from s2s.config import ServerArguments
from s2s.contracts import S2SError
from s2s.server.listener import Listener
from tests.fakes import fake_handlers
from tests.server.serving import serving

UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    "Sec-WebSocket-Version": "13",
}


@pytest.fixture(scope="module")
def address():
    with serving(fake_handlers()) as address:
        yield address


def statuses(address, headers):
    """Of the WebSocket route, and of a plain request for a route that does not exist."""

    def status(path, headers):
        with closing(http.client.HTTPConnection(address)) as connection:
            connection.request("GET", path, headers=headers)
            return connection.getresponse().status

    return status("/v1/realtime", UPGRADE | headers), status("/absent", headers)


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Host": "LOCALHOST:1"},
        {"Host": "[::1]:1"},
        {"Host": "localhost:1", "Origin": "http://localhost:1"},
    ],
)
def test_local_programs_and_the_servers_own_origin_are_served(address, headers):
    assert statuses(address, headers) == (101, 404)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://site.example"},
        {"Origin": "null"},
        {"Host": "localhost:1", "Origin": "http://localhost:2"},
        {"Host": "site.example:1", "Origin": "http://site.example:1"},
        {"Host": "127.0.0.1.site.example"},
        {"Host": "[::1"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_other_pages_and_host_names_are_refused_on_every_route(address, headers):
    assert statuses(address, headers) == (403, 403)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "site.example"])
def test_it_listens_on_loopback_only(host):
    with pytest.raises(S2SError, match="loopback only"):
        Listener(ServerArguments(host=host, port=0))


def test_the_port_is_shut_until_it_is_opened():
    with closing(Listener(ServerArguments(port=0))) as listener, pytest.raises(ConnectionRefusedError):
        socket.create_connection(listener.address.split(":"))


def test_a_port_in_use_is_named(address):
    port = int(address.split(":")[1])
    with pytest.raises(S2SError, match=f"port {port}: .*--port"):
        Listener(ServerArguments(port=port))
