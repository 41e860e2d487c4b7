"""Random weights for the real package. As a program, it is `s2s` in a process that can load them.

The three transformers are small, and the Mimi codec has its true size. The speaker encoder, which the package
would fetch from GitHub, is one linear layer.
"""

import copy
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np

from s2s.audio.files import write_audio
from s2s.contracts import NamedVoice
from s2s_handlers.voxtream import VoxtreamTTSArguments
from s2s_handlers.voxtream.model import CODEC_FILE, SAMPLE_RATE, SETTINGS, SPEAKER_ENCODER

WIDTH = 64
VOICES = {"low": 110, "high": 230}
_SHAPE = {
    **{"phone_former": "phone_former", "temp_former": "temp_former", "dep_former": "dep_former_csm"},
    **{"phone_vocab_size": 125, "audio_vocab_size": 2050, "audio_pad_size": 0, "num_codebooks": 16},
    **{"embedding_dim": WIDTH, "spk_embedding_dim": 192, "num_phone_states": 6, "amortization_divisor": 16},
    **{"max_look_ahead": 5, "audio_window_size": 625, "phone_window_size": 625},
}
_PHONES = "p b t d k ɡ f v θ ð s z ʃ h m n ŋ l ɹ w j ə ɪ æ ˈæ ˈɪ ˈiː ˈeɪ ˈuː ˈoʊ ˈɛ ˈɑː"
_SPEAKER_ENCODER = """
import torch

class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.spec, self.bn, self.out = torch.nn.Identity(), torch.nn.Identity(), torch.nn.Linear(16_000, 192)

    def forward(self, waveform):
        return self.out(waveform[:, :16_000])

def ReDimNet(**_):
    return Encoder()
"""


def import_small(folder: Path) -> None:
    """Import the package with small layers, and with what it would download at hand."""
    os.environ.update(TORCH_HOME=str(folder), NLTK_DATA=str(folder), HF_HUB_OFFLINE="1")
    repository = folder / "hub" / SPEAKER_ENCODER.replace("/", "_").replace(":", "_")
    repository.mkdir(parents=True, exist_ok=True)
    (repository / "hubconf.py").write_text(_SPEAKER_ENCODER)
    for unused in ("taggers/averaged_perceptron_tagger.zip", "corpora/cmudict.zip"):  # by g2p-en, on import
        (folder / unused).parent.mkdir(exist_ok=True)
        (folder / unused).write_bytes(b"PK\5\6".ljust(22, b"\0"))

    from torchtune.models import llama3_2

    def small(build=llama3_2.llama3_2, **sizes):
        return build(8, 2, 4, 2, WIDTH, sizes["max_seq_len"], intermediate_dim=2 * WIDTH)

    with patch.object(llama3_2, "llama3_2", small):
        import voxtream.generator  # noqa: F401


def write_checkpoint(folder: Path) -> VoxtreamTTSArguments:
    import_small(folder)
    import torch
    from moshi.models import loaders
    from safetensors.torch import save_file
    from voxtream import model

    torch.manual_seed(0)
    with patch.object(model, "MODEL_POOL", copy.deepcopy(model.MODEL_POOL)):  # building one alters its layers
        weights = model.Model(model.ModelConfig(**_SHAPE)).state_dict()
    weights["audio_head"].normal_()
    weights["spk_emb_proj.weight"].normal_()  # enough for the voice to be heard
    codec = loaders.get_mimi(None, num_codebooks=32).state_dict()
    for name, tensor in codec.items():
        if name.endswith(("embedding_sum", "_initialized")):  # zeros, until they are trained
            tensor.normal_() if "embedding" in name else tensor.fill_(1)
    save_file(weights, folder / "model.safetensors")
    save_file({name: tensor.contiguous() for name, tensor in codec.items()}, folder / CODEC_FILE)
    phones = {phone: token for token, phone in enumerate(_PHONES.split())}
    tokens = phones | SETTINGS["punct_map"] | {"unk": SETTINGS["unk_token"]}
    (folder / "phoneme_to_token.json").write_text(json.dumps(tokens))
    (folder / "config.json").write_text(json.dumps(_SHAPE))

    clock = np.arange(3 * SAMPLE_RATE) / SAMPLE_RATE
    for name, pitch in VOICES.items():
        hum = np.sin(2 * np.pi * pitch * clock) * (0.2 + 0.1 * np.sin(19 * clock))
        write_audio(folder / f"{name}.flac", hum.astype(np.float32), SAMPLE_RATE)
    voices = {name: NamedVoice(recording=folder / f"{name}.flac") for name in VOICES}
    return VoxtreamTTSArguments(model=str(folder), voices=voices, seed=1)


@contextmanager
def served(arguments: VoxtreamTTSArguments) -> Iterator[str]:
    """`s2s serve --speech-only` in a process of its own. Gives its base URL."""
    settings = [
        "server.port=0",
        "tts.backend=voxtream",
        f"tts.model={arguments.model}",
        f"tts.seed={arguments.seed}",
    ]
    settings += [f"tts.voices.{name}.recording={voice.recording}" for name, voice in arguments.voices.items()]
    command = [
        sys.executable,
        "-m",
        "scripts.voxtream.small_model",
        arguments.model,
        "serve",
        "--speech-only",
    ]
    with subprocess.Popen(
        [*command, *(f"--set={each}" for each in settings)], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            listening = next(line for line in server.stdout if line.startswith("Listening on"))
            yield listening.split()[-1].removesuffix("/audio/speech")
        finally:
            server.terminate()


if __name__ == "__main__":
    from s2s.cli import main

    import_small(Path(sys.argv.pop(1)))
    sys.exit(main())
