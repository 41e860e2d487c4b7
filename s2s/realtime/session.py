"""The `session` object: how updates merge into it, and what it means for the dialogue."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from s2s.dialogue.settings import Options
from s2s.realtime.audio import PCM, AudioFormat
from s2s.realtime.detection import SemanticVad, ServerVad, TurnDetection
from s2s.realtime.limits import Name
from s2s.realtime.replying import Replying
from s2s.realtime.wire import Ignored, Json, ProtocolError, Shape, checked, lacking
from s2s.text.languages import known_language

OPENAI_VOICES = (
    *("alloy", "ash", "ballad", "cedar", "coral", "echo", "fable"),
    *("marin", "nova", "onyx", "sage", "shimmer", "verse"),
)
_BETA_FIELDS = (
    *("modalities", "voice", "turn_detection", "temperature", "max_response_output_tokens"),
    *("input_audio_format", "output_audio_format", "input_audio_transcription"),
)
_GROUPS = ("audio", "input", "output")
"""They only hold other settings, so null says nothing about them."""
_SERVER_VAD_ONLY = ServerVad.model_fields.keys() - SemanticVad.model_fields.keys()


@dataclass(frozen=True)
class Served:
    """What the protocol must know of the models behind it."""

    instructions: str
    voices: Sequence[str]
    speech_rate: int
    calls_tools: bool


def _language(given: str) -> str | None:
    return None if given in ("", "auto") else known_language(given)


class Transcription(Shape):
    model: Name = "whisper-1"
    language: Annotated[str, Field(max_length=35), AfterValidator(_language)] | None = None
    languages: list[Annotated[str, Field(max_length=35), AfterValidator(known_language)]] | None = None
    prompt: Ignored = None
    keywords: Ignored = None
    delay: Ignored = None

    @property
    def only_language(self) -> str | None:
        return self.language or (self.languages[0] if self.languages and len(self.languages) == 1 else None)


class NoiseReduction(Shape):
    type: Literal["near_field", "far_field"] = "near_field"
    strength: Ignored = None


class AudioInput(Shape):
    format: AudioFormat = PCM
    transcription: Transcription | None = None
    turn_detection: TurnDetection | None = None
    noise_reduction: NoiseReduction | None = None


def _voice_name(value: Any) -> Any:
    return value["id"] if isinstance(value, dict) and list(value) == ["id"] else value


class AudioOutput(Shape):
    format: AudioFormat = PCM
    voice: Annotated[Name | None, BeforeValidator(_voice_name)] = None
    speed: float = Field(1.0, ge=0.25, le=1.5)

    def echo(self) -> Json:
        """Clients need a name even where the choice is left to the server."""
        return {"format": self.format.echo(), "voice": self.voice or OPENAI_VOICES[0]}

    def local_voice(self, served: Served, where: str = "session") -> str | None:
        return local_voice(self.voice, served.voices, f"{where}.audio.output.voice") if self.voice else None


class SessionAudio(Shape):
    input: AudioInput = AudioInput()
    output: AudioOutput = AudioOutput()


class SessionConfig(Replying):
    type: Literal["realtime", "transcription"] = "realtime"
    model: Name = "s2s"
    audio: SessionAudio = SessionAudio()
    prompt: Annotated[None, lacking("stored prompts")] = None
    id: Ignored = None
    object: Ignored = None
    expires_at: Ignored = None
    include: Ignored = None
    reasoning: Ignored = None
    tracing: Ignored = None
    truncation: Ignored = None

    @classmethod
    def initial(cls, served: Served, *changes: Json) -> "SessionConfig":
        config = cls(instructions=served.instructions)
        for change in ({"audio": {"input": {"turn_detection": {"type": "semantic_vad"}}}}, *changes):
            config = config.updated(change, served)
        return config

    def updated(self, changes: Json, served: Served, where: str = "session") -> "SessionConfig":
        if beta := next((name for name in _BETA_FIELDS if name in changes), None):
            message = f"{where}.{beta} belongs to the retired beta. This server speaks the GA protocol only."
            raise ProtocolError("unknown_parameter", message, f"{where}.{beta}")
        config = checked(SessionConfig, _merged(self.model_dump(exclude_none=True), changes), where)
        config.audio.output.local_voice(served, where)
        return config

    @property
    def transcription(self) -> Transcription | None:
        return self.audio.input.transcription or (Transcription() if self.type == "transcription" else None)

    def echo(self, session_id: str) -> Json:
        """Unused keys are left out, because some clients reject null; the input's say "off" with it."""
        echo = self.model_dump(exclude_none=True)
        listening = echo["audio"]["input"] = dict.fromkeys(AudioInput.model_fields) | echo["audio"]["input"]
        if self.type == "realtime":
            echo["audio"]["output"] |= self.audio.output.echo()
            return {"id": session_id, "object": "realtime.session", **echo}
        listening["transcription"] = self.transcription and self.transcription.model_dump(exclude_none=True)
        kind = {"object": "realtime.transcription_session", "type": self.type}
        return {"id": session_id, **kind, "audio": {"input": listening}}

    def options(self, served: Served) -> Options:
        heard, spoken, tools = self.audio.input, self.audio.output, self.offered
        options = Options(
            instructions=self.instructions,
            language=heard.transcription.only_language if heard.transcription else None,
            noise_reduction=heard.noise_reduction.type if heard.noise_reduction else None,
            voice=spoken.local_voice(served),
            speed=spoken.speed,
            speak=self.output_modalities == ["audio"],
            max_tokens=None if self.max_output_tokens == "inf" else self.max_output_tokens,
            tools=tuple(tools),
            tool_choice=self.choice if tools else "auto",
            parallel_calls=self.parallel_tool_calls,
        )
        detection = heard.turn_detection
        options = detection.applied(options) if detection else replace(options, turn_detection="manual")
        if self.type == "transcription":
            return replace(options, listen_only=True, create_reply=False, idle_timeout=None)
        return options


def local_voice(asked: str, voices: Sequence[str], param: str) -> str | None:
    """The model's own name for a voice. OpenAI's other names leave the choice open, which is `None`."""
    voice = next((name for name in voices if name.lower() == asked.lower()), None)
    if voice is None and asked.lower() not in OPENAI_VOICES:
        message = f"There is no such voice. Use one of OpenAI's names, or {', '.join(voices)}."
        raise ProtocolError("invalid_value", message, param)
    return voice


def _merged(current: Json, changes: Json) -> Json:
    """An omitted field keeps its value, null clears it, and an object of another `type` starts afresh."""
    merged = dict(current)
    for name, value in changes.items():
        if value is None and name in _GROUPS:
            continue
        old = merged.pop(name, None)
        if isinstance(value, dict):
            old = old if isinstance(old, dict) else {}
            merged[name] = _merged(_kept(old, value), value)
        elif value is not None:
            merged[name] = value
    return merged


def _kept(old: Json, new: Json) -> Json:
    if new.get("type") is not None:
        return old if new["type"] == old.get("type") else {}
    if old.get("type") == "semantic_vad" and any(new.get(name) is not None for name in _SERVER_VAD_ONLY):
        # OpenAI starts a session with server_vad, so its clients tune that without naming it.
        return {name: value for name, value in old.items() if name not in ("type", "eagerness")}
    return old
