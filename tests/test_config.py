from pathlib import Path

import pytest

from s2s import config
from s2s.config import load_settings
from s2s.contracts import S2SError

EXAMPLES = sorted(Path(__file__).parents[1].glob("configs/*.toml"))


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setattr(config, "best_device", lambda: "cpu")


@pytest.mark.parametrize(("device", "backend"), [("cpu", "piper"), ("mps", "qwen3"), ("cuda", "qwen3")])
def test_the_voice_suits_the_machine(monkeypatch, device, backend):
    monkeypatch.setattr(config, "best_device", lambda: device)
    assert load_settings().tts.name == backend


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_each_example_loads_and_changes_something(example):
    assert example.name == "cpu.toml" or load_settings(example) != load_settings()
    assert load_settings(example).llm.create()


def test_overrides_win_over_the_file_and_take_each_keys_type(tmp_path):
    (path := tmp_path / "s.toml").write_text('[server]\nport = 1\nhost = "::1"\n[telemetry]\npath = "x"')
    typed = [
        "server.port=2",
        "speculation.enable=false",
        "conversation.instructions=[a=1], b",
        "telemetry.path=",
    ]
    settings = load_settings(path, [*typed, "audio.input_device=3"])
    assert (settings.server.port, settings.server.host, settings.speculation.enable) == (2, "::1", False)
    assert (settings.conversation.instructions, settings.telemetry.path) == ("[a=1], b", None)
    assert settings.audio.input_device == "3"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("tss.voice=x", "Did you mean tts?"),
        ("tts.vioce=x", "Did you mean voice?"),
        ("tts.backnd=x", "Did you mean backend?"),
        ("tts.backend=Pipper", "Did you mean piper?"),
        ("tts.backend=none", "Choose from openai, piper, qwen3, voxtream."),
        ("stt.device=cdua", "Did you mean cuda?"),
        ("vad.vad_horizon=0.2", "Did you mean speculation.vad_horizon?"),
        ("llm.base_url=x", "needs llm.backend=openai"),
        (
            "tts.streaming_chunk_size=0",
            "tts.streaming_chunk_size is wrong: it should be greater than or equal to 64",
        ),
        ("server.port=http", "server.port is wrong: it should be a valid integer"),
        ("conversation.reply_timeout=nan", "conversation.reply_timeout is wrong"),
        ("port=1", "section.key=value"),
    ],
)
def test_a_mistake_names_the_nearest_right_thing(override, message):
    with pytest.raises(S2SError) as error:
        load_settings(overrides=[override])
    assert message in str(error.value)


@pytest.mark.parametrize(
    "override", ["llm.api_key=sk-secret", "llm.api_key sk-secret", "llm.max_tokens=sk-secret"]
)
def test_a_key_in_the_wrong_place_is_not_printed(override):
    with pytest.raises(S2SError) as error:
        load_settings(overrides=[override])
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "mes réglages.toml"
    path.write_text('[conversation]\ninstructions = """Sois\nconcis, héhé."""\n', encoding, newline=newline)
    assert load_settings(path).conversation.instructions == "Sois\nconcis, héhé."


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[llm]".encode("utf-16"), "not UTF-8"),
        ("[llm]\nmodel = “x”".encode(), r"line 2.*straight quotes"),
        (b"port = 1", r"port must stand under"),
        (b"[server]\nport = true", "server.port is wrong"),
        (rb'telemetry.path = "C:\new\turns"', "Use single quotes"),
        (None, "No such file"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, content, message):
    if content is not None:
        (tmp_path / "s.toml").write_bytes(content)
    with pytest.raises(S2SError, match=message):
        load_settings(tmp_path / "s.toml")


def test_a_file_that_is_not_there_yet_is_beside_the_settings_and_a_hub_name_is_kept(tmp_path):
    lines = ['tts.voice = "voices/a.onnx"', 'llm.model = "owner/name"', 'telemetry.path = "turns.jsonl"']
    (tmp_path / "s.toml").write_text("\n".join(lines))
    settings = load_settings(tmp_path / "s.toml")
    assert settings.tts.arguments.voice == str(tmp_path / "voices/a.onnx")
    assert settings.llm.arguments.model == "owner/name"
    assert settings.telemetry.path == tmp_path / "turns.jsonl"


@pytest.mark.parametrize(
    ("backend", "line"),
    [
        ("piper", 'server.tls_cert = "PATH"'),
        ("piper", 'server.tls_key = "PATH"'),
        ("piper", 'telemetry.path = "PATH"'),
        ("piper", 'turn.model = "PATH"'),
        ("piper", 'stt.model = "PATH"'),
        ("piper", 'llm.model = "PATH"'),
        ("piper", 'tts.voice = "PATH"'),
        ("piper", 'tts.voices = ["en_GB-cori-high", "PATH"]'),
        ("qwen3", 'tts.model = "PATH"'),
        ("qwen3", 'tts.design_model = "PATH"'),
        ("qwen3", 'tts.voices.model = {recording = "PATH"}'),
        ("voxtream", 'tts.model = "PATH"'),
        ("voxtream", 'tts.voices.anna.recording = "PATH"'),
    ],
)
@pytest.mark.parametrize("name", ["mes voix/Zoë", "~draft"])
def test_every_path_is_relative_to_the_file(tmp_path, backend, line, name):
    (meant := tmp_path / "réglages 1" / name).mkdir(parents=True)

    def loaded(path, text):
        path.write_text(
            f'tts.backend = "{backend}"\n{line.replace("PATH", text)}', "utf-8-sig", newline="\r\n"
        )
        return load_settings(path)

    assert loaded(tmp_path / "réglages 1/s.toml", name) == loaded(tmp_path / "whole.toml", meant.as_posix())


def test_a_name_stays_a_name_although_a_folder_has_it_too(tmp_path):
    (tmp_path / "anna").mkdir()
    lines = ['llm = {backend = "openai", model = "anna"}', 'tts = {backend = "qwen3", voice = "anna"}']
    (tmp_path / "s.toml").write_text("\n".join(lines))
    settings = load_settings(tmp_path / "s.toml")
    assert (settings.llm.arguments.model, settings.tts.arguments.voice) == ("anna", "anna")


def test_a_typed_path_is_relative_to_the_working_directory(tmp_path):
    (tmp_path / "s.toml").write_text('[tts]\nbackend = "qwen3"\nvoices.anna.recording = "anna.wav"')
    voices = load_settings(tmp_path / "s.toml", ["tts.voices.ben.recording=ben.wav"]).tts.arguments.voices
    assert (voices["anna"].recording, voices["ben"].recording) == (tmp_path / "anna.wav", Path("ben.wav"))
