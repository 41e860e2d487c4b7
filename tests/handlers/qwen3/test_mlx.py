"""The real mlx-audio through our handler, against our PyTorch engine. `scripts/check_mlx` installs it."""

import shutil
import subprocess
import sys
import threading
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from s2s.contracts import S2SError, SpeechRequest
from s2s_handlers.qwen3.config import FRAME_SAMPLES
from s2s_handlers.qwen3.mlx_runner import mlx_thread
from scripts.qwen3.harness import SENTENCE, Take, write_recording
from scripts.qwen3.mlx_bench import load_theirs
from scripts.qwen3.random_checkpoint import write_checkpoint
from tests.handlers.tts_contract import TTSContract

pytestmark = pytest.mark.skipif(not find_spec("mlx_audio"), reason="scripts/check_mlx runs these")

WINDOW = 72
TOLERANCE = 1e-3


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    def write(kind, size):
        return write_checkpoint(tmp_path_factory.mktemp(kind), size, readiness_to_end=0, kind=kind)

    kinds = {"custom_voice": "1.7B", "base": "0.6B", "voice_design": "1.7B"}
    return {kind: str(write(kind, size)) for kind, size in kinds.items()}


@pytest.fixture
def mlx(qwen3, folders):
    defaults = {"model": folders["custom_voice"], "device": "mlx", "dtype": "float32"}
    return lambda **settings: qwen3(**defaults | settings)


def said(tts, text=SENTENCE, **request):
    return Take(tts, text, SpeechRequest(**request)).audio()


def same(got, expected):
    return expected.std() > 0.01 and got.shape == expected.shape and np.abs(got - expected).max() < TOLERANCE


class TestMlx(TTSContract):
    @pytest.fixture
    def handler(self, mlx):
        return mlx(dtype=None, fixed_frames=16, chunk_frames=[1, 2])


def test_past_the_window_we_match_pytorch_where_mlx_audio_does_not(mlx, folders, monkeypatch):
    settings = {"temperature": 0, "fixed_frames": WINDOW + 14, "non_streaming_mode": True, "language": "en"}
    expected = said(mlx(device="cpu", **settings))
    assert same(said(mlx(chunk_frames=[1, 1, 5], **settings)), expected)

    def on_its_own():
        import mlx.core as mx

        model = load_theirs(folders["custom_voice"])
        model.talker.set_dtype(mx.float32)
        options = {"temperature": 0, "max_tokens": settings["fixed_frames"], "stream": True}
        chunks = model.generate_custom_voice(SENTENCE, "ryan", "english", **options)
        return np.concatenate([np.array(chunk.audio) for chunk in chunks])[FRAME_SAMPLES:]

    theirs, edge = mlx_thread.submit(on_its_own).result(), (WINDOW - 1) * FRAME_SAMPLES
    assert same(theirs[:edge], expected[:edge])
    assert np.abs(theirs[edge:] - expected[edge:]).max() > 5 * TOLERANCE


def test_seeded_streams_in_pieces_and_side_by_side_match_pytorch(mlx):
    requests = [SpeechRequest(), SpeechRequest("eric"), SpeechRequest(instructions="Slowly, please. " * 8)]
    tts, reference = mlx(fixed_frames=6), mlx(fixed_frames=6, device="cpu")
    expected = [Take(reference, [SENTENCE], request).audio() for request in requests]
    for _ in range(2):  # in fresh slots, then in used ones
        takes = [Take(tts, SENTENCE, request) for request in requests]
        assert all(same(take.audio(), audio) for take, audio in zip(takes, expected, strict=True))


def test_an_utterance_that_ends_by_itself_matches_pytorch(mlx, tmp_path):
    settings = {
        "model": str(write_checkpoint(tmp_path, readiness_to_end=8)),
        "fixed_frames": None,
    }
    expected = said(mlx(device="cpu", **settings), "Hello there")
    assert len(expected) < 30 * FRAME_SAMPLES
    assert same(said(mlx(**settings), "Hello there"), expected)


def test_named_voices_match_pytorch(mlx, folders, tmp_path):
    recording = write_recording(tmp_path / "anna.wav", 2.5)
    cloned = {
        "light": {"recording": recording, "cloning": "embedding"},
        "anna": {"recording": recording, "transcript": "Hello there."},
    }
    for kind, voices in (("base", cloned), ("voice_design", {"bard": {"description": "Old and warm."}})):
        settings = {"model": folders[kind], "voices": voices, "fixed_frames": 5}
        tts, reference = mlx(**settings), mlx(device="cpu", **settings)
        for name in [*voices, *voices]:  # speaking leaves a voice as it was
            assert same(said(tts, voice=name), said(reference, voice=name))


@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_checkpoints_match_pytorch_on_the_same_values(mlx, folders, tmp_path, bits):
    packed, unpacked = tmp_path / "packed", shutil.copytree(folders["base"], tmp_path / "unpacked")

    def quantise():
        import mlx.core as mx
        from mlx_audio.convert import convert

        convert(folders["base"], str(packed), quantize=True, q_bits=bits, model_domain="tts")
        stored, tensors = (
            mx.load(str(packed / "model.safetensors")),
            load_file(unpacked / "model.safetensors"),
        )
        layers = [name.removesuffix(".scales") for name in stored if name.endswith(".scales")]
        for layer in layers:
            scales, biases = (stored[f"{layer}.{part}"].astype(mx.float32) for part in ("scales", "biases"))
            values = mx.dequantize(stored[f"{layer}.weight"], scales, biases, bits=bits)
            tensors[f"{layer}.weight"] = torch.tensor(np.array(values))
        save_file(tensors, unpacked / "model.safetensors")
        return layers

    assert len(mlx_thread.submit(quantise).result()) > 40
    voices = {"anna": {"recording": write_recording(tmp_path / "anna.wav", 2), "cloning": "embedding"}}
    settings = {"voices": voices, "fixed_frames": 5, "temperature": 0}
    assert same(
        said(mlx(model=str(packed), **settings)), said(mlx(model=str(unpacked), device="cpu", **settings))
    )

    # Quantising as it loads gives the very model that mlx-audio's converter writes.
    converted = said(mlx(model=str(packed), dtype=None, **settings))
    assert same(said(mlx(model=folders["base"], dtype=f"{bits}bit", **settings)), converted)
    with pytest.raises(S2SError, match="need MLX"):
        mlx(model=str(packed), device="cpu", **settings)


def test_a_codec_that_lacks_a_tensor_is_refused(mlx, folders, tmp_path):
    file = shutil.copytree(folders["custom_voice"], tmp_path / "copy") / "speech_tokenizer/model.safetensors"
    save_file({name: x for name, x in load_file(file).items() if name != "decoder.pre_conv.conv.bias"}, file)
    with pytest.raises(S2SError, match="Missing 1 parameter"):
        mlx(model=str(tmp_path / "copy"))


def test_every_handler_uses_mlx_from_the_same_thread(mlx):
    threads = set()

    def watch(frame, _event, _argument):
        if frame.f_globals.get("__name__", "").startswith(("mlx", "s2s_handlers.qwen3.mlx_model")):
            threads.add(threading.current_thread())

    the_one = mlx_thread.submit(lambda: (sys.setprofile(watch), threading.current_thread())[1]).result()
    threading.setprofile(watch)
    sys.setprofile(watch)
    try:
        for _ in range(2):
            said(mlx(fixed_frames=2))
    finally:
        for stop in (sys.setprofile, threading.setprofile, lambda _: mlx_thread.submit(sys.setprofile, None)):
            stop(None)
    assert threads == {the_one}


def test_the_command_speaks_and_exits_cleanly(folders, tmp_path):
    values = ["backend=qwen3", "device=mlx", f"model={folders['custom_voice']}", "fixed_frames=3"]
    command = [sys.executable, "-m", "s2s.cli", "say", "Hello there.", "--output", tmp_path / "hello.wav"]
    run = subprocess.run(
        [*command, *(f"--set=tts.{value}" for value in values)], capture_output=True, text=True
    )
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")
    assert (tmp_path / "hello.wav").stat().st_size > 2 * 2 * FRAME_SAMPLES
