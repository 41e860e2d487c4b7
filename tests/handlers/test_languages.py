"""The reply's voice follows the user's language, on the real Whisper and Piper.

The Spanish voice is the English model with Spanish phonemes, so that no second model is needed. Whisper
does not take that for Spanish, so the user's Spanish is eSpeak NG's.
"""

import copy
import json
import shutil
import subprocess
from contextlib import closing

import numpy as np
import pytest

from s2s import Runtime
from s2s.audio.files import read_audio
from s2s.audio.resample import resample
from s2s.config import load_settings
from s2s.contracts import LISTENING_RATE, S2SError, SpeechRequest
from s2s.dialogue.events import ReplyAudio, ReplyEnded
from s2s.dialogue.settings import ConversationArguments
from s2s_handlers.openai_tts import OpenAITTSArguments, OpenAITTSHandler
from s2s_handlers.piper import PiperTTSArguments
from tests.fakes import FakeLLM, Lent, Listener, fake_handlers, silence
from tests.handlers.tts_contract import Recording, assert_same
from tests.server.serving import serving

ENGLISH = "en_US-ljspeech-medium"
SETTINGS = f"""
[conversation]
voices = {{ English = "{ENGLISH}", es-ES = "lucia" }}
[stt]
device = "cpu"
[tts]
backend = "piper"
voices = ["./lucia.onnx"]
"""
SPANISH_TURNS = [
    "Buenos días señor, puede decirme a qué hora sale el próximo tren para Madrid?",
    "Por favor.",
]
ENGLISH_TURN = "Could you tell me when the next train to the coast leaves?"


@pytest.fixture(scope="module")
def settings(tts, tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("voices"), copy.deepcopy(tts._configs[ENGLISH])
    config |= {"espeak": {"voice": "es"}, "language": {"code": "es_ES"}, "audio": {"sample_rate": 20_000}}
    (folder / "lucia.onnx").symlink_to(tts._files[ENGLISH])
    (folder / "lucia.onnx.json").write_text(json.dumps(config))
    (folder / "s2s.toml").write_text(SETTINGS)
    return load_settings(folder / "s2s.toml")


@pytest.fixture(scope="module")
def piper(settings, tts):
    with closing(settings.tts.create()) as handler, pytest.MonkeyPatch.context() as patch:
        patch.setattr(handler, "_parts", lambda _: tts._parts(ENGLISH))  # converted already
        handler._configs[ENGLISH] = tts._configs[ENGLISH]
        handler.load()
        yield handler


@pytest.fixture(params=["here", "remote"])
def voice(request, piper):
    if request.param == "here":
        yield Lent(piper)
        return
    with serving(fake_handlers(tts=Lent(piper))) as address:
        yield OpenAITTSHandler(OpenAITTSArguments(base_url=f"http://{address}/v1"))


def test_the_stt_listens_for_the_languages_that_have_a_voice_unless_it_is_told_otherwise(settings):
    assert (settings.stt.arguments.language, settings.stt.arguments.languages) == ("auto", ("en", "es"))
    assert load_settings(None, ["conversation.voices.de=x", "stt.language=fr"]).stt.arguments.language == "fr"


def test_a_language_alone_chooses_its_voice_at_the_common_rate(piper):
    spanish = Recording(piper, "Hola.", language="Spanish").ended().audio
    assert_same(spanish, Recording(piper, "Hola.", voice="lucia").ended().audio)
    reader = piper.reader("lucia", SpeechRequest())
    reader.write("Hola.")
    reader.finish()
    own = np.concatenate([reader.read()[0] for _ in iter(lambda: reader.has_more(hurry=True), False)])
    assert piper.sample_rate == 22_050
    assert_same(spanish, resample(own, 20_000, 22_050)[-len(spanish) :])


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
def test_each_turn_is_answered_in_the_voice_of_its_language(
    settings, piper, voice, vad, speech, monkeypatch, tmp_path
):
    def spanish(text):
        subprocess.run(["espeak-ng", "-v", "es", "-s", "150", "-w", tmp_path / "turn.wav", text], check=True)
        return read_audio(tmp_path / "turn.wav", LISTENING_RATE)

    sounds = [*map(spanish, SPANISH_TURNS), speech(ENGLISH_TURN)]
    handlers = fake_handlers(vad=Lent(vad), stt=settings.stt.create(), llm=FakeLLM("Hola."), tts=voice)
    with Runtime(handlers, conversation=settings.conversation) as runtime:
        used, reader = [], piper.reader
        monkeypatch.setattr(piper, "reader", lambda name, request: used.append(name) or reader(name, request))
        session, answered_by = runtime.open(events := Listener()), []
        for sound in sounds:
            session.hear(np.concatenate([sound, silence(2.5)]))
            events.next(ReplyAudio)
            events.next(ReplyEnded)
            answered_by.append(used[-1])
    assert answered_by == ["lucia", "lucia", ENGLISH]


@pytest.mark.parametrize(
    ("voices", "message"),
    [
        (
            {"de": "thorsten"},
            rf"^conversation\.voices\.de is wrong.*'thorsten' to tts\.voices.*{ENGLISH}, lucia",
        ),
        ({"de": "lucia"}, r"^conversation\.voices\.de is wrong.*lucia speaks es"),
    ],
)
def test_a_voice_or_language_that_is_lacking_fails_at_the_start(voice, voices, message):
    runtime = Runtime(fake_handlers(tts=voice), conversation=ConversationArguments(voices=voices))
    with pytest.raises(S2SError, match=message):
        runtime.load()


def test_two_voices_cannot_share_a_name():
    with pytest.raises(ValueError, match="same file name"):
        PiperTTSArguments(voice="a/x.onnx", voices=["b/x.onnx"])
