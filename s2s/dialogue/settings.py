"""Every default of turn-taking. `Arguments` hold for the whole process; `Options` are one session's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from s2s.contracts import Arguments, Prompt, Tool, ToolChoice
from s2s.text.languages import known_language


class TurnTakingArguments(Arguments):
    threshold: float = Field(
        0.5, gt=0, lt=1, description="The chance of speech at which a sound counts as speech."
    )
    pre_roll: float = Field(0.4, ge=0, le=5, description="Seconds of audio kept from before speech starts.")
    min_speech: float = Field(
        0.06, gt=0, le=2, description="Seconds of speech that start a turn or pause a reply."
    )
    resume_silence: float = Field(
        0.4, ge=0, le=5, description="Seconds of silence after a cough or a nod before a reply goes on."
    )
    finished_silence: float = Field(
        0.38, ge=0, le=10, description="Seconds of silence that end a finished sentence."
    )
    unsure_silence: float = Field(
        1.05, ge=0, le=10, description="Seconds of silence that end a turn when words or sound cast doubt."
    )
    unfinished_silence: float = Field(
        1.8, ge=0, le=10, description="Seconds of silence that end an unfinished sentence."
    )
    tool_silence: float = Field(
        0.8, ge=0, le=10, description="Seconds of silence before a tool call is released."
    )
    max_turn: float = Field(
        120, ge=5, le=600, description="Seconds after which a turn ends even without a pause."
    )


class SpeculativeTurns(Arguments):
    enable: bool = Field(
        True, description="Prepare the reply while waiting to be sure that the user has finished."
    )
    vad_horizon: float = Field(
        0.1, gt=0, le=2, description="Seconds of silence that start a speculative turn."
    )
    max_remote_guesses: int = Field(
        2, ge=0, description="Speculative requests to a remote LLM or STT in one turn."
    )


class ConversationArguments(Arguments):
    instructions: str = Field(
        "You are a friendly voice assistant. Your words are spoken aloud, "
        "so answer in one or two short sentences of plain text.",
        description="The system prompt.",
    )
    voices: dict[Annotated[str, AfterValidator(known_language)], str] = Field(
        {}, description='The voice that answers each language, such as { en = "ryan", ko = "sohee" }.'
    )
    reply_timeout: float = Field(15, gt=0, description="Seconds without progress after which a reply fails.")
    playback_lead: float = Field(
        0.15, ge=0.05, description="Seconds by which speech is sent ahead of its playback."
    )


@dataclass(frozen=True)
class Options:
    """What a client may change during its session. `None` leaves a choice to the settings."""

    instructions: str | None = None
    language: str | None = None
    """The language that the user speaks."""
    voice: str | None = None
    speed: float = 1.0
    speak: bool = True
    """Otherwise replies are text alone."""
    max_tokens: int | None = None
    tools: Sequence[Tool] = ()
    tool_choice: ToolChoice = "auto"
    parallel_calls: bool = True
    turn_detection: Literal["adaptive", "silence", "manual"] = "adaptive"
    patience: float = 1.0
    """Scales the silences that end a turn when `turn_detection` is "adaptive"."""
    silence: float = 0.5
    """Seconds of silence that end a turn when `turn_detection` is "silence"."""
    threshold: float | None = None
    pre_roll: float | None = None
    noise_reduction: Literal["near_field", "far_field"] | None = None
    idle_timeout: float | None = None
    """Seconds of silence on both sides that count as a turn."""
    captions: bool = False
    """Report the user's words while they are being said."""
    listen_only: bool = False
    """No reply will be asked for, so the LLM need not get ready."""
    create_reply: bool = True
    """Answer each detected turn without being asked."""
    interrupt_reply: bool = True
    """Stop the reply when the user speaks."""
    client_pauses: bool = False
    """The client's speaker obeys `ReplyPaused`. Otherwise the audio fades out, and what was sent plays on."""


@dataclass(frozen=True)
class Rules:
    """The settings, and the few facts about the models that a dialogue needs."""

    turn_taking: TurnTakingArguments
    speculation: SpeculativeTurns
    conversation: ConversationArguments
    sample_rate: int
    remote_llm: bool
    remote_stt: bool
    judges_sound: bool
    fullness: Callable[[Prompt], float]

    @property
    def reads_ahead(self) -> bool:
        """Whether words are worth transcribing while the user speaks: a local LLM can start reading them."""
        return self.speculation.enable and not (self.remote_llm or self.remote_stt)
