"""The settings: their sections, the file and overrides that fill them, and the handlers that they name."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, fields, replace
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeVar, get_args

from pydantic import AfterValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from s2s.config_values import apply_override, read_as, read_file
from s2s.contracts import (
    Arguments,
    Audio,
    File,
    LLMHandler,
    NeedsTranscripts,
    S2SError,
    STTHandler,
    Transcribe,
    Transcript,
    TTSHandler,
    TurnHandler,
    VADHandler,
)
from s2s.dialogue.settings import ConversationArguments, SpeculativeTurns, TurnTakingArguments
from s2s.machine import best_device

H = TypeVar("H")

NO_BACKEND = "none"


class TelemetryArguments(Arguments):
    path: File | None = Field(None, description="A file to which each turn is appended as a line of JSON.")
    transcripts: bool = Field(False, description="Include what was said in the log and in that file.")


class AudioArguments(Arguments):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    input_device: str | None = Field(None, description="The microphone: a name or number from `s2s devices`.")
    output_device: str | None = Field(None, description="The speaker: a name or number from `s2s devices`.")
    blocksize: int = Field(256, ge=32, le=8192, description="Samples exchanged with a device at a time.")
    sample_rate: int | None = Field(
        None, ge=8000, le=192_000, description="The rate to ask of the devices; unset, each runs at its own."
    )
    echo_cancellation: bool = Field(True, description="Remove the speaker's sound from the microphone.")

    def device(self, kind: str) -> str | None:
        return self.input_device if kind == "input" else self.output_device


def _origin(text: str) -> str:
    """As a browser would write it."""
    if not (parts := re.fullmatch(r"([a-z][a-z\d+.-]*)://([a-z\d._:\[\]-]+)/?", text.strip().lower())):
        raise ValueError("give each site as scheme://host or scheme://host:port, with no path or wildcard")
    scheme, host = parts.groups()
    return f"{scheme}://{host}".removesuffix({"http": ":80", "https": ":443"}.get(scheme, ""))


class ServerArguments(Arguments):
    host: str = Field("127.0.0.1", description="The address to listen on. Any but loopback needs a key.")
    port: int = Field(8765, ge=0, le=65_535, description="The port to listen on; 0 takes a free one.")
    api_key_env: str = Field(
        "S2S_API_KEY", pattern=r"^[A-Z_][A-Z0-9_]*$", description="The variable that holds the server's key."
    )
    origins: list[Annotated[str, AfterValidator(_origin)]] = Field(
        [], description="Other sites whose pages may call the server, such as http://localhost:5173."
    )
    tls_cert: File | None = Field(None, description="A PEM certificate. With it, the server speaks TLS only.")
    tls_key: File | None = Field(None, description="Its private key, unless that is in the same file.")
    max_calls: int | None = Field(
        None, ge=1, description="Calls at a time; more get a 503. Unset, it suits the machine and the LLM."
    )
    max_speech_requests: int | None = Field(
        None, ge=0, description="Speech requests at a time. Unset, 8 beside calls, or else the voice's limit."
    )
    drain_seconds: float = Field(
        25, ge=0, allow_inf_nan=False, description="How long open calls may go on after SIGTERM."
    )
    log_format: Literal["text", "json"] = Field("text", description="With json, each log line is an object.")


@dataclass(frozen=True)
class Backend(Generic[H]):
    """A section that chooses a handler with `backend`. Its other keys are that handler's arguments."""

    name: str
    arguments: Arguments
    handler_class: type[Any] | None
    transcribe: Transcribe | None = field(default=None, compare=False)
    """For a voice that needs a transcript, also in a command that has no other use for the STT."""

    def create(self) -> H:
        """A new handler, not yet loaded."""
        handler: Any = self.handler_class(self.arguments) if self.handler_class else None
        if self.transcribe and isinstance(handler, NeedsTranscripts):
            handler.transcribe_with(self.transcribe)
        return handler  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Settings:
    """Each field is a section of the settings file."""

    vad: Backend[VADHandler]
    turn: Backend[TurnHandler | None]
    stt: Backend[STTHandler]
    llm: Backend[LLMHandler]
    tts: Backend[TTSHandler]
    conversation: ConversationArguments
    turn_taking: TurnTakingArguments
    speculation: SpeculativeTurns
    audio: AudioArguments
    server: ServerArguments
    telemetry: TelemetryArguments

    def sections(self) -> Iterator[tuple[str, Backend[Any] | Arguments]]:
        return ((section.name, getattr(self, section.name)) for section in fields(self))


def load_settings(
    path: Path | str | None = None, overrides: Sequence[str] = (), *, speech_only: bool = False
) -> Settings:
    """The defaults, then the TOML file, then each `section.key=value`. No model is touched.

    With `speech_only`, the sections of models other than the TTS are passed over, and their code with them.
    """
    values = read_file(Path(path)) if path else {}
    for override in overrides:
        apply_override(values, override)
    classes: dict[str, Any] = {section.name: section.type for section in fields(Settings)}
    for section in values:
        if section not in classes:
            raise S2SError(f"There is no section [{section}]. {_advice(section, list(classes))}")

    defaults = _default_backends()
    unused = [kind for kind in defaults if speech_only and kind != "tts"]
    values |= {kind: {"backend": NO_BACKEND} for kind in unused}
    backends = {kind: str(values.get(kind, {}).pop("backend", name)) for kind, name in defaults.items()}
    handlers = {
        kind: None if kind in unused else _handler_class(kind, name) for kind, name in backends.items()
    }
    classes |= {kind: getattr(handler, "Arguments", Arguments) for kind, handler in handlers.items()}
    checked: dict[str, Any] = {}
    for section, arguments_class in classes.items():
        given = values.get(section, {})
        for key in given:
            if key not in arguments_class.model_fields:
                raise S2SError(_unknown_key(section, key, classes, backends))
        checked[section] = _check(section, arguments_class, given)
    if (spoken := list(checked["conversation"].voices)) and "languages" in classes["stt"].model_fields:
        listening = {"language": "auto", "languages": spoken}  # or no other voice would ever be chosen
        checked["stt"] = _check("stt", classes["stt"], listening | values.get("stt", {}))
    checked |= {kind: Backend(name, checked[kind], handlers[kind]) for kind, name in backends.items()}

    def transcribe(audio: Audio) -> Transcript:
        backend: Backend[STTHandler] = load_settings(path, overrides).stt if speech_only else checked["stt"]
        with closing(backend.create()) as stt:
            stt.load()
            return stt.transcribe(audio)

    return Settings(**checked | {"tts": replace(checked["tts"], transcribe=transcribe)})


def backend_names(kind: str) -> list[str]:
    """The installed handlers of one kind, ours and other packages'."""
    names = [name.partition(".") for name in entry_points(group="s2s.handlers").names]
    found = sorted(name for of_kind, _, name in names if of_kind == kind)
    return [*found, NO_BACKEND] if kind == "turn" else found


def _default_backends() -> dict[str, str]:
    tts = "piper" if best_device() == "cpu" else "qwen3"
    return {"vad": "silero", "turn": "smart_turn", "stt": "whisper", "llm": "local", "tts": tts}


def _handler_class(kind: str, name: str) -> type[Any] | None:
    if name not in (names := backend_names(kind)):
        raise S2SError(f"{kind}.backend cannot be {name!r}. {_advice(name, names)}")
    if name == NO_BACKEND:
        return None
    try:
        handler_class: type[Any] = entry_points(group="s2s.handlers")[f"{kind}.{name}"].load()
    except ImportError as error:
        raise S2SError(f"{kind}.backend={name} is not fully installed: {error}.") from error
    return handler_class


def _check(section: str, arguments_class: type[Arguments], given: Mapping[str, Any]) -> Arguments:
    values = {key: read_as(arguments_class, key, value) for key, value in given.items()}
    try:
        arguments = arguments_class(**values)
    except ValidationError as error:
        raise S2SError(_wrong_value(section, arguments_class, error.errors()[0])) from None
    for key, value in values.items():
        if isinstance(value, bool) and not isinstance(getattr(arguments, key), bool):
            raise S2SError(f"{section}.{key} is wrong: it should be a number, not true or false.")
    return arguments


def _wrong_value(section: str, arguments_class: type[Arguments], problem: ErrorDetails) -> str:
    reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if not problem["loc"]:
        return f"[{section}]: {reason}."
    key = str(problem["loc"][0])
    if (
        problem["loc"] == ("voices",)
        and isinstance(problem["input"], dict)
        and problem["type"] != "value_error"
    ):
        return "Voices from a recording or a description need another tts.backend, such as qwen3."
    if choices := _choices(arguments_class.model_fields[key].annotation):
        return f"{section}.{key} is wrong. {_advice(str(problem['input']), choices)}"
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    if problem["type"] == "extra_forbidden":
        return f"There is no setting {section}.{key}."
    # The value is left out: it may be a key pasted in the wrong place.
    return f"{section}.{key} is wrong: {reason.replace('Input should', 'it should')}."


def _choices(annotation: Any) -> list[str]:
    """The words that a `Literal` allows, also inside a union."""
    parts = get_args(annotation)
    return [word for part in parts for word in ([part] if isinstance(part, str) else _choices(part))]


def _unknown_key(
    section: str, key: str, classes: Mapping[str, type[Arguments]], backends: Mapping[str, str]
) -> str:
    wrong = f"There is no setting {section}.{key}"
    if key in ("api_key", "key", "token"):
        return f"{wrong}. Keys come from the environment; `s2s config` names the variable."
    if section in backends:
        for other in backend_names(section):
            with suppress(S2SError):
                if key in getattr(_handler_class(section, other), "Arguments", Arguments).model_fields:
                    return f"{section}.{key} needs {section}.backend={other}, not {backends[section]}."
    if elsewhere := [f"{other}.{key}" for other in classes if key in classes[other].model_fields]:
        return f"{wrong}. Did you mean {' or '.join(elsewhere)}?"
    keys = ["backend"] * (section in backends) + list(classes[section].model_fields)
    return f"{wrong}. {_advice(key, keys)}"


def _advice(wrong: str, right: Sequence[str]) -> str:
    nearest = difflib.get_close_matches(wrong.lower(), right, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from {', '.join(right)}."
