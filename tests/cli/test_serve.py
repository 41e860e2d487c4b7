import os
import signal

import httpx2
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.cli.plugin import FAKE_MODELS

KEY = "a-key-that-stays-hidden"
WITH_KEY = os.environ | {"S2S_API_KEY": KEY}


def client_of(process):
    address = next(line for line in process.stdout if line.startswith("Listening")).split("/")[2]
    return httpx2.Client(base_url=f"http://{address}", trust_env=False, timeout=60)


def say(client, key):
    body = {"input": "Hello.", "response_format": "pcm"}
    return client.post("/v1/audio/speech", json=body, headers={"Authorization": f"Bearer {key}"})


def test_the_key_comes_from_the_environment_and_is_never_printed(s2s):
    assert KEY not in s2s.output("config", *FAKE_MODELS, environment=WITH_KEY)
    misplaced = s2s.run("serve", f"--set=server.api_key_env={KEY}", *FAKE_MODELS)
    assert misplaced.returncode == 1 and KEY not in misplaced.stderr

    process = s2s.start("serve", "--port=0", *FAKE_MODELS, environment=WITH_KEY)
    with client_of(process) as client:
        assert (say(client, KEY).status_code, say(client, f"{KEY}!").status_code) == (200, 401)
        with pytest.raises(InvalidStatus, match="401"):
            connect(f"ws://127.0.0.1:{client.base_url.port}/v1/realtime?key={KEY}", proxy=None)
    process.send_signal(signal.SIGTERM)
    printed = process.stdout.read()
    assert KEY not in printed and "ASGI" not in printed


def test_speech_only_serves_the_voice_and_touches_no_other_model(s2s):
    others = [f"--set={kind}.backend=not_installed" for kind in ("vad", "turn", "stt", "llm")]
    process = s2s.start(
        "serve", "--speech-only", "--port=0", "--set=tts.backend=fake", *others, environment=WITH_KEY
    )
    with client_of(process) as client:
        assert len(say(client, KEY).content) > 10_000
        assert say(client, "wrong").status_code == 401
        assert client.get("/health").status_code == 200
        assert client.get("/", headers={"Authorization": f"Bearer {KEY}"}).status_code == 404
