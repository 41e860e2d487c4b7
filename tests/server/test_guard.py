import http.client
import json
import socket
import zlib
from base64 import urlsafe_b64encode
from contextlib import closing

import pytest
from starlette.routing import Mount, Router

from s2s.server.keys import Keys
from tests.fakes import fake_handlers
from tests.server.serving import serving

KEY = "a-key-for-the-tests"
LISTED, OTHER = "https://app.example", "https://site.example"
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    "Sec-WebSocket-Version": "13",
}
SERVED = [101, 101, 200]


@pytest.fixture(scope="module")
def keyless():
    with serving(fake_handlers(), origins=[LISTED]) as address:
        yield address


@pytest.fixture(scope="module")
def keyed():
    with serving(fake_handlers(), KEY, origins=[LISTED]) as address:
        yield address


def ask(address, method, path, headers, body=None):
    with closing(http.client.HTTPConnection(address)) as connection:
        connection.request(method, path, body and json.dumps(body), headers)
        response = connection.getresponse()
        response.content = response.read()
        return response


def say(address, headers):
    return ask(address, "POST", "/v1/audio/speech", headers, {"input": "Hi.", "response_format": "pcm"})


def mint(address, headers):
    return ask(address, "POST", "/v1/realtime/client_secrets", headers)


def models(address, headers):
    """The status of each route that runs a model."""
    sockets = [
        ask(address, "GET", path, UPGRADE | headers) for path in ("/v1/realtime", "/v1/audio/speech/ws")
    ]
    return [response.status for response in (*sockets, say(address, headers))]


def public(address, headers):
    return {ask(address, "GET", path, headers).status for path in ("/", "/static/main.js", "/health")}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def secret_of(address, headers):
    return json.loads(mint(address, headers).content)["value"]


@pytest.mark.parametrize(
    "headers",
    [
        {},
        bearer("whatever-the-client-insists-on"),
        bearer("ek_made_up"),
        {"Host": "LOCALHOST:1"},
        {"Host": "[::1]:1"},
        {"Host": "localhost:1", "Origin": "http://localhost:1"},
        {"Origin": LISTED, "Sec-Fetch-Site": "cross-site"},
    ],
)
def test_without_a_key_programs_and_own_and_listed_pages_are_served(keyless, headers):
    assert (models(keyless, headers), public(keyless, headers)) == (SERVED, {200})


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": OTHER},
        {"Origin": "null"},
        {"Origin": f"{LISTED}.site.example"},
        {"Origin": OTHER} | bearer(""),
        {"Origin": OTHER} | bearer(KEY),
        {"Host": "localhost:1", "Origin": "http://localhost:2"},
        {"Host": "site.example:1", "Origin": "http://site.example:1"},
        {"Host": "site.example", "Origin": LISTED},
        {"Host": "127.0.0.1.site.example"},
        {"Host": "[::1"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
    ],
)
def test_without_a_key_other_pages_and_host_names_are_refused_on_every_route(keyless, headers):
    assert {*models(keyless, headers), *public(keyless, headers), mint(keyless, headers).status} == {403}


def test_a_keyless_servers_secret_lets_nobody_in(keyless, keyed):
    secret = bearer(secret_of(keyless, {}))
    assert models(keyless, secret) == SERVED
    assert set(models(keyless, secret | {"Origin": OTHER})) == {403}
    assert set(models(keyed, secret)) == {401}


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Origin": LISTED},
        bearer(""),
        bearer(KEY[:-1]),
        bearer(KEY + "é"),
        {"Authorization": KEY},
        {"Sec-WebSocket-Protocol": "realtime, openai-insecure-api-key.wrong"},
        {
            "Origin": LISTED,
            "Access-Control-Request-Method": "POST",
            "Access-Control-Request-Headers": "authorization",
        },
    ],
)
def test_with_a_key_no_model_runs_without_it(keyed, headers):
    assert {*models(keyed, headers), mint(keyed, headers).status} == {401}
    assert public(keyed, headers) == {200}
    refused = say(keyed, headers).content
    assert json.loads(refused)["error"]["code"] == "invalid_api_key"
    assert KEY[:-1].encode() not in refused


def test_a_route_is_private_unless_it_is_known_to_be_public(keyed):
    for path in ("/absent", "/static/../v1/realtime", f"/v1/realtime?api_key={KEY}"):
        assert ask(keyed, "GET", path, UPGRADE).status == ask(keyed, "GET", path, {}).status == 401


@pytest.mark.parametrize("place", [{}, {"Origin": OTHER}, {"Host": "voice.example"}])
def test_the_key_or_a_secret_is_good_from_anywhere(keyed, place):
    for token in (KEY, secret_of(keyed, bearer(KEY))):
        assert models(keyed, place | {"Authorization": f"bearer  {token}"}) == SERVED
        offered = {"Sec-WebSocket-Protocol": f"realtime, openai-insecure-api-key.{token}, an-sdk.1"}
        response = ask(keyed, "GET", "/v1/realtime", UPGRADE | place | offered)
        assert (response.status, response.headers["Sec-WebSocket-Protocol"]) == (101, "realtime")


def test_with_a_key_other_pages_without_it_are_refused_on_every_route(keyed):
    for headers in ({"Origin": OTHER}, {"Origin": OTHER} | bearer("wrong")):
        assert {*models(keyed, headers), *public(keyed, headers)} == {403}


def test_its_own_page_loads_behind_a_proxy_that_ends_tls(keyed):
    assert public(keyed, {"Host": "voice.example", "Origin": "https://voice.example"}) == {200}


def test_a_link_from_another_site_opens_the_page_and_nothing_else(keyless):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert public(keyless, link) == {200}
    assert set(models(keyless, link)) == {403}


def test_only_pages_that_are_let_in_may_read_answers(keyless, keyed):
    def readable(response):
        return response.status, response.headers["Access-Control-Allow-Origin"]

    def preflight(address, origin, sends):
        asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": sends}
        return readable(ask(address, "OPTIONS", "/v1/audio/speech", asks | {"Origin": origin}))

    assert (
        preflight(keyless, LISTED, "content-type")
        == preflight(keyed, LISTED, "content-type")
        == (200, LISTED)
    )
    assert (
        preflight(keyless, OTHER, "authorization") == preflight(keyed, OTHER, "content-type") == (403, None)
    )
    assert preflight(keyed, OTHER, "authorization,content-type") == (200, OTHER)
    assert readable(say(keyless, {"Origin": LISTED})) == (200, LISTED)
    assert readable(say(keyed, {"Origin": LISTED})) == (401, LISTED)
    assert readable(say(keyed, {"Origin": OTHER})) == (403, None)
    assert readable(say(keyed, {"Origin": OTHER} | bearer(KEY))) == (200, OTHER)


@pytest.mark.parametrize("header", ["X-Forwarded-For", "X-Real-IP"])
def test_without_a_key_a_proxy_does_not_make_a_stranger_local(keyless, keyed, header):
    assert set(models(keyless, {header: "192.0.2.1"})) == {403}
    assert set(models(keyless, {header: "127.0.0.1, 192.0.2.1"})) == {403}
    assert models(keyless, {header: "::ffff:127.0.0.1, ::1"}) == SERVED
    assert models(keyed, {header: "192.0.2.1"} | bearer(KEY)) == SERVED


def test_a_probe_that_names_no_host_is_answered(keyless):
    with socket.create_connection(keyless.split(":")) as probe:
        probe.sendall(b"GET /ready HTTP/1.0\r\n\r\n")
        assert probe.recv(12) == b"HTTP/1.1 200"


@pytest.mark.parametrize(
    "content", [b"", b"[1]", b'["", "soon", {}]', b'["", 1, []]', b" " * (20 << 20)], ids=len
)
def test_without_a_key_a_made_up_secret_is_passed_over(keyless, content):
    secret = Keys(None)._signed("ek_" + urlsafe_b64encode(zlib.compress(content)).decode().rstrip("="))
    assert Keys(None).verify(secret) is None
    assert models(keyless, bearer(secret)) == SERVED


def test_mounted_under_a_path_the_same_routes_are_public():
    with serving(fake_handlers(), KEY, wrap=lambda app: Router([Mount("/voice", app)])) as address:
        statuses = [ask(address, "GET", f"/voice{path}", {}).status for path in ("/", "/ready", "/metrics")]
    assert statuses == [200, 200, 401]
