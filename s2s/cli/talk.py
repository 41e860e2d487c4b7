"""`s2s talk`."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from s2s.audio.files import check_audio_output, read_audio, write_audio
from s2s.audio.local import LocalAudioStreamer
from s2s.audio.recording import RecordingStreamer
from s2s.bench.turns import STAGES, milliseconds
from s2s.cli.terminal import complain, note, progress, show, stop_logging_turns
from s2s.config import Settings
from s2s.contracts import LISTENING_RATE, AudioStreamer, S2SError
from s2s.dialogue.events import Event, ReplyEnded, ReplyStarted, ReplyText, Transcribed, TurnReport
from s2s.pipeline import SpeechToSpeechPipeline


def run(options: Namespace, settings: Settings) -> None:
    if options.input and options.output:
        from_recording(options.input, options.output, settings)
    elif options.input or options.output:
        raise S2SError("--input and --output go together: the recording to hear, and the file for the reply.")
    else:
        by_microphone(settings)


def by_microphone(settings: Settings) -> None:
    streamer = LocalAudioStreamer(**settings.audio.model_dump())
    streamer.check()
    pipeline = _loaded(settings, streamer, _Transcript(complain))
    note("Listening. Wear headphones, or the agent will hear itself. Ctrl-C ends the conversation.")
    pipeline.run()


def from_recording(question: Path, answer: Path, settings: Settings) -> None:
    streamer = RecordingStreamer(read_audio(question, LISTENING_RATE))
    check_audio_output(answer)
    if answer.exists() and answer.samefile(question):
        raise S2SError(f"The reply would replace the recording {question}. Give --output another name.")
    failures: list[str] = []
    transcript = _Transcript(failures.append)
    _loaded(settings, streamer, transcript).run()
    if failures:
        raise S2SError(failures[0])
    if not len(streamer.replies):
        raise S2SError(
            "The reply had nothing to say aloud." if transcript.heard else f"{question} holds no speech."
        )
    write_audio(answer, streamer.replies, streamer.rate)


def _loaded(settings: Settings, streamer: AudioStreamer, transcript: "_Transcript") -> SpeechToSpeechPipeline:
    stop_logging_turns()
    pipeline = SpeechToSpeechPipeline(audio_streamer=streamer, settings=settings, on_event=transcript)
    pipeline.load(progress())
    return pipeline


class _Transcript:
    """Prints the conversation as it happens."""

    def __init__(self, fail: Callable[[str], None]) -> None:
        self.heard = False
        self._fail = fail

    def __call__(self, event: Event) -> None:
        match event:
            case Transcribed(error=str(error)):
                self._fail(error)
            case Transcribed(text=text) if text:
                self.heard = True
                show(f"You:   {text}")
            case ReplyStarted():
                show("Agent: ", end="")
            case ReplyText(text=text):
                show(text, end="")
            case ReplyEnded(status=status, error=error):
                show("" if status == "completed" else f" [{status}]")
                if error:
                    self._fail(error)
            case TurnReport(first_audio_latency=float(latency)):
                stages = ", ".join(
                    f"{name} {milliseconds(getattr(event, key))}" for key, name in STAGES.items()
                )
                gaps = f"; {event.underruns} underruns" if event.underruns else ""
                show(f"       {milliseconds(latency)} ms to first sound ({stages}){gaps}")
