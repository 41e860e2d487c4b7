from itertools import pairwise

import pytest

from s2s.contracts import Message
from s2s.dialogue.commands import AddMessage, CreateReply
from s2s.dialogue.history import MAX_ITEMS, History, Refuse
from s2s.dialogue.item import Item
from s2s.dialogue.settings import Options
from s2s.dialogue.work import Prepare
from s2s_handlers.openai_llm import OpenAILLMHandler
from tests.dialogue.simulation import Simulation
from tests.fakes import FakeLLM


@pytest.mark.parametrize(
    ("text", "characters", "kept"),
    [("one two three", 5, "one two"), ("one two three", 4, "one"), ("今天很冷记得穿外套", 3, "今天很")],
)
def test_a_cut_keeps_whole_words_where_a_script_has_them(text, characters, kept):
    item = Item("a", "assistant", text, marks=[(1.0, characters), (2.0, len(text))])
    item.truncate(0.9)
    assert item.kept == kept


def test_trimming_is_rare_and_happens_before_the_llm_is_asked():
    call = Simulation("Yes.", room=1000).send(AddMessage(Message("system", "Stay.")))
    for turn in range(100):
        call.send(AddMessage(Message("user", f"Question number {turn}.")), CreateReply()).wait(0.6)
        assert call.llm.requests[-1] == call.all(Prepare)[-2].prompt.messages
    requests = call.llm.requests
    assert max(map(call.llm.fullness, call.llm.prompts)) < 0.8
    assert 3 <= sum(later[: len(earlier)] != earlier for earlier, later in pairwise(requests)) <= 5
    assert all(request[0].content == "Be brief. Stay." and request[1].role == "user" for request in requests)


def test_the_newest_question_survives_however_long_it_is():
    call = Simulation(room=100).say("Hello.").pause(3)
    assert call.send(AddMessage(Message("user", "x" * 500)), CreateReply()).wait(3).prompt == ["x" * 500]
    assert call.say("Again.").pause(1).prompt == ["Again."]


def test_items_without_words_do_not_pile_up():
    history = History(lambda messages: 0)
    for number in range(MAX_ITEMS + 1):
        history.add(Item(str(number), "assistant"))
    with pytest.raises(Refuse):
        history.find("0")
    assert history.find(str(MAX_ITEMS))


@pytest.mark.parametrize(("remote", "length"), [(False, 800), (True, 20_000)])
def test_long_instructions_leave_the_conversation_its_room(remote, length):
    history = History(OpenAILLMHandler().fullness if remote else FakeLLM(room=1000).fullness)
    for number, text in enumerate(["I like tea.", "Noted.", "What do I like?"]):
        history.add(Item(str(number), "assistant" if number % 2 else "user", text))
    history.trim(Options("x" * length))
    assert history.prompt(Options()).messages[0].content == "I like tea."


def test_a_reply_with_long_instructions_of_its_own_makes_the_session_forget_nothing():
    call = Simulation(room=1000)
    for turn in range(6):
        call.send(AddMessage(Message("user", f"Question {turn}. " * 5)), CreateReply()).wait(2)
    call.send(CreateReply(Options("x" * 700), aside=True)).wait(2)
    assert call.llm.fullness(call.llm.prompts[-1]) <= 1
    assert call.send(CreateReply()).prompt[0].startswith("Question 0.")


def test_notes_without_a_question_do_not_overfill_the_prompt():
    call = Simulation(room=300)
    for note in range(30):
        call.send(AddMessage(Message("system", f"Note {note}.")), CreateReply()).wait(2)
        assert call.llm.requests[-1][-1].content.endswith(f"Note {note}.")
    assert max(map(call.llm.fullness, call.llm.prompts)) <= 1
