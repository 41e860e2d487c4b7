import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from s2s import S2SError, SpeculativeTurns, SpeechToSpeechPipeline
from s2s.dialogue.events import ReplyAudio, ReplyEnded, Truncated
from tests.fakes import FakeLLM, FakeStreamer, Listener, fake_handlers, silence, speech


def fake_pipeline(streamer, handlers=None, **arguments):
    chosen = {f"{kind}_handler": handler for kind, handler in (handlers or fake_handlers()).named().items()}
    return SpeechToSpeechPipeline(audio_streamer=streamer, **chosen, **arguments)


@pytest.mark.parametrize("enable", [True, False])
def test_it_returns_once_the_input_is_answered(enable):
    streamer, handlers = FakeStreamer(speech("Hello.", 0.3)), fake_handlers()
    fake_pipeline(streamer, handlers, speculative_turns=SpeculativeTurns(enable=enable)).run()
    assert np.array_equal(np.concatenate(streamer.played), np.tile(handlers.tts.word, 4))
    assert handlers.tts.utterances[0].request.held == enable
    assert streamer.closed.is_set() and handlers.stt.closed


def test_speech_silences_the_speaker_and_its_report_cuts_the_history():
    streamer, events = FakeStreamer(np.concatenate([silence(0.6), speech("Stop.", 0.3)])), Listener()
    streamer.silence = lambda: len(streamer.played) * 0.05 - 0.12
    llm = FakeLLM(lambda messages: "Fine." if len(messages) > 2 else "one two three " + "more " * 200)
    pipeline = fake_pipeline(streamer, fake_handlers(llm=llm), on_event=events)
    pipeline.send_text("Count.")
    pipeline.run()
    assert [reply.status for reply in events.all(ReplyEnded)] == ["interrupted", "completed"]
    assert events.all(Truncated)[0].text == "one two three"
    assert [message.content for message in llm.requests[-1][1:]] == ["Count.", "one two three", "Stop."]


def test_stop_ends_a_reply_from_another_thread():
    streamer, events = FakeStreamer(silence(600)), Listener()
    pipeline = fake_pipeline(streamer, fake_handlers(llm=FakeLLM("word " * 10_000)), on_event=events)
    running = threading.Thread(target=pipeline.run)
    running.start()
    pipeline.send_text("Go on.")
    events.next(ReplyAudio)
    pipeline.stop()
    running.join(10)
    assert not running.is_alive() and streamer.closed.is_set()


def test_text_may_be_typed_while_the_devices_open():
    streamer, events = FakeStreamer(silence(0)), Listener()
    pipeline, start = fake_pipeline(streamer, on_event=events), streamer.start
    streamer.start = lambda *arguments: (pipeline.send_text("Hello."), start(*arguments))
    pipeline.run()
    assert len(events.all(ReplyEnded)) == 1 and not streamer.silenced


def test_a_failed_microphone_is_raised():
    streamer = FakeStreamer(silence(1))
    streamer.start = lambda hear, ended, rate: ended(S2SError("Unplugged."))
    with pytest.raises(S2SError, match="Unplugged"):
        fake_pipeline(streamer).run()


INTERRUPTED = """
import signal, sys, time
from tests.fakes import *
from tests.test_pipeline import fake_pipeline

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored

def reached(*_):
    print("now", flush=True)

handlers = fake_handlers(llm=FakeLLM("word " * 10_000))
streamer = FakeStreamer(np.concatenate([speech("Hello.", 0.2), silence(600)]))
match sys.argv[1]:
    case "silence": streamer.start = reached
    case "stt": handlers.stt.transcribe = lambda *_: (reached(), time.sleep(600))
    case "playback": streamer.play = reached
try:
    fake_pipeline(streamer, handlers).run()
except KeyboardInterrupt:
    sys.exit(130 if streamer.closed.is_set() and handlers.tts.closed else 1)
"""


@pytest.mark.parametrize("during", ["silence", "stt", "playback"])
def test_ctrl_c_releases_everything(during, pytestconfig):
    command = [sys.executable, "-c", INTERRUPTED, during]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=pytestconfig.rootpath) as process:
        try:
            assert process.stdout.readline() == b"now\n"
            process.send_signal(signal.SIGINT)
            assert process.wait(15) == 130
        finally:
            process.kill()


def test_importing_the_package_loads_no_runtime():
    check = "import sys, s2s; assert not [name for name in sys.modules if name.startswith('s2s.')]"
    subprocess.run([sys.executable, "-c", check], check=True)
