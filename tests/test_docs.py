"""The manual's examples, on scripted models and a server on loopback. handlers.md has a test of its own."""

import ast
import asyncio
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

from s2s import RecordingStreamer, config, load_settings
from s2s.audio.files import read_audio, write_audio
from s2s.cli.parser import parse
from s2s.client.tools import Toolbox
from tests import fakes
from tests.cli import plugin
from tests.server.serving import serving

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/handlers.md"})]
KEY = "a-key-that-is-long-enough-for-the-server"


def examples(kind):
    block = re.compile(rf"^```{kind}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [(page.name, code) for page in PAGES for code in block.findall(page.read_text("utf-8"))]


def test_each_settings_file_loads(tmp_path):
    for page, text in examples("toml"):
        (path := tmp_path / f"{page}.toml").write_text(text, "utf-8")
        assert load_settings(path) != load_settings(), page


def test_each_command_line_is_understood(monkeypatch):
    monkeypatch.chdir(ROOT)
    command = re.compile(r"^(?:\S+=\S+ )*(?:s2s|scripts/run) (.*?)(?: [>&|].*)?$", re.MULTILINE)
    lines = [line for _, code in examples("sh") for line in command.findall(code.replace("\\\n", ""))]
    assert len(lines) > 15
    for line in lines:
        options = parse(shlex.split(line, comments=True))
        if not options.config or options.config.parent.name == "configs":
            load_settings(options.config, options.set, speech_only=options.speech_only)


def test_each_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in [*PAGES, ROOT / "docs/handlers.md"]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


@pytest.fixture
def a_users_machine(monkeypatch, tmp_path):
    """Gives the server's address. The microphone asks one question."""
    question = fakes.speech(plugin.QUESTION)
    monkeypatch.chdir(tmp_path)
    write_audio(Path("question.wav"), question, 16_000)
    for home in ("s2s.audio.local", "s2s.client.conversation"):
        monkeypatch.setattr(
            f"{home}.LocalAudioStreamer",
            lambda **given: config.AudioArguments(**given) and RecordingStreamer(question),
        )
    monkeypatch.setattr("s2s_handlers.qwen3.handler.Qwen3TTSHandler", lambda _: fakes.FakeTTS())
    monkeypatch.setattr(config, "_handler_class", lambda kind, _: getattr(plugin, kind, None))
    monkeypatch.setenv("S2S_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(fakes.fake_handlers(), KEY) as address:
        yield address


def test_each_program_runs(a_users_machine, capsys):
    def run(page, code):
        code = re.sub(r'"(ws|http)s?://[^/"]+', rf'"\1://{a_users_machine}', code).replace("unused", KEY)
        program = compile(code, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        # Pipecat and LiveKit have environments of their own, in scripts/check_clients.
        if all(map(find_spec, re.findall(r"^from (pipecat|livekit)", code, re.MULTILINE))):
            if coroutine := eval(program, names := {}):
                asyncio.run(coroutine)
            return names
        return {}

    programs = examples("python")
    with ThreadPoolExecutor(len(programs)) as pool:  # each converses in real time
        names = {
            name: value
            for each in pool.map(run, *zip(*programs, strict=True))
            for name, value in each.items()
        }
    assert names["secret"].value.startswith("ek_")
    assert Toolbox([names["get_weather"]]).tools[0].parameters["required"] == ["city"]
    assert len(read_audio(Path("answer.wav"), 16_000)) and len(read_audio(Path("morning.mp3"), 16_000))
    assert plugin.QUESTION in capsys.readouterr().out
