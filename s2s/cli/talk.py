"""`s2s talk`."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from s2s.audio.files import check_audio_output, write_audio
from s2s.audio.local import LocalAudioStreamer
from s2s.cli import keyboard
from s2s.cli.terminal import complain, note, progress, stop_logging_turns
from s2s.cli.tool_file import read_tools
from s2s.cli.transcript import Transcript
from s2s.client.conversation import Conversation
from s2s.client.remote import RemotePipeline
from s2s.client.replay import streamer_for
from s2s.config import Settings
from s2s.contracts import AudioStreamer, S2SError
from s2s.dialogue.events import Event
from s2s.dialogue.settings import Options
from s2s.pipeline import SpeechToSpeechPipeline


def run(options: Namespace, settings: Settings) -> None:
    if options.push_to_talk and (options.input or not keyboard.is_terminal()):
        raise S2SError("--push-to-talk needs a terminal and a microphone.")
    if options.output and not options.input:
        raise S2SError("--output saves the reply to --input. To save a live conversation, use --record.")
    if options.input:
        _from_recording(options, settings)
    else:
        _by_microphone(options, settings)


def _by_microphone(options: Namespace, settings: Settings) -> None:
    streamer = LocalAudioStreamer(**settings.audio.model_dump())
    streamer.check()
    if not keyboard.is_terminal():
        conversation = _loaded(options, settings, streamer, Transcript(complain), Options())
        note("Listening. Ctrl-C ends the conversation.")
        keyboard.type_from_pipe(conversation)
        conversation.run()
        return
    keys = keyboard.Keyboard(options.push_to_talk)
    transcript = Transcript(complain, keys.write)

    def display(event: Event) -> None:
        keys.follow(event)
        transcript(event)

    session = Options(captions=True, turn_detection="manual" if options.push_to_talk else "adaptive")
    conversation = _loaded(options, settings, streamer, display, session)
    how = "Hold Space to talk, or tap it before and after" if options.push_to_talk else "Listening. Tab mutes"
    note(f"{how}. You can also type. Ctrl-C ends the conversation.")
    keys.run(conversation)


def _from_recording(options: Namespace, settings: Settings) -> None:
    question: Path = options.input
    answer: Path | None = options.output
    streamer = streamer_for(question)
    if answer:
        check_audio_output(answer)
        if answer.exists() and answer.samefile(question):
            raise S2SError(f"The reply would replace the recording {question}. Give --output another name.")
        if options.record and answer.resolve() == options.record.resolve():
            raise S2SError(f"--output and --record both name {answer}.")
    failures: list[str] = []
    transcript = Transcript(failures.append)
    _loaded(options, settings, streamer, transcript, Options()).run()
    if failures:
        raise S2SError(failures[0])
    if not len(streamer.replies):
        raise S2SError(
            "The reply had nothing to say aloud." if transcript.heard else f"{question} holds no speech."
        )
    if answer:
        write_audio(answer, streamer.replies, streamer.rate)


def _loaded(
    options: Namespace,
    settings: Settings,
    streamer: AudioStreamer,
    on_event: Callable[[Event], None],
    session: Options,
) -> Conversation:
    stop_logging_turns()
    pipeline = partial(RemotePipeline, options.url) if options.url is not None else SpeechToSpeechPipeline
    conversation: Conversation = pipeline(
        audio_streamer=streamer,
        tools=[tool for file in options.tools for tool in read_tools(file)],
        options=session,
        record=options.record,
        settings=settings,
        on_event=on_event,
    )
    conversation.load(progress())
    return conversation
