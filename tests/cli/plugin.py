"""The scripted handlers as another package would install them, so that the real command can run on them."""

import hashlib
import os
import time
from pathlib import Path

from s2s import hub
from s2s.contracts import Arguments, S2SError
from tests import fakes

KINDS = ("vad", "stt", "llm", "tts")
FAKE_MODELS = ["--set=turn.backend=none", *(f"--set={kind}.backend=fake" for kind in KINDS)]
QUESTION = "What time is it?"
fakes.speech(QUESTION)  # every process must give this phrase the same tone


class FakeArguments(Arguments):
    hang: str = ""
    fail: str = ""
    model: str = ""


def scripted(fake, method, **keywords):
    class Handler(fake):
        Arguments = FakeArguments

        def __init__(self, arguments):
            super().__init__(**keywords)
            for name, stage in (("load", "loading"), (method, "working")):
                if arguments.hang == stage:
                    setattr(self, name, hang)
                if arguments.fail == stage:
                    setattr(self, name, fail)
            if arguments.hang == "natively":
                self.load = self.download = hang_natively
            if arguments.model:
                self.download = lambda: download(arguments.model)

    return Handler


def hang(*_, **__):
    try:
        print("hanging", flush=True)
        time.sleep(600)
    except KeyboardInterrupt as interrupt:
        raise ImportError("A native library reports an interrupted import like this.") from interrupt


def hang_natively():
    """As a library does that loads a large model: Python's signal handlers wait for the call to end."""
    print("hanging", flush=True)
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)


def download(model):
    folder = hub.converted(hub.fetch(model, ["*.bin"]), "tests.cli.converter")
    print(hashlib.sha256((folder / "model").read_bytes()).hexdigest())


def fail(*_, **__):
    raise S2SError("The model is broken.")


vad = scripted(fakes.FakeVAD, "detector")
stt = scripted(fakes.FakeSTT, "transcribe")
llm = scripted(fakes.FakeLLM, "reply", answer="It is \x1b[2Jnoon.")
tts = scripted(fakes.FakeTTS, "speak", word_seconds=0.3)


def install(folder):
    """Returns the search path on which the handlers are found."""
    (info := folder / "fakes-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: fakes\nVersion: 1\n")
    points = [f"{kind}.fake = tests.cli.plugin:{kind}" for kind in KINDS]
    (info / "entry_points.txt").write_text("\n".join(["[s2s.handlers]", *points]))
    return os.pathsep.join([str(folder), str(Path(__file__).parents[2])])
