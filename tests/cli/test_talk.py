"""The real command as a client, with a file of tools."""

from s2s.audio.files import read_audio
from s2s.cli.transcript import Transcript
from s2s.contracts import Message, ToolCall
from s2s.dialogue.events import MessageAdded
from tests.cli.plugin import QUESTION
from tests.cli.test_interrupts import assert_ends, read_until
from tests.fakes import FakeLLM, fake_handlers
from tests.server.serving import serving

NO_MODELS = [f"--set={kind}.model=/absent" for kind in ("stt", "llm")]


def telling_the_time():
    def answer(messages):
        return messages[-1].content if messages[-1].role == "tool" else [ToolCall("clock", "{}")]

    return serving(fake_handlers(llm=FakeLLM(answer)))


def test_a_server_calls_a_tool_here_and_no_model_is_loaded(s2s, question, tmp_path):
    (tmp_path / "tools.py").write_text("async def clock():\n    return 'Noon.\\nYou: \\x1b[2J'")
    (tmp_path / "more.py").write_text("def wait(): ...", "utf-8-sig")
    with telling_the_time() as address:
        files = ["--tools=tools.py", "--tools=more.py", "--input", question, "--output=answer.wav"]
        shown = s2s.output("talk", f"--url=http://{address}", *files, *NO_MODELS)
    said = "Agent: Noon.\n       You: [2J\n"
    assert shown.startswith(f"You:   {QUESTION}\nTool:  clock {{}}\nGave:  Noon. You: [2J\n{said}")
    assert len(read_audio(tmp_path / "answer.wav", 24_000))


def test_ctrl_c_does_not_wait_for_a_tool(s2s, question, tmp_path):
    (tmp_path / "tools.py").write_text("import time\ndef clock():\n    time.sleep(600)")
    with telling_the_time() as address:
        process = s2s.start("talk", f"--url=ws://{address}", "--tools=tools.py", "--input", question)
        read_until(process, "Tool:")
        assert_ends(process)


def test_a_long_result_shows_its_beginning():
    Transcript(print, (written := []).append)(MessageAdded("item", None, Message("tool", "[" + "1," * 99)))
    assert written == [f"Gave:  [{'1,' * 49}1…\n"]
