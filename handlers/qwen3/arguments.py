"""The handler's settings."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from s2s.contracts import NamedVoicesArguments, PathOrName
from s2s.text.languages import NAMES, language_code

from .config import CONTEXT, LONGEST_CHUNK, Qwen3Error

_LANGUAGES = ("auto", "zh", "en", "fr", "de", "it", "ja", "ko", "pt", "ru", "es")


def language_name(language: str) -> str | None:
    """The checkpoints' name for a code such as `en-US` or a name in any case, and `None` for `auto`."""
    code = language_code(language)
    if code not in _LANGUAGES:
        raise Qwen3Error(f"Qwen3-TTS does not speak {language!r}; it has {', '.join(_LANGUAGES)}")
    return NAMES.get(code)


class Qwen3TTSArguments(NamedVoicesArguments):
    model: PathOrName | None = Field(
        None, description="Unset, the largest that fits: CustomVoice, or with voices of your own Base."
    )
    design_model: PathOrName = Field(
        "Qwen/Qwen3-TTS-12Hz-1.7B-VoiceDesign",
        description="Records each described voice once, for a Base model to clone.",
    )
    voice: str | None = Field(None, description="The default voice. Unset, the first of your own, or ryan.")
    language: str = Field("auto", description="A code such as en or zh, or auto.")
    instructions: str = Field("", description="How to speak, in words. Cloned voices and 0.6B ignore them.")
    device: Literal["auto", "cpu", "mlx"] = Field(
        "auto", description="auto uses CUDA, or MLX on Apple silicon."
    )
    dtype: Literal["bfloat16", "float32", "8bit", "6bit", "4bit"] | None = Field(
        None, description="Unset, it follows the card; MLX, which alone quantises, takes 8bit."
    )
    temperature: float | None = Field(
        None, ge=0, le=2, description="For both samplers; 0 is greedy. Unset, the checkpoint's own."
    )
    seed: int | None = Field(None, description="Set, the same text always sounds the same.")
    chunk_frames: tuple[Annotated[int, Field(ge=1, le=LONGEST_CHUNK)], ...] = Field(
        (2, 4, 8), min_length=1, description="Frames of 80 ms decoded at a time; the last number repeats."
    )
    non_streaming_mode: bool = Field(False, description="Wait for each whole sentence before speaking it.")
    slots: int | None = Field(
        None, ge=1, le=256, description="Utterances at once. Unset, it follows the card's memory and speed."
    )
    fixed_frames: int | None = Field(
        None,
        ge=2,
        le=CONTEXT // 2,
        description="For timing random weights: make this many frames, and withhold the first.",
    )

    @field_validator("language")
    @classmethod
    def _spoken_by_the_model(cls, language: str) -> str:
        try:
            language_name(language)
        except Qwen3Error as error:
            raise ValueError(error) from None
        return language
