import random
import time
from pathlib import Path

import httpx2
import openai
import pytest
from openai.types.realtime import ClientSecretCreateResponse
from websockets.exceptions import InvalidStatus

from s2s.server.keys import Keys, Secret
from tests.fakes import fake_handlers
from tests.server.serving import calling, serving

KEY = "a/key+that=no-subprotocol-could-hold"
GUIDE = {"type": "realtime", "instructions": "Sé un guía. 你好", "audio": {"output": {"voice": "other"}}}


@pytest.fixture(scope="module")
def address():
    with serving(fake_handlers(), KEY) as address:
        yield address


def mint(address, key=KEY, **body):
    with openai.OpenAI(base_url=f"http://{address}/v1", api_key=key, max_retries=0) as client:
        answer = client.realtime.client_secrets.with_raw_response.create(**body)
    assert answer.headers["cache-control"] == "no-store"
    return ClientSecretCreateResponse.model_validate_json(answer.content, strict=True)


def session_of(address, secret):
    with calling(address, subprotocols=["realtime", f"openai-insecure-api-key.{secret}"]) as caller:
        return caller.until("session.created")["session"]


def refusal(address, secret):
    with pytest.raises(InvalidStatus) as refused:
        session_of(address, secret)
    assert refused.value.response.status_code == 401
    return refused.value.response.body.decode()


def test_a_secret_carries_its_session_to_any_server_with_the_same_key(address):
    secret = mint(address, session=GUIDE)
    assert secret.value.startswith("ek_") and secret.session.instructions == GUIDE["instructions"]
    with serving(fake_handlers(), KEY) as replica, serving(fake_handlers(), "another key") as stranger:
        for session in (session_of(address, secret.value), session_of(replica, secret.value)):
            assert session["instructions"] == GUIDE["instructions"]
            assert session["audio"]["output"]["voice"] == "other"
        assert "wrong" in refusal(stranger, secret.value)
    assert session_of(address, mint(address).value)["instructions"] != GUIDE["instructions"]


def test_a_keyless_server_carries_sessions_too():
    with serving(fake_handlers()) as address:
        secret = mint(address, "unused", session=GUIDE)
        assert session_of(address, secret.value)["instructions"] == GUIDE["instructions"]


def test_a_secret_can_open_a_transcription_session(address):
    secret = mint(address, session={"type": "transcription"})
    assert secret.session.type == session_of(address, secret.value)["type"] == "transcription"


@pytest.mark.parametrize(("body", "seconds"), [({}, 600), ({"expires_after": {"seconds": 10}}, 10)])
def test_a_secret_lasts_as_long_as_was_asked(address, body, seconds):
    before = int(time.time())
    secret = mint(address, **body)
    assert before <= secret.expires_at - seconds <= time.time()
    assert Keys(KEY).verify(secret.value).expires_at == secret.expires_at


def test_an_expired_secret_is_refused(address):
    assert "expired" in refusal(address, Keys(KEY).sign(Secret(int(time.time()), {})))


def test_no_character_of_a_secret_can_be_changed():
    keys = Keys(KEY)
    text = keys.sign(secret := Secret(2**32, GUIDE))
    assert keys.verify(text) == secret
    for index, character in enumerate(text):
        assert keys.verify(text[:index] + ("B" if character == "A" else "A") + text[index + 1 :]) is None
        assert keys.verify(text[:index]) is None


def test_a_secret_cannot_make_secrets(address):
    with pytest.raises(openai.PermissionDeniedError, match="cannot make secrets"):
        mint(address, mint(address).value)


def test_long_instructions_and_many_tools_fit_and_longer_ones_are_refused_when_minted(address):
    prose = (Path(__file__).parents[2] / "LICENSE").read_text().split()
    instructions = " ".join(random.Random(0).choices(prose, k=8000))
    parameters = {"type": "object", "properties": {"place": {"type": "string"}}}
    tools = [{"type": "function", "name": f"tool_{n}", "parameters": parameters} for n in range(50)]
    secret = mint(address, session={"type": "realtime", "instructions": instructions, "tools": tools})
    assert len(secret.value) > 8192
    session = session_of(address, secret.value)
    assert (session["instructions"], len(session["tools"])) == (instructions, 50)
    with pytest.raises(openai.BadRequestError, match="too large to fit"):
        mint(address, session={"type": "realtime", "instructions": random.Random(0).randbytes(30_000).hex()})


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        ("{", 400, "invalid_json"),
        ('{"expires_after": {"seconds": 9}}', 400, "expires_after.seconds"),
        ('{"expires_after": {"seconds": 7201}}', 400, "expires_after.seconds"),
        ('{"session": {"type": "realtime", "audio": {"output": {"voice": "nobody"}}}}', 400, "output.voice"),
        ('{"instructions": "In the wrong place."}', 400, "unknown_parameter"),
        pytest.param(" " * (2**20 + 1), 413, "Too Large", id="a huge body"),
    ],
)
def test_a_bad_request_is_told_what_is_wrong(address, body, status, named):
    url, headers = f"http://{address}/v1/realtime/client_secrets", {"Authorization": f"Bearer {KEY}"}
    answer = httpx2.post(url, content=body, headers=headers, trust_env=False)
    assert answer.status_code == status and named in answer.text
