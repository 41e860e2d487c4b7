"""The `session` object: how updates merge into it, and what it means for the dialogue."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from s2s.dialogue.settings import Options
from s2s.realtime.wire import (
    WIRE_RATE,
    Ignored,
    Json,
    Modalities,
    ProtocolError,
    Shape,
    TokenLimit,
    ToolChoice,
    Tools,
    checked,
    lacking,
    max_tokens,
)

OPENAI_VOICES = (
    *("alloy", "ash", "ballad", "cedar", "coral", "echo", "fable"),
    *("marin", "nova", "onyx", "sage", "shimmer", "verse"),
)
_BETA_FIELDS = (
    *("modalities", "voice", "turn_detection"),
    *("input_audio_format", "output_audio_format", "input_audio_transcription"),
)


class AudioFormat(Shape):
    type: Annotated[str, lacking("formats other than audio/pcm", "audio/pcm")] = "audio/pcm"
    rate: Literal[24_000] = WIRE_RATE


class Transcription(Shape):
    model: str = "whisper-1"
    language: str | None = Field(None, max_length=35)
    languages: Ignored = None
    prompt: Ignored = None
    keywords: Ignored = None
    delay: Ignored = None


class TurnDetection(Shape):
    """Either type ends turns adaptively, unless `silence_duration_ms` is given."""

    type: Literal["semantic_vad", "server_vad"] = "semantic_vad"
    create_response: bool = True
    interrupt_response: bool = True
    silence_duration_ms: int | None = Field(None, ge=0, le=60_000)
    prefix_padding_ms: int | None = Field(None, ge=0, le=10_000)
    threshold: float | None = Field(None, ge=0, le=1)
    eagerness: Ignored = None
    idle_timeout_ms: Annotated[None, lacking("idle timeouts")] = None

    @model_validator(mode="before")
    @classmethod
    def _name_a_fixed_silence(cls, value: Any) -> Any:
        fixed = isinstance(value, dict) and "silence_duration_ms" in value
        return (
            value | {"type": "server_vad"} if fixed and value.get("type") in (None, "semantic_vad") else value
        )


class AudioInput(Shape):
    format: AudioFormat = AudioFormat()
    transcription: Transcription | None = None
    turn_detection: TurnDetection | None = None
    noise_reduction: Ignored = None


class AudioOutput(Shape):
    format: AudioFormat = AudioFormat()
    voice: str = OPENAI_VOICES[0]
    speed: float = Field(1.0, ge=0.25, le=1.5)


class SessionAudio(Shape):
    input: AudioInput = AudioInput()
    output: AudioOutput = AudioOutput()


class SessionConfig(Shape):
    type: Annotated[str, lacking("transcription-only sessions", "realtime")] = "realtime"
    instructions: str = ""
    output_modalities: Modalities = Field(default_factory=lambda: ["audio"])
    max_output_tokens: TokenLimit = "inf"
    audio: SessionAudio = SessionAudio()
    tools: Tools = Field(default_factory=list)
    tool_choice: ToolChoice = "auto"
    id: Ignored = None
    object: Ignored = None
    model: Ignored = None
    expires_at: Ignored = None
    include: Ignored = None
    parallel_tool_calls: Ignored = None
    prompt: Annotated[None, lacking("stored prompts")] = None
    reasoning: Ignored = None
    tracing: Ignored = None
    truncation: Ignored = None

    @classmethod
    def initial(cls, instructions: str, voice: str) -> "SessionConfig":
        audio = SessionAudio(
            input=AudioInput(turn_detection=TurnDetection()), output=AudioOutput(voice=voice)
        )
        return cls(instructions=instructions, audio=audio)

    def updated(self, changes: Json) -> "SessionConfig":
        if beta := next((name for name in _BETA_FIELDS if name in changes), None):
            message = f"session.{beta} belongs to the retired beta. This server speaks the GA protocol only."
            raise ProtocolError("unknown_parameter", message, f"session.{beta}")
        return checked(SessionConfig, _merged(self.model_dump(exclude_none=True), changes), "session")

    def echo(self) -> Json:
        """Unused keys are left out, because some clients reject null; these two say "off" with it."""
        echo = self.model_dump(exclude_none=True)
        listening = echo["audio"]["input"]
        listening.setdefault("transcription", None)
        listening.setdefault("turn_detection", None)
        return echo

    def options(self, voices: Sequence[str]) -> Options:
        heard, spoken = self.audio.input, self.audio.output
        return Options(
            instructions=self.instructions,
            language=(heard.transcription and heard.transcription.language) or None,
            voice=local_voice(spoken.voice, voices, "session.audio.output.voice"),
            speed=spoken.speed,
            max_tokens=max_tokens(self.max_output_tokens),
            **_turn_options(heard.turn_detection),
        )


def local_voice(asked: str, voices: Sequence[str], param: str) -> str | None:
    """The model's own name for a voice. OpenAI's names mean the default, which is `None`."""
    voice = next((name for name in voices if name.lower() == asked.lower()), None)
    if voice is None and asked.lower() not in OPENAI_VOICES:
        message = f"There is no such voice. Use one of OpenAI's names, or {', '.join(voices)}."
        raise ProtocolError("invalid_value", message, param)
    return voice


def _turn_options(detection: TurnDetection | None) -> Json:
    if detection is None:
        return {"turn_detection": "manual"}
    options: Json = {
        "threshold": detection.threshold,
        "create_reply": detection.create_response,
        "interrupt_reply": detection.interrupt_response,
    }
    if detection.prefix_padding_ms is not None:
        options["pre_roll"] = detection.prefix_padding_ms / 1000
    if detection.silence_duration_ms is not None:
        options |= {"turn_detection": "silence", "silence": detection.silence_duration_ms / 1000}
    return options


def _merged(current: Json, changes: Json) -> Json:
    """An omitted field keeps its value, null clears it, and an object of another `type` starts afresh."""
    merged = dict(current)
    for name, value in changes.items():
        old = merged.pop(name, None)
        if isinstance(value, dict):
            same = isinstance(old, dict) and value.get("type", old.get("type")) == old.get("type")
            merged[name] = _merged(old if same else {}, value)
        elif value is not None:
            merged[name] = value
    return merged
