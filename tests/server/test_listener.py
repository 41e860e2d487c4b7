import socket
import ssl
import subprocess
from contextlib import closing
from unittest import mock

import pytest
from websockets.sync.client import connect

from s2s.config import ServerArguments, load_settings
from s2s.contracts import S2SError
from s2s.server.keys import read_key
from s2s.server.listener import Listener
from tests.fakes import fake_handlers
from tests.server.certificates import follow_recipe
from tests.server.serving import Caller, serving

KEY = "a-key-for-the-tests"


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return follow_recipe(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def bind():
    """No socket is made, so nothing listens beyond loopback even if the refusal breaks."""
    with mock.patch("s2s.server.listener.socket.socket") as made:
        yield made.return_value.bind


@pytest.mark.parametrize("key", [None, "short"])
@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "site.example"])
def test_beyond_loopback_it_needs_a_good_key(bind, host, key):
    with pytest.raises(S2SError, match=r"needs an API key.*S2S_API_KEY"):
        Listener(ServerArguments(host=host), key)
    bind.assert_not_called()


def test_with_a_key_it_takes_any_address_and_knows_if_that_is_in_the_clear(bind, tls):
    assert Listener(ServerArguments(host="0.0.0.0"), KEY).exposed
    bind.assert_called_once_with(("0.0.0.0", 8765))
    assert not Listener(ServerArguments(host="0.0.0.0", **tls), KEY).exposed
    assert not Listener(ServerArguments()).exposed


def test_the_port_is_shut_until_it_is_opened():
    with closing(Listener(ServerArguments(port=0))) as listener, pytest.raises(ConnectionRefusedError):
        socket.create_connection(listener.address.split(":"))


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with pytest.raises(S2SError, match=f"port {port}: .*--port"):
            Listener(ServerArguments(port=port))


@pytest.mark.parametrize(("value", "key"), [("", None), (" \n", None), (f" {KEY}\r\n", KEY)])
def test_a_key_is_read_without_the_space_around_it(monkeypatch, value, key):
    monkeypatch.setenv("S2S_API_KEY", value)
    assert read_key(ServerArguments()) == key


@pytest.mark.parametrize("value", ["", "two hidden words", "“hidden”"])
def test_a_key_that_was_meant_but_is_unusable_stops_the_start_and_is_not_shown(monkeypatch, value):
    monkeypatch.setenv("VOICE_KEY", value)
    with pytest.raises(S2SError) as error:
        read_key(ServerArguments(api_key_env="VOICE_KEY"))
    assert "hidden" not in str(error.value)


def test_origins_are_read_as_a_browser_writes_them():
    given = (
        "server.origins=HTTPS://App.Example:443/, http://localhost:5173,http://[::1]:80,capacitor://localhost"
    )
    expected = ["https://app.example", "http://localhost:5173", "http://[::1]", "capacitor://localhost"]
    assert load_settings(None, [given]).server.origins == expected


@pytest.mark.parametrize(
    "origin", ["*", "null", "app.example", "https://*.example", "https://app.example/chat"]
)
def test_what_is_not_one_origin_is_refused(origin):
    with pytest.raises(S2SError, match=r"server\.origins is wrong"):
        load_settings(None, [f"server.origins={origin}"])


def test_the_recipes_certificate_passes_strict_checks_and_carries_a_call(tls):
    folder = tls["tls_cert"].parent
    assert {path.name for path in folder.iterdir()} == {"authority.crt", "server.crt", "server.key"}
    trust = ssl.create_default_context(cafile=folder / "authority.crt")
    trust.verify_flags |= ssl.VERIFY_X509_STRICT
    options = {"ssl": trust, "proxy": None, "additional_headers": {"Authorization": f"Bearer {KEY}"}}
    with (
        serving(fake_handlers(), KEY, **tls) as address,
        connect(f"wss://{address}/v1/realtime", **options) as line,
    ):
        (caller := Caller(line)).type("Hello.")
        caller.send("response.create")
        assert caller.until("response.done")["response"]["status"] == "completed"


def test_certificates_named_in_a_file_lie_beside_it(tmp_path):
    (file := tmp_path / "s2s.toml").write_text('[server]\ntls_cert = "a.crt"\ntls_key = "a.key"\n')
    server = load_settings(file).server
    assert (server.tls_cert, server.tls_key) == (tmp_path / "a.crt", tmp_path / "a.key")


def test_a_bad_certificate_is_explained_before_anything_loads(tls, tmp_path):
    certificate, key, locked = tls["tls_cert"], tls["tls_key"], tmp_path / "locked.key"
    subprocess.run(
        ["openssl", "pkey", "-in", key, "-aes128", "-passout", "pass:word", "-out", locked], check=True
    )
    for tls_cert, tls_key, cause in [
        (None, key, "needs its certificate"),
        (certificate, tmp_path / "absent", "tls_key does not name a file"),
        (certificate, None, "its own key"),
        (key, certificate, "its own key"),
        (certificate.with_name("authority.crt"), key, "its own key"),
        (certificate, locked, "passphrase"),
    ]:
        with pytest.raises(S2SError, match=cause):
            Listener(ServerArguments(port=0, tls_cert=tls_cert, tls_key=tls_key))
