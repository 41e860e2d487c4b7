import pytest

from s2s.contracts import S2SError, ToolCall
from tests.dialogue.simulation import COUNT, assert_paired
from tests.realtime.wired import CLOCK, WEATHER, Wired, outline, said, typed

CALL = [
    "response.output_item.added",
    "conversation.item.added",
    "response.function_call_arguments.done",
    "conversation.item.done",
    "response.output_item.done",
]


def asked(answer="Here is my answer.", **settings):
    call = Wired(answer, **settings)
    call.add(typed("Hello.", id="question"))
    call.events.clear()
    return call


def result(item, output):
    return {"type": "function_call_output", "call_id": item["call_id"], "output": output}


def test_a_text_reply_has_no_sound():
    call = asked("**Four** words, no sound.")
    call.update(output_modalities=["text"])
    response = call.respond()["response"]
    assert (
        "".join(event["delta"] for event in call.all("response.output_text.delta"))
        == "**Four** words, no sound."
    )
    assert response["output"][0]["content"] == [{"type": "output_text", "text": "**Four** words, no sound."}]
    assert response["output_modalities"] == ["text"]
    assert not [event for event in call.events if "audio" in event["type"]]


def test_overrides_hold_for_one_response():
    call = asked()
    call.update(max_output_tokens=2, tools=[WEATHER])
    sound = {"format": {"type": "audio/pcma"}, "voice": "plain"}
    response = call.respond(
        instructions="Whisper.",
        max_output_tokens="inf",
        tools=[CLOCK],
        tool_choice="none",
        parallel_tool_calls=False,
        audio={"output": sound},
        metadata={"turn": "1"},
    )["response"]
    assert (response["status"], response["audio"]["output"]) == ("completed", sound)
    assert call.all("response.created")[0]["response"]["metadata"] == response["metadata"] == {"turn": "1"}
    after = call.respond()["response"]
    assert (after["metadata"], after["max_output_tokens"], after["audio"]["output"]["voice"]) == (
        None,
        2,
        "alloy",
    )
    assert [
        (prompt.messages[0].content, prompt.tools[0].name, prompt.tool_choice, prompt.parallel_calls)
        for prompt in call.llm.prompts
    ] == [("Whisper.", "clock", "none", False), ("Be brief.", "weather", "auto", True)]


def test_a_reply_at_its_token_limit_is_incomplete_and_its_usage_is_the_llms():
    done = asked().respond(max_output_tokens=2)
    response, usage = done["response"], done["response"]["usage"]
    assert response["status_details"] == {"type": "incomplete", "reason": "max_output_tokens"}
    assert (response["status"], response["output"][0]["status"], said(done)) == ("incomplete",) * 2 + (
        "Here is",
    )
    assert (usage["input_tokens"], usage["output_tokens"], usage["total_tokens"]) == (3, 2, 5)


def test_out_of_band_responses_run_alongside_and_leave_no_trace():
    call = asked(lambda messages: "A greeting." if "Classify" in messages[-1].content else COUNT)
    call.send("response.create")
    call.wait(0.5)
    context = [{"type": "item_reference", "id": "question"}, typed("Classify that.")]
    aside = call.respond(conversation="none", input=context, output_modalities=["text"], metadata={"a": "b"})
    assert (said(aside), aside["response"]["conversation_id"]) == ("A greeting.", None)
    assert call.simulation.prompt == ["Hello. Classify that."]
    assert len(call.all("conversation.item.added")) == 1
    call.wait(6), call.respond()
    assert call.simulation.prompt == ["Hello.", COUNT]


def test_an_out_of_band_response_is_cancelled_by_its_id():
    call = asked()
    [created] = call.send("response.create", response={"conversation": "none"})
    [done] = call.send("response.cancel", response_id=created["response"]["id"])
    assert done["response"]["status_details"] == {"type": "cancelled", "reason": "client_cancelled"}


def test_an_empty_input_is_an_empty_context():
    call = asked()
    call.respond(input=[], instructions="Say hello.")
    assert "Hello." not in [message.content for message in call.llm.requests[-1]]


def test_words_and_parallel_calls_come_in_one_response_and_the_server_then_waits():
    call = asked(["Let me look.", ToolCall("weather", '{"city": "Oslo"}'), ToolCall("clock", "{}")])
    message, weather, clock = call.respond(tools=[WEATHER, CLOCK])["response"]["output"]
    assert message["content"][0]["transcript"] == "Let me look."
    assert (weather["name"], weather["arguments"], clock["name"]) == ("weather", '{"city": "Oslo"}', "clock")
    its = [
        event
        for event in call.events
        if weather["id"] in (event.get("item_id"), event.get("item", {}).get("id"))
    ]
    assert outline(its) == CALL
    assert (its[0]["item"]["arguments"], its[2]["delta"]) == ("", weather["arguments"])
    call.add(result(clock, "noon")), call.add(result(weather, "rain"))
    assert not call.wait(3)
    call.respond()
    assert_paired(call.llm.requests[-1])
    results = {message.call_id: message.content for message in call.llm.requests[-1][-2:]}
    assert results == {weather["call_id"]: "rain", clock["call_id"]: "noon"}


def test_a_response_that_only_calls_has_no_message():
    call = asked([ToolCall("clock", "{}")])
    call.respond(tools=[CLOCK])
    assert outline(call.events) == ["response.created", *CALL, "response.done"]


def test_a_tool_cannot_be_required_of_an_llm_that_calls_none():
    call = asked(calls_tools=False)
    [refusal] = call.send("response.create", response={"tools": [CLOCK], "tool_choice": "required"})
    assert "cannot call tools" in refusal["error"]["message"]


def test_speech_during_a_call_keeps_every_request_well_formed_and_the_late_result_is_used_once():
    def answer(messages):
        assert_paired(messages)
        if any("rain" in message.content for message in messages):
            return "It rains."
        return [ToolCall("weather", "{}")] if messages[-1].content == "Hello." else "It is noon."

    call = asked(answer)
    [weather] = call.respond(tools=[WEATHER])["response"]["output"]
    call.pause(1), call.say("What time is it?"), call.pause(3)
    call.add(result(weather, "rain"))
    call.respond()
    assert [said(done) for done in call.all("response.done")[1:]] == ["It is noon.", "It rains."]
    assert sum("rain" in message.content for message in call.llm.requests[-1]) == 1


@pytest.mark.parametrize("gap", [0, 0.01, 0.5])
def test_two_results_that_race_are_both_spoken(gap):
    def answer(messages):
        known = [word for word in ("rain", "noon") if any(word in message.content for message in messages)]
        return " and ".join(known) or [ToolCall("weather", "{}"), ToolCall("clock", "{}")]

    call = asked(answer)
    calls = call.respond(tools=[WEATHER, CLOCK])["response"]["output"]
    for item, output in zip(calls, ("rain", "noon"), strict=True):
        call.add(result(item, output))
        call.send("response.create", event_id=output, response={"metadata": {"for": output}})
        call.wait(gap)
    call.wait(5)
    assert said(call.all("response.done")[-1]) == "rain and noon"
    started = [event["response"]["metadata"]["for"] for event in call.all("response.created")[1:]]
    assert sorted(started + [event["error"]["event_id"] for event in call.all("error")]) == ["noon", "rain"]


def test_without_create_response_a_turn_waits_to_be_answered():
    call = Wired()
    call.listen_with(turn_detection={"create_response": False})
    assert outline(call.say("Hello there.") + call.pause(3))[-1] == "conversation.item.done"
    assert call.respond()["response"]["status"] == "completed"


def test_without_interrupt_response_the_reply_goes_on():
    call = asked(COUNT)
    call.listen_with(turn_detection={"interrupt_response": False})
    call.send("response.create")
    call.pause(1), call.say("Stop now."), call.pause(4)
    assert call.all("input_audio_buffer.speech_started")
    assert said(call.all("response.done")[0]) == COUNT


def test_an_idle_timeout_commits_the_silence_and_is_answered():
    call = Wired()
    call.listen_with(turn_detection={"type": "server_vad", "idle_timeout_ms": 5000})
    assert not call.pause(4.9)
    timeout, committed, *rest = call.pause(2)
    assert timeout["audio_end_ms"] - timeout["audio_start_ms"] == pytest.approx(5000, abs=40)
    assert (timeout["item_id"], rest[-1]["type"]) == (committed["item_id"], "response.done")


def test_a_models_failure_is_reported_in_the_protocols_terms():
    def fail(*_):
        raise S2SError("No such language.")

    call = asked([S2SError("No LLM.")])
    assert call.respond()["response"]["status_details"]["error"]["message"] == "No LLM."
    call.listen_with(transcription={})
    call.simulation.stt.transcribe = fail
    call.say("Hello there."), call.pause(3)
    [failed] = call.all("conversation.item.input_audio_transcription.failed")
    assert failed["error"]["message"] == "No such language."
