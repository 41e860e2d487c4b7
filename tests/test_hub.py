import errno
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import huggingface_hub
import pytest
from huggingface_hub import errors

from s2s import hub
from s2s.contracts import S2SError


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HOME", str(tmp_path / "home"))
    return tmp_path / "home" / "s2s"


@pytest.fixture
def converter(tmp_path, monkeypatch):
    (tmp_path / "shout.py").write_text(
        "import pathlib, sys\n"
        "source, target = map(pathlib.Path, sys.argv[1:])\n"
        "(target / 'out').write_text(source.read_text().upper())\n"
        "assert source.read_text(), 'it is empty'\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return "shout"


def test_a_folder_is_used_as_it_is(tmp_path):
    assert hub.fetch(str(tmp_path), ["*"]) == tmp_path.resolve()
    with pytest.raises(S2SError, match="no such folder"):
        hub.fetch(str(tmp_path / "absent"), ["*"])


REFUSAL = httpx2.Response(404, request=httpx2.Request("GET", "http://127.0.0.1"))


@pytest.mark.parametrize(
    ("failure", "advice"),
    [
        (errors.HfHubHTTPError("many\nlines", response=REFUSAL), "answered 404"),
        (errors.LocalEntryNotFoundError("many\nlines"), "s2s download"),
        (errors.HFValidationError("many\nlines"), "owner/model"),
        (OSError(errno.ENOSPC, "No space left on device"), "No space.*HF_HOME"),
        (httpx2.RemoteProtocolError("many\nlines"), "broke off"),
    ],
)
def test_a_model_that_cannot_be_had_gets_one_line(monkeypatch, failure, advice):
    def download(*arguments, local_files_only=False, **options):
        raise errors.LocalEntryNotFoundError("not cached") if local_files_only else failure

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(S2SError, match=f"^Cannot get the model some/model: .*{advice}.*$"):
        hub.fetch("some/model", ["*"])


def test_a_cache_that_lacks_a_needed_file_is_completed(tmp_path, monkeypatch):
    def download(*arguments, local_files_only=False, **options):
        (tmp_path / ("other.json" if local_files_only else "voice.onnx")).touch()
        return tmp_path

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert (hub.fetch("some/model", ["*.onnx"]) / "voice.onnx").exists()


def test_a_conversion_is_made_again_only_when_its_source_changes(tmp_path, cache, converter):
    (source := tmp_path / "a modèl").write_text("one")
    first = hub.converted(source, converter)
    (first / "out").write_text("kept")
    assert (hub.converted(source, converter) / "out").read_text() == "kept"
    assert (hub.converted(source, converter, revision=2) / "out").read_text() == "ONE"
    source.write_text("other")
    assert (hub.converted(source, converter) / "out").read_text() == "OTHER"


def test_a_failed_conversion_leaves_nothing(tmp_path, cache, converter):
    (source := tmp_path / "model").touch()
    with pytest.raises(S2SError, match=r"^Cannot convert .*it is empty$"):
        hub.converted(source, converter)
    assert not [path for path in cache.iterdir() if path.is_dir()]


def test_starts_that_race_share_one_result(cache):
    made = []
    with ThreadPoolExecutor(4) as pool:
        folders = set(pool.map(lambda _: hub.made_once("model", made.append), range(4)))
    assert len(made) == len(folders) == 1


WARM_START = """
import sys
from s2s_handlers import local_llm, piper, silero, smart_turn, whisper

calls = []
def refuse_network(event, arguments):
    runs_module = event == "subprocess.Popen" and "-m" in arguments[1]
    if runs_module or event in ("socket.connect", "socket.getaddrinfo"):
        calls.append(arguments)
        raise OSError("no network")
sys.addaudithook(refuse_network)

silero.SileroVADHandler().load()
smart_turn.SmartTurnHandler().load()
whisper.WhisperSTTHandler(whisper.WhisperSTTArguments(device="cpu")).load()
local_llm.LocalLLMHandler(local_llm.LocalLLMArguments(model=sys.argv[1], device="cpu")).load()
piper.PiperTTSHandler().load()
print(calls, [name for name in ("torch", "transformers") if name in sys.modules])
"""


def test_a_warm_start_needs_no_network_no_conversion_and_no_torch(stt, llm, tts, turn):
    command = [sys.executable, "-c", WARM_START, llm.arguments.model]
    assert subprocess.check_output(command, text=True, timeout=120).strip() == "[] []"
