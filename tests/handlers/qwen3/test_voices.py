"""Cloned and designed voices, from the settings file to the client."""

import os
import queue
import shutil
from contextlib import closing

import httpx2
import numpy as np
import pytest

from s2s import cli
from s2s.audio.files import read_audio, write_audio
from s2s.audio.pcm import from_pcm16
from s2s.config import load_settings
from s2s.contracts import S2SError, SpeechChunk, SpeechRequest, Transcript
from s2s_handlers.qwen3 import codec_encoder, speaker_encoder
from s2s_handlers.qwen3.config import FRAME_SAMPLES, SAMPLE_RATE
from s2s_handlers.qwen3.handler import Qwen3TTSHandler
from s2s_handlers.whisper import WhisperSTTHandler
from scripts.qwen3.harness import SENTENCE, Take, write_recording
from tests.fakes import FakeLLM, fake_handlers
from tests.handlers.tts_contract import TTSContract
from tests.server.serving import calling, serving

WORDS = "Hello there."
UNHEARD = {"transcript": None, "cloning": "context"}


@pytest.fixture
def anna(tmp_path):
    return {"recording": write_recording(tmp_path / "anna.wav", 2, pitch=210), "transcript": WORDS}


@pytest.fixture
def ben(tmp_path):
    return {"recording": write_recording(tmp_path / "ben.flac", 3), "transcript": "How are we today?"}


@pytest.fixture
def cloning(qwen3, base):
    return lambda voices, **settings: qwen3(
        **{"model": str(base), "voices": voices, "fixed_frames": 4} | settings
    )


def said(tts, voice=None):
    return Take(tts, [SENTENCE], SpeechRequest(voice)).audio()


def same(first, second):
    return first.shape == second.shape and np.abs(first - second).max() < 1e-4


def hearing(text):
    return lambda _: Transcript(text, "en")


class TestClonedVoice(TTSContract):
    @pytest.fixture
    def handler(self, cloning, anna):
        return cloning({"anna": anna}, fixed_frames=8)


def test_each_voice_is_itself_alone_among_others_and_in_a_batch(cloning, anna, ben):
    voices = {"light": anna | {"cloning": "embedding"}, "anna": anna, "Ben": ben}
    alone = [said(cloning({name: voice})) for name, voice in voices.items()]
    tts = cloning(voices, voice="ben")
    assert tts.voices == ["Ben", "light", "anna"]
    for _ in range(2):
        takes = [Take(tts, SENTENCE, SpeechRequest(name.upper())) for name in voices]
        assert all(same(take.audio(), audio) for take, audio in zip(takes, alone, strict=True))
    assert not any(same(alone[index], alone[index - 1]) for index in range(3))
    assert {len(audio) for audio in alone} == {3 * FRAME_SAMPLES}  # none of the reference is heard


def test_a_recording_alone_speaks_before_its_first_sentence_is_written(cloning, anna):
    heard = queue.SimpleQueue()
    utterance = cloning({"anna": {"recording": anna["recording"]}}).speak(SpeechRequest(), heard.put)
    utterance.write("When the train comes in we will ")
    assert isinstance(heard.get(timeout=60), SpeechChunk)


def test_a_voice_is_prepared_once_for_its_content_and_checkpoint(cloning, base, anna, tmp_path, monkeypatch):
    expected = said(cloning({"anna": anna | UNHEARD}, transcribe=hearing(WORDS)))
    for module, name in ((speaker_encoder, "speaker_embedding"), (codec_encoder, "encode_frames")):
        monkeypatch.setattr(module, name, lambda *_: pytest.fail("prepared again"))
    moved = {"recording": shutil.copy(anna["recording"], tmp_path / "moved.wav")} | UNHEARD
    assert same(said(cloning({"other": moved})), expected)

    with pytest.raises(pytest.fail.Exception):
        cloning(
            {"anna": anna}, model=str(shutil.copytree(base, tmp_path / "copy", copy_function=shutil.copy))
        )
    times = anna["recording"].stat()
    os.utime(write_recording(anna["recording"], 2, pitch=90), ns=(times.st_atime_ns, times.st_mtime_ns))
    with pytest.raises(pytest.fail.Exception):
        cloning({"anna": anna})


@pytest.mark.parametrize("transcript", ["Hello there", " Hello\n  there, ", "Hello there —"])
def test_a_transcript_is_made_a_finished_sentence(cloning, anna, transcript):
    assert same(said(cloning({"anna": anna | {"transcript": transcript}})), said(cloning({"anna": anna})))


def test_a_described_voice_is_designed_once_and_then_cloned(
    cloning, voice_design, voice_cache, anna, tmp_path
):
    voices = {"bard": {"description": "An old man, slow and warm.", "transcript": WORDS}, "anna": anna}
    settings = {"design_model": str(shutil.copytree(voice_design, tmp_path / "design")), "fixed_frames": 22}
    expected = said(cloning(voices, **settings))
    (sample,) = voice_cache.glob("voice-design-*/sample.flac")
    assert same(said(cloning({"copy": {"recording": sample}}, **settings)), expected)
    shutil.rmtree(settings["design_model"])
    assert same(said(cloning(voices, **settings)), expected)


def test_a_design_that_cannot_be_cloned_is_not_kept(cloning, voice_design, voice_cache):
    with pytest.raises(S2SError, match=r"voice bard: its sample came out .* try another tts\.seed"):
        cloning({"bard": {"description": "Old."}}, design_model=str(voice_design))
    assert not list(voice_cache.glob("*/sample.flac"))


def test_a_voice_design_model_speaks_from_the_description(cloning, voice_design):
    tts = cloning(
        {"old": {"description": "Old."}, "young": {"description": "Young."}}, model=str(voice_design)
    )
    assert not same(said(tts, "old"), said(tts, "young"))


def test_what_is_wrong_with_a_voice_is_said_at_the_start(
    cloning, checkpoint, base, voice_design, anna, tmp_path
):
    write_audio(tmp_path / "silent.wav", np.zeros(72_000, np.float32), SAMPLE_RATE)
    unheard, described = anna | UNHEARD, {"description": "Old."}
    for voice, settings, reason in [
        (
            {"recording": tmp_path / "silent.wav"},
            {"model": "/nowhere"},
            r"voice anna: .*silent\.wav is silent",
        ),
        ({"recording": tmp_path / "gone.wav"}, {}, r"voice anna: Cannot read .*gone\.wav"),
        (unheard, {}, "voice anna: there is no STT to hear its words. Give its transcript"),
        (unheard, {"transcribe": hearing("")}, "voice anna: the STT hears no words"),
        (anna | {"transcript": "word " * 600}, {}, "far longer than its recording"),
        (anna, {"model": str(checkpoint)}, "anna needs a Base model, but tts.model is CustomVoice"),
        (anna, {"model": str(voice_design)}, "anna needs a Base model, but tts.model is VoiceDesign"),
        (anna, {"voice": "ryan"}, "no voice 'ryan'; it has anna"),
        (described, {"design_model": str(base)}, "design_model is a Base model"),
        ({"description": "old " * 300}, {"model": str(voice_design)}, "voice anna: .*longer than 256 tokens"),
    ]:
        with pytest.raises(S2SError, match=reason):
            cloning({"anna": voice}, **settings)
    with pytest.raises(
        S2SError, match=r"Base model has no voices built in; set tts\.voices\.NAME\.recording"
    ):
        cloning({})


def test_clients_choose_by_name_and_never_by_file(cloning, anna, ben):
    tts = cloning({"anna": anna, "ben": ben})
    expected = said(tts, "ben")
    with serving(fake_handlers(tts=tts, llm=FakeLLM(lambda _: SENTENCE))) as address:

        def post(voice):
            body = {"input": SENTENCE, "voice": voice, "response_format": "pcm"}
            return httpx2.post(f"http://{address}/v1/audio/speech", json=body, trust_env=False, timeout=60)

        assert same(from_pcm16(post("ben").content), expected)
        for voice in (str(ben["recording"]), "ben.flac", {"id": "ben", "recording": str(anna["recording"])}):
            refusal = post(voice)
            assert refusal.status_code == 400
            assert str(anna["recording"].parent) not in refusal.text

        with calling(address) as caller:
            for voice, answer in ((str(ben["recording"]), "error"), ("ben", "session.updated")):
                caller.send(
                    "session.update", session={"type": "realtime", "audio": {"output": {"voice": voice}}}
                )
                caller.until(answer)
            caller.type("When is the train?")
            caller.send("response.create")
            caller.until("response.done")
            assert same(caller.audio(), expected)


@pytest.fixture
def settings_file(base, anna, voice_cache, tmp_path):
    (tmp_path / "anna").mkdir()
    (tmp_path / "s2s.toml").write_text(f"""
        [tts]
        backend = "qwen3"
        model = '{base}'
        device = "cpu"
        fixed_frames = 3
        voice = "anna"
        [tts.voices.anna]
        recording = "anna.wav"
        cloning = "context"
    """)
    return str(tmp_path / "s2s.toml")


@pytest.mark.parametrize("speech_only", [False, True])
def test_without_a_pipeline_the_stt_is_loaded_just_for_the_transcript(
    settings_file, monkeypatch, speech_only
):
    calls = []
    for name in ("load", "close"):
        monkeypatch.setattr(WhisperSTTHandler, name, lambda _, name=name: calls.append(name))
    monkeypatch.setattr(WhisperSTTHandler, "transcribe", lambda *_: Transcript(WORDS, "en"))
    for _ in range(2):
        with closing(load_settings(settings_file, speech_only=speech_only).tts.create()) as tts:
            tts.load()
    assert calls == ["load", "close"]


def test_whisper_supplies_the_transcript(speech, stt, cloning, voice_cache, tmp_path):
    write_audio(tmp_path / "me.m4a", speech("The garden is open until the evening.", 44_100), 44_100)
    cloning({"me": {"recording": tmp_path / "me.m4a"} | UNHEARD}, transcribe=stt.transcribe)
    (kept,) = voice_cache.glob("*/transcript.txt")
    assert "open until the evening" in kept.read_text()


def test_the_commands_list_and_speak_the_voices(settings_file, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(cli, "start_logging", lambda: None)
    say = ["say", "Hello there.", "--output", str(tmp_path / "out.wav"), "--config", settings_file]
    assert cli.run([*say, "--set", "tts.voices.anna.cloning=embedding"]) == 0
    assert len(read_audio(tmp_path / "out.wav", SAMPLE_RATE)) == 2 * FRAME_SAMPLES

    monkeypatch.setattr(Qwen3TTSHandler, "download", lambda _: pytest.fail("listing needs no weights"))
    assert (
        cli.run(["voices", "--config", settings_file, "--set", "tts.voices.old bard.description=Slow."]) == 0
    )
    assert capsys.readouterr().out.splitlines() == [
        f"anna      cloned from {tmp_path / 'anna.wav'} (default)",
        'old bard  designed as "Slow."',
    ]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("voices.anna.audio=a.wav", r"There is no setting tts\.voices\.anna\.audio"),
        (
            "voices.anna.description=Old",
            r"tts\.voices\.anna is wrong: give either a recording or a description",
        ),
        ("voices.anna.cloning=fast", r"tts\.voices\.anna\.cloning is wrong: .*'context' or 'embedding'"),
        ("voices.anna.transcript=anna.txt", "the words themselves, not a file"),
        ("voices.ben=ben.wav", r"tts\.voices\.ben is wrong: give either a recording"),
        ("voices.ANNA.description=Old", "differ only in case"),
        ("voices.a/b.description=Old", "no dot or slash"),
    ],
)
def test_a_mistyped_voice_is_named(settings_file, setting, message):
    with pytest.raises(S2SError, match=message):
        load_settings(settings_file, [f"tts.{setting}"])


def test_a_back_end_that_cannot_clone_names_one_that_can():
    with pytest.raises(S2SError, match="qwen3"):
        load_settings(overrides=["tts.backend=piper", "tts.voices.anna.recording=anna.wav"])
