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
        (None, "No such file"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, content, message):
    if content is not None:
        (tmp_path / "s.toml").write_bytes(content)
    with pytest.raises(S2SError, match=message):
        load_settings(tmp_path / "s.toml")


def test_paths_are_relative_to_the_file(tmp_path):
    (tmp_path / "models/whisper").mkdir(parents=True)
    lines = ['stt.model = "models/whisper"', 'llm.model = "owner/name"', 'telemetry.path = "turns.jsonl"']
    (tmp_path / "s.toml").write_text("\n".join(lines))
    settings = load_settings(tmp_path / "s.toml")
    assert settings.stt.arguments.model == str(tmp_path / "models/whisper")
    assert settings.llm.arguments.model == "owner/name"
    assert settings.telemetry.path == tmp_path / "turns.jsonl"
