"""The shapes and token ids of a checkpoint, from its JSON files."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

SAMPLE_RATE = 24_000
FRAME_SAMPLES = 1920
FRAME_SECONDS = FRAME_SAMPLES / SAMPLE_RATE

CONTEXT = 2048
"""Talker positions in a slot. Longer text is spoken as several passages."""
LONGEST_CHUNK = 32
"""The most frames that the Codec takes at once."""

_Section = TypeVar("_Section", bound="DataclassInstance")


class Qwen3Error(Exception):
    """A checkpoint or a request that the engine cannot use."""


@dataclass(frozen=True)
class TransformerConfig:
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    rms_norm_eps: float
    rope_theta: float


@dataclass(frozen=True)
class TalkerConfig(TransformerConfig):
    vocab_size: int
    text_vocab_size: int
    text_hidden_size: int
    codec_pad_id: int
    codec_bos_id: int
    codec_eos_token_id: int
    codec_think_id: int
    codec_nothink_id: int
    codec_think_bos_id: int
    codec_think_eos_id: int
    codec_language_id: dict[str, int]
    spk_id: dict[str, int]
    spk_is_dialect: dict[str, str | bool]

    @property
    def no_code_id(self) -> int:
        """Stands on the codec side of a position that holds only text. Cloned voices' ids follow."""
        return self.vocab_size

    def last_frame_id(self, slot: int) -> int:
        """Stands on the codec side for the sum of the codes of the slot's newest frame."""
        return -1 - slot


@dataclass(frozen=True)
class PredictorConfig(TransformerConfig):
    vocab_size: int
    num_code_groups: int


@dataclass(frozen=True)
class CodecConfig(TransformerConfig):
    num_quantizers: int
    codebook_size: int
    codebook_dim: int
    latent_dim: int
    decoder_dim: int
    sliding_window: int
    upsampling_ratios: list[int]
    upsample_rates: list[int]


@dataclass(frozen=True)
class Sampling:
    temperature: float
    """0 is greedy."""
    top_k: int


@dataclass(frozen=True)
class Config:
    kind: str
    """`CustomVoice` has speakers, `Base` clones recordings, and `VoiceDesign` follows descriptions."""
    quantised: bool
    talker: TalkerConfig
    predictor: PredictorConfig
    codec: CodecConfig
    talker_sampling: Sampling
    predictor_sampling: Sampling
    repetition_penalty: float
    takes_instructions: bool
    assistant_token_id: int
    im_start_token_id: int
    im_end_token_id: int
    tts_pad_token_id: int
    tts_bos_token_id: int
    tts_eos_token_id: int

    @classmethod
    def read(cls, folder: Path, temperature: float | None = None) -> Self:
        """`temperature` replaces the checkpoint's own, in both samplers."""
        try:
            model, codec, generation = (
                json.loads((folder / name).read_bytes())
                for name in ("config.json", "speech_tokenizer/config.json", "generation_config.json")
            )
            kind = model["tts_model_type"].title().replace("_", "")

            def sampling(prefix: str) -> Sampling:
                own = generation[f"{prefix}temperature"]
                return Sampling(own if temperature is None else temperature, generation[f"{prefix}top_k"])

            return cls(
                kind=kind,
                quantised="quantization" in model,
                talker=_section(TalkerConfig, model["talker_config"]),
                predictor=_section(PredictorConfig, model["talker_config"]["code_predictor_config"]),
                codec=_section(CodecConfig, codec["decoder_config"]),
                talker_sampling=sampling(""),
                predictor_sampling=sampling("subtalker_"),
                repetition_penalty=generation["repetition_penalty"],
                takes_instructions=kind == "VoiceDesign"
                or (kind != "Base" and model["tts_model_size"] != "0b6"),
                **{field.name: model[field.name] for field in fields(cls) if field.name.endswith("_id")},
            )
        except KeyError as key:
            raise Qwen3Error(f"{folder} is not a Qwen3-TTS checkpoint: its config lacks {key}") from None
        except (OSError, ValueError) as error:
            raise Qwen3Error(f"{folder} is not a Qwen3-TTS checkpoint: {error}") from None


def stated_section(kind: type[_Section], file: Path, name: str) -> _Section:
    """A section in which a checkpoint need state only what differs from the defaults."""
    return _section(kind, vars(kind()) | json.loads(file.read_bytes()).get(name, {}))


def _section(kind: type[_Section], values: dict[str, Any]) -> _Section:
    return kind(**{field.name: values[field.name] for field in fields(kind)})
