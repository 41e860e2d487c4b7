"""The makers' `voxtream` package: loading it, and what we ask of it."""

import re
import shutil
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

from s2s import machine
from s2s.contracts import Audio, S2SError

SAMPLE_RATE = 24_000
FILES = ("config.json", "phoneme_to_token.json", "model.safetensors")
CODEC_REPOSITORY, CODEC_FILE = "kyutai/moshiko-pytorch-bf16", "tokenizer-e351c8d8-checkpoint125.safetensors"
SPEAKER_ENCODER = "IDRnD/ReDimNet:master"  # with no branch, torch.hub would ask GitHub at every start
LOOK_AHEAD = 3
"""Phones, counting the one being said, that the model must know before it makes a frame."""

# The package has no defaults, and its wheel lacks the file that goes with the published weights.
SETTINGS: dict[str, Any] = {
    **{"sil_token": 120, "unk_token": 122, "eop_token": 122, "bos_token": 123, "eos_token": 124},
    "punct_map": {".": 117, ",": 118, "?": 119, "!": 121},
    **{"phonemizer": "espeak", "text_context": " context", "text_context_length": 18},
    **{"num_phones_per_frame": 2, "min_look_ahead_phones": LOOK_AHEAD, "max_phone_tokens": 2000},
    "phoneme_index_map": {str(state): [state // 2, state % 2 + 1] for state in range(6)},
    **{"num_codebooks": 16, "audio_delay_frames": 1, "audio_pad_token": 2049},
    **{"mimi_sr": SAMPLE_RATE, "mimi_vocab_size": 2048, "mimi_frame_ms": 80, "mimi_name": CODEC_FILE},
    **{"temperature": 0.9, "topk": 5, "top_p": 0.9, "cfg_gamma": 1.5, "cfg_ac_gamma": 2.0},
    **{"frame_repeat_counter": 25, "spk_rate_window_sec": 2.0, "max_audio_length_ms": 180_000},
    **dict(zip(("model_config_name", "phoneme_dict_name", "model_name"), FILES, strict=True)),
    **{"spk_enc_repo": SPEAKER_ENCODER, "spk_enc_model": "ReDimNet", "spk_enc_model_name": "M"},
    **{"spk_enc_train_type": "ft_mix", "spk_enc_dataset": "vb2+vox2+cnc"},
    **{"spk_enc_sr": 16_000, "spk_proj_weight": 1.0},
    **{"min_prompt_sec": 1, "max_prompt_sec": 20, "cache_prompt": True},
    **{"normalize_prompt_loudness": True, "prompt_loudness_lufs": -23.0},
    **{
        "apply_vad": False,
        "min_speech_seg_sec": 0.3,
        "enhance_prompt": False,
        "sidon_se_reload_model": False,
    },
    **{"reset_streaming_state": False, "model_weight_path": None, "hf_token": None},
}
_LEADING_MARKS = re.compile(r"(?<!\S)[^\w\s]+ ?")
_INNER_MARK = re.compile(r"(?:([,!?])|\.)(?=\w)")
_LONG_NUMBER = re.compile(r"\d(?:,?\d){15,}")


def check_installed() -> None:
    if not find_spec("voxtream"):
        raise S2SError(
            "VoXtream needs an environment of its own: start it with scripts/run_voxtream, "
            "and reach it with tts.backend=openai."
        )
    if not shutil.which("espeak-ng"):
        raise S2SError("VoXtream needs the espeak-ng program: install it with your system's package manager.")


class Model:
    def __init__(self, folder: Path, codec_folder: Path) -> None:
        import torch
        from voxtream.config import SpeechGeneratorConfig
        from voxtream.generator import SpeechGenerator

        config = SpeechGeneratorConfig(**SETTINGS, model_repo=str(folder), mimi_repo=str(codec_folder))
        threads = machine.threads()
        # The package would go to the hub even for cached files, and takes no folder.
        with patch("voxtream.utils.generator.setup.hf_hub_download", lambda *parts, **_: str(Path(*parts))):
            self.generator = SpeechGenerator(config)
        torch.set_num_threads(threads)  # it takes every core of the host, even in a container
        self.speaking: object = None
        """Whose state the model holds. It has room for one stream."""

    def spelled_out(self, word: str) -> str:
        """Empty if there is nothing to say. The package loses the sounds that follow a mark with no space."""
        from voxtream.utils.text.normalizer import english_normalizer

        digit_by_digit = _LONG_NUMBER.sub(lambda number: " ".join(number.group().replace(",", "")), word)
        return _LEADING_MARKS.sub("", _INNER_MARK.sub(r"\1 ", english_normalizer(digit_by_digit)))

    def phones(self, word: str) -> int:
        """The phonemiser has a cache, so this work is not done again when the word goes in."""
        from voxtream.utils.generator.text import text_to_phone_tokens

        context = self.generator.ctx
        tokens = text_to_phone_tokens(
            word, context.config, context.phone_to_token, context.phonemizer, full_streaming=True
        )[0]
        return len(tokens)

    def frames(self, reference: Path, words: Iterator[str | None], seed: int) -> Iterator[tuple[Audio, int]]:
        """80 ms of sound at a time, and the phones said. `words` gives `None` while it has no new one."""
        import torch

        torch.manual_seed(seed)
        for sound, _, progress in self.generator.generate_stream(reference, words, return_progress=True):
            yield sound, progress["phone_position"]


@cache
def load_model(folder: Path, codec_folder: Path) -> Model:
    """The package builds its layers when it is imported, so a process can load it only once."""
    return Model(folder, codec_folder)
