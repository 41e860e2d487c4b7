import pytest

from tests.dialogue.simulation import COUNT
from tests.realtime.wired import Wired, outline, said, spoken, typed


@pytest.fixture
def call():
    return Wired()


def retrieve(call, item_id):
    [retrieved] = call.send("conversation.item.retrieve", item_id=item_id)
    return retrieved["item"]


def test_items_go_where_the_client_puts_them(call):
    places = [("b", None), ("a", "root"), ("d", None), ("c", "b")]
    added = [call.add(typed(name, id=name), previous_item_id=after) for name, after in places]
    assert outline(added[0]) == ["conversation.item.added", "conversation.item.done"]
    assert [events[0]["previous_item_id"] for events in added] == [None, None, "b", "b"]
    call.respond()
    assert call.simulation.prompt == ["a b c d"]


@pytest.mark.parametrize(
    "item",
    [
        typed("Hello."),
        typed("Be kind.", "system"),
        typed("Hello.", "assistant"),
        {"type": "function_call", "name": "clock", "call_id": "c2", "arguments": '{"zone": "UTC"}'},
        {"type": "function_call_output", "call_id": "c1", "output": "noon"},
    ],
)
def test_an_item_is_echoed_retrieved_and_deleted(call, item):
    call.add({"type": "function_call", "name": "clock", "call_id": "c1", "arguments": ""})
    whole = item | {"id": "mine", "object": "realtime.item", "status": "completed"}
    assert call.add(item | {"id": "mine"})[0]["item"] == retrieve(call, "mine") == whole
    assert call.send("conversation.item.delete", item_id="mine")[0]["item_id"] == "mine"
    assert call.refused("conversation.item.retrieve", item_id="mine") == "item_retrieve_invalid_item_id"


def test_a_deleted_item_leaves_the_prompt(call):
    call.add(typed("My secret.", id="secret")), call.add(typed("Hello."))
    call.send("conversation.item.delete", item_id="secret")
    call.respond()
    assert call.simulation.prompt == ["Hello."]


def test_an_items_audio_is_transcribed_before_it_is_answered(call):
    call.listen_with(transcription={})
    content = [
        {"type": "input_text", "text": "Listen."},
        {"type": "input_audio", "audio": spoken("Good day.")},
    ]
    call.add({"type": "message", "role": "user", "content": content, "id": "mine"})
    call.respond()
    assert call.simulation.prompt == ["Listen. Good day."]
    [completed] = call.all("conversation.item.input_audio_transcription.completed")
    assert (completed["item_id"], completed["transcript"]) == ("mine", "Good day.")


def test_history_may_be_restored_from_transcripts(call):
    for role, kind, words in [
        ("user", "input", "Hi."),
        ("assistant", "output", "Yes?"),
        ("user", "input", "Go."),
    ]:
        call.add(typed("", role, content=[{"type": f"{kind}_audio", "transcript": words}]))
    call.respond()
    assert call.simulation.prompt == ["Hi.", "Yes?", "Go."]


def test_a_spoken_turn_is_retrieved_with_its_words(call):
    call.say("Hello there."), call.pause(1)
    item = retrieve(call, call.all("input_audio_buffer.committed")[0]["item_id"])
    assert item["content"] == [{"type": "input_audio", "transcript": "Hello there."}]


def test_a_truncate_after_the_response_keeps_what_was_heard():
    call = Wired(COUNT)
    call.add(typed("Count."))
    done = call.respond()
    item_id = done["response"]["output"][0]["id"]
    [truncated] = call.send("conversation.item.truncate", item_id=item_id, content_index=0, audio_end_ms=1400)
    assert (said(done), truncated["audio_end_ms"]) == (COUNT, 1400)
    assert retrieve(call, item_id)["content"][0]["transcript"] == "one two three four five."


def test_refusals_carry_the_hosted_codes(call):
    place = {"content_index": 0, "audio_end_ms": 0}
    result = {"type": "function_call_output", "call_id": "absent", "output": ""}
    call.add(typed("Hi.", id="typed"))
    refusals = [
        call.refused("response.cancel"),
        call.refused("input_audio_buffer.commit"),
        call.refused("conversation.item.create", item=typed("Hi.", id="typed")),
        call.refused("conversation.item.create", item=typed("Hi."), previous_item_id="absent"),
        call.refused("conversation.item.create", item=result),
        call.refused("conversation.item.delete", item_id="absent"),
        call.refused("conversation.item.truncate", item_id="absent", **place),
        call.refused("conversation.item.truncate", item_id="typed", **place),
        call.refused("response.create", response={"input": [{"type": "item_reference", "id": "absent"}]}),
    ]
    call.send("response.create")
    refusals += [call.refused("response.create"), call.refused("response.cancel", response_id="other")]
    assert refusals == [
        "response_cancel_not_active",
        "input_audio_buffer_commit_empty",
        "item_create_duplicate_item_id",
        "item_create_invalid_previous_item_id",
        "invalid_tool_call_id",
        "item_delete_invalid_item_id",
        "item_truncate_invalid_item_id",
        "unsupported_content_type",
        "invalid_reference_item_id",
        "conversation_already_has_active_response",
        "response_cancel_not_found",
    ]
