"""Checkpoints in the published layout in which every tensor is random."""

import json
import math
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from torch import Tensor

from s2s_handlers.qwen3.codec_encoder import EncoderConfig, encode
from s2s_handlers.qwen3.config import Config
from s2s_handlers.qwen3.model import Model
from s2s_handlers.qwen3.speaker_encoder import SpeakerConfig, embed_speaker
from s2s_handlers.qwen3.weights import Weights

SIZES = ("0.6B", "1.7B")
SPEAKERS = {"ryan": 3061, "aiden": 2861, "vivian": 3065, "eric": 2875}
LANGUAGES = {"english": 2050, "german": 2053, "chinese": 2055, "sichuan_dialect": 2062}
CONTROL_TOKENS = [
    "<|endoftext|>",
    "<|im_start|>",
    "<|im_end|>",
    "<tts_pad>",
    "<tts_text_bos>",
    "<tts_text_eod>",
]
WORDS = """The train to the coast leaves at nine and there is a later one if you would rather not hurry.
It will be cold by the water so take a coat with you. Hello there how are we today I can help with that."""


def _stack(hidden: int, inner: int, layers: int, heads: int, kv_heads: int, dim: int) -> dict[str, Any]:
    return {
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": dim,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1_000_000,
        "hidden_act": "silu",
        "attention_bias": False,
    }


def _write_tokenizer(folder: Path) -> dict[str, int]:
    """A small byte-level BPE in which, as in the real one, each role is one token."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator([WORDS, "assistant", "user"], trainer)
    tokenizer.model.save(str(folder))
    tokenizer.add_special_tokens(CONTROL_TOKENS)
    ids: dict[str, int] = tokenizer.get_vocab()
    added = {ids[token]: {"content": token, "special": True} for token in CONTROL_TOKENS}
    settings = {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return ids


def write_configs(folder: Path, size: str, small: bool, kind: str = "custom_voice") -> None:
    """`small` keeps what sets the sizes apart (the projection, the instructions) at a few megabytes."""
    (folder / "speech_tokenizer").mkdir(parents=True, exist_ok=True)
    ids, scale = _write_tokenizer(folder), 1 + SIZES.index(size)
    speaker: dict[str, Any] = {}
    encoder: dict[str, Any] = {}
    if small:
        encoder = _stack(32, 64, 1, 2, 2, 16) | {"hidden_act": "gelu", "rope_theta": 10_000, "num_filters": 4}
        encoder |= {"codebook_dim": 16, "vector_quantization_hidden_dimension": 16, "upsample_groups": 32}
        speaker = {"enc_channels": [72, 72, 72, 72, 216]}  # mlx-audio misreads 64 channels or fewer
        talker, predictor = _stack(64 * scale, 192, 2, 6, 2, 32), _stack(64, 128, 2, 4, 2, 32)
        talker |= {"text_vocab_size": len(ids), "text_hidden_size": 64}
        codec = _stack(32, 64, 2, 2, 2, 32) | {"codebook_dim": 32, "latent_dim": 64, "decoder_dim": 128}
    else:
        talker, predictor = (
            _stack(1024 * scale, 3072 * scale, 28, 16, 8, 128),
            _stack(1024, 3072, 5, 16, 8, 128),
        )
        talker |= {"text_vocab_size": 151_936, "text_hidden_size": 2048}
        codec = _stack(512, 1024, 8, 16, 16, 64) | {
            "codebook_dim": 512,
            "latent_dim": 1024,
            "decoder_dim": 1536,
        }
    speakers = SPEAKERS if kind == "custom_voice" else {}
    sections = [8, 4, 4] if small else [24, 20, 20]
    talker |= {
        "code_predictor_config": predictor | {"vocab_size": 2048, "num_code_groups": 16},
        "vocab_size": 3072,
        "num_code_groups": 16,
        "rope_scaling": {"rope_type": "default", "interleaved": True, "mrope_section": sections},
        "codec_pad_id": 2148,
        "codec_bos_id": 2149,
        "codec_eos_token_id": 2150,
        "codec_think_id": 2154,
        "codec_nothink_id": 2155,
        "codec_think_bos_id": 2156,
        "codec_think_eos_id": 2157,
        "codec_language_id": LANGUAGES,
        "spk_id": speakers,
        "spk_is_dialect": {name: name == "eric" and "sichuan_dialect" for name in speakers},
    }
    codec |= {
        "rms_norm_eps": 1e-5,
        "rope_theta": 10_000,
        "num_quantizers": 16,
        "codebook_size": 2048,
        "sliding_window": 72,
        "upsampling_ratios": [2, 2],
        "upsample_rates": [8, 5, 4, 3],
    }
    roles = zip(("im_start", "im_end", "tts_pad", "tts_bos", "tts_eos"), CONTROL_TOKENS[1:], strict=True)
    sampling = {"temperature": 0.9, "top_k": 50, "top_p": 1.0}
    files = {
        "config.json": {
            "model_type": "qwen3_tts",
            "tokenizer_type": "qwen3_tts_tokenizer_12hz",
            "tts_model_type": kind,
            "speaker_encoder_config": speaker | {"enc_dim": talker["hidden_size"]},
            "tts_model_size": {"0.6B": "0b6", "1.7B": "1b7"}[size],
            "assistant_token_id": ids["assistant"],
            "talker_config": talker,
            **{f"{role}_token_id": ids[token] for role, token in roles},
        },
        "generation_config.json": {
            "do_sample": True,
            "repetition_penalty": 1.05,
            **sampling,
            **{f"subtalker_{name}": value for name, value in sampling.items()},
        },
        "preprocessor_config.json": {"processor_class": "Qwen3TTSProcessor"},
        "speech_tokenizer/config.json": {
            "model_type": "qwen3_tts_tokenizer_12hz",
            "decoder_config": codec,
            "encoder_config": encoder,
        },
        "speech_tokenizer/preprocessor_config.json": {
            "feature_extractor_type": "EncodecFeatureExtractor",
            "sampling_rate": 24_000,
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))


class RandomTensors:
    """Invents each tensor that the model asks for, at a scale that keeps every layer in play."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype
        self.made: dict[str, Tensor] = {}

    def __call__(self, name: str, shape: tuple[int, ...]) -> Tensor:
        noise = torch.randn(shape, device=self._device)
        if name.endswith(("norm.weight", "cluster_usage")):
            values = (0.2 * noise).exp()
        elif name.endswith(("scale", "gamma")):
            values = 0.5 + 0.1 * noise
        elif len(shape) == 1:
            values = noise * (0.2 if name.endswith(("alpha", "beta")) else 0.02)
        elif "embedding" in name or name.endswith("embed_sum"):
            values = noise * (1 if "text" in name else 0.25)
        else:
            upsamples = name.endswith(("block.1.conv.weight", "0.0.conv.weight", "1.0.conv.weight"))
            inputs = 2 * shape[0] if upsamples else math.prod(shape[1:])
            gain = 0.05 if shape[0] == 1 else 0.3 if "conv2" in name else 3 if "head" in name else 1
            values = noise * (gain / math.sqrt(inputs))
        self.made[name] = values.to(self._dtype)
        return self.made[name]


def invent(config: Config, device: torch.device) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The tensors of the main file and of the Codec's, in their published precisions."""
    sources = RandomTensors(device, torch.bfloat16), RandomTensors(device, torch.float32)
    meta = torch.device("meta")
    Model(config, *(Weights(source, meta, torch.float32) for source in sources), slots=1)
    return sources[0].made, sources[1].made


def invent_encoders(folder: Path, device: torch.device) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """What cloning adds to each of the two files."""
    speaker, encoder = RandomTensors(device, torch.bfloat16), RandomTensors(device, torch.float32)
    meta, config = torch.device("meta"), SpeakerConfig.read(folder)
    embed_speaker(Weights(speaker, meta, torch.float32), config, torch.zeros(config.mel_dim, 9, device=meta))
    encode(Weights(encoder, meta, torch.float32), EncoderConfig.read(folder), torch.zeros(9600, device=meta))
    return speaker.made, encoder.made


def write_checkpoint(
    folder: Path,
    size: str = "1.7B",
    small: bool = True,
    device: str = "cpu",
    readiness_to_end: float = 1,
    kind: str = "custom_voice",
) -> Path:
    """`readiness_to_end` scales the Talker's score for the end code; at 0 it never wins."""
    write_configs(folder, size, small, kind)
    config = Config.read(folder)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        main, codec = invent(config, torch.device(device))
        if kind == "base":
            speaker, encoder = invent_encoders(folder, torch.device(device))
            main, codec = main | speaker, codec | encoder
    main["talker.codec_head.weight"][config.talker.codec_eos_token_id] *= readiness_to_end
    save_file(main, folder / "model.safetensors", {"format": "pt"})
    save_file(codec, folder / "speech_tokenizer/model.safetensors", {"format": "pt"})
    return folder
