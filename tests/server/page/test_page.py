import re
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import numpy as np
import pytest
from playwright.sync_api import expect

from s2s.audio.files import write_audio
from s2s.contracts import Message, S2SError
from s2s.server.keys import Keys, Secret
from tests import fakes
from tests.fakes import FakeLLM, FakeTTS, Lent, fake_handlers
from tests.server.certificates import follow_recipe
from tests.server.page.browser import OTHER_NAME, chromium, visiting
from tests.server.serving import calling, serving
from tests.server.test_capacity import wait_for

RATE = 48_000
KEY = "a/key+for=the-tests"
QUESTION = "What is the capital of France?"
COUNT = " ".join(f"w{number}" for number in range(300))


@pytest.fixture(scope="module")
def browser(speech, tmp_path_factory):
    """Its microphone hears the question once, after a pause."""
    recording = tmp_path_factory.mktemp("page") / "question.wav"
    write_audio(recording, np.concatenate([fakes.silence(1, RATE), 0.5 * speech(QUESTION, RATE)]), RATE)
    with chromium(f"--use-file-for-fake-audio-capture={recording}%noloop") as browser:
        yield browser


@pytest.fixture
def llm():
    """It counts for a minute when it is asked to."""
    return FakeLLM(lambda messages: COUNT if "Count" in messages[-1].content else "Very well.")


@pytest.fixture
def address(llm):
    with serving(fake_handlers(llm=llm, tts=FakeTTS(word_seconds=0.2))) as address:
        yield address


@pytest.fixture
def visitor(browser, address):
    with visiting(browser, f"http://{address}/") as visitor:
        yield visitor


def test_a_recording_talks_to_the_page_and_gets_sound_captions_and_a_bar(browser, vad, stt, tts, words):
    llm = FakeLLM("The capital of France is Paris.")
    handlers = fake_handlers(vad=Lent(vad), stt=Lent(stt), tts=Lent(tts), llm=llm)
    with serving(handlers) as address, visiting(browser, f"http://{address}/") as visitor:
        page, requested = visitor.page, []
        page.on("request", lambda request: requested.append(request.url))
        page.reload()
        expect(visitor.talk).to_be_focused()
        page.keyboard.press("Space")
        expect(visitor.talk).to_have_attribute("aria-pressed", "true")
        expect(visitor.said.last).to_contain_text("capital of France")
        expect(visitor.replies.last).to_have_text("The capital of France is Paris.")
        expect(page.locator(".agent").last.locator(".bar .tts")).to_be_visible()

        assert "france is paris" in words(*visitor.heard())
        assert visitor.events("s2s.caption") and not visitor.events("error")
        total = visitor.events("s2s.turn_report")[-1]["report"]["first_audio_latency"]
        expect(page.locator(".total").last).to_have_text(f"{round(1000 * total):,} ms")
        assert page.evaluate("track.getSettings().echoCancellation")
        assert all(url.startswith(f"http://{address}/") for url in requested)

        page.keyboard.press("Space")
        expect(visitor.state).to_have_text("Press to talk")
        assert page.evaluate("track.readyState") == "ended"


def test_an_interruption_truncates_the_reply_to_what_was_played(visitor, llm):
    visitor.start_talking()
    visitor.type("Count.")
    visitor.until("response.output_audio.delta", 4)
    visitor.speak(fakes.speech("Stop, that is enough of that.", 1, RATE))
    truncated_at = visitor.until("conversation.item.truncate")["audio_end_ms"]
    expect(visitor.replies.nth(1)).to_have_text("Very well.")
    visitor.until("response.done", 2)

    sound, rate = visitor.heard()
    played = sounding_seconds(sound, rate) - 2 * 0.2
    assert truncated_at / 1000 == pytest.approx(played, abs=0.03)
    assert truncated_at < visitor.until("s2s.playback.silenced")["audio_sent_ms"]
    struck = visitor.page.locator(".unheard").text_content()
    shown = visitor.replies.first.text_content().removesuffix(struck).strip()
    assert struck and Message("assistant", shown) in llm.requests[-1]
    assert len(shown.split()) == pytest.approx(played / 0.2, abs=1.2)
    expect(visitor.notice).to_be_empty()


def sounding_seconds(sound, rate):
    """How much of the scripted voice's tone there is, by its energy, so that gaps do not count."""
    return float(np.sum(sound.astype(float) ** 2) / np.mean(FakeTTS().word ** 2) / rate)


def test_a_cough_pauses_the_reply_and_loses_none_of_it(browser):
    handlers = fake_handlers(llm=FakeLLM("One two three four five six."), tts=FakeTTS(word_seconds=0.4))
    with serving(handlers) as address, visiting(browser, f"http://{address}/") as visitor:
        visitor.start_talking()
        visitor.type("Go.")
        visitor.until("response.output_audio.delta")
        visitor.speak(fakes.speech("", 0.2, RATE))
        visitor.until("s2s.playback.resumed")
        assert visitor.until("response.done")["response"]["status"] == "completed"
        assert sounding_seconds(*visitor.heard()) == pytest.approx(2.4, abs=0.04)
        expect(visitor.said).to_have_text(["Go."])


def test_typing_or_escape_stops_a_reply(visitor):
    for count, interrupt in enumerate(
        [lambda: visitor.page.keyboard.press("Escape"), lambda: visitor.type("No.")], 1
    ):
        visitor.type("Count.")
        expect(visitor.replies).to_have_count(count)
        expect(visitor.state).to_have_text("Speaking")
        interrupt()
        expect(visitor.page.get_by_text("Interrupted")).to_have_count(count)
    expect(visitor.page.get_by_role("status")).to_have_text("Very well.")
    expect(visitor.notice).to_be_empty()


def test_words_stay_text_and_fit_a_phone(browser):
    markup = f"<img src=x onerror=alert(1)> <b>&amp;</b> שלום {'w' * 200}"
    handlers = fake_handlers(llm=FakeLLM(lambda messages: messages[-1].content))
    phone = {"viewport": {"width": 320, "height": 568}, "is_mobile": True, "has_touch": True}
    with serving(handlers) as address, visiting(browser, f"http://{address}/", **phone) as visitor:
        visitor.type(markup)
        expect(visitor.said).to_have_text(markup)
        expect(visitor.replies).to_have_text(markup)
        expect(visitor.page.locator("#transcript :is(img, b)")).to_have_count(0)
        for part in (visitor.talk, visitor.page.get_by_label("Send"), visitor.page.locator(".total")):
            expect(part).to_be_in_viewport(ratio=0.99)
        assert visitor.page.evaluate("[document.body, scroller].every((part) => part.scrollWidth <= 320)")


def test_the_voice_and_instructions_are_used_and_remembered(browser, llm):
    tts = FakeTTS()
    with (
        serving(fake_handlers(llm=llm, tts=tts)) as address,
        visiting(browser, f"http://{address}/") as visitor,
    ):
        page = visitor.page

        def choose(voice, instructions):
            page.get_by_role("button", name="Voice and instructions").click()
            page.get_by_role("combobox", name="Voice").select_option(label=voice)
            page.get_by_role("textbox", name="Instructions").fill(instructions)
            page.keyboard.press("Escape")
            visitor.until("session.updated", 2)  # the first is the call's own

        choose("other", "Be brief.")
        page.reload()
        visitor.type("Hello.")
        visitor.until("response.done")
        assert (tts.utterances[-1].request.voice, llm.requests[-1][0].content) == ("other", "Be brief.")

        choose("Default", "")
        visitor.type("Again.")
        visitor.until("response.done", 2)
        assert tts.utterances[-1].request.voice is None and "voice assistant" in llm.requests[-1][0].content


def test_over_tls_it_asks_for_the_key_and_keeps_it_to_itself(browser, tmp_path):
    with serving(fake_handlers(), KEY, **follow_recipe(tmp_path)) as address:
        url = f"https://{address.replace('127.0.0.1', OTHER_NAME)}/"
        with visiting(browser, url, ignore_https_errors=True) as visitor:
            page, field = visitor.page, visitor.page.get_by_label("API key")
            expect(field).to_be_focused()
            for wrong, told in (("wrong", "refused"), ("“quoted”", "not a key")):
                field.fill(wrong)
                field.press("Enter")
                expect(visitor.notice).to_contain_text(told)
            field.fill(f" {KEY} ")
            field.press("Enter")
            expect(field).to_be_hidden()
            visitor.start_talking()
            visitor.speak(fakes.speech("Is anybody there?", 0.6, RATE))
            expect(visitor.replies).to_have_text("Here is my answer.")
            assert page.url == url and page.evaluate("localStorage.length + sessionStorage.length") == 0


def test_without_tls_a_guests_link_lets_them_type_and_says_why_there_is_no_sound(browser):
    secret = Keys(KEY).sign(Secret(int(time.time()) + 600, {}))
    with serving(fake_handlers(), KEY) as address:
        url = f"http://{address.replace('127.0.0.1', OTHER_NAME)}/"
        with visiting(browser, f"{url}#key={secret}") as visitor:
            expect(visitor.notice).to_contain_text("Sound needs HTTPS")
            visitor.type("Hello.")
            expect(visitor.replies).to_have_text("Here is my answer.")
            assert visitor.page.url == url


def test_a_denied_microphone_is_explained_and_typing_still_works(browser, address):
    with visiting(browser, f"http://{address}/", permissions=[]) as visitor:
        visitor.talk.click()
        expect(visitor.notice).to_contain_text("The microphone is blocked")
        expect(visitor.talk).to_have_attribute("aria-pressed", "false")
        visitor.type("Hello.")
        expect(visitor.replies).to_have_text("Very well.")


def test_typing_works_while_the_browser_is_still_asking_for_the_microphone(visitor):
    visitor.page.evaluate("useMicrophone(() => new Promise(() => {}))")
    visitor.talk.click()
    expect(visitor.state).to_have_text("One moment")
    visitor.type("Hello.")
    expect(visitor.replies).to_have_text("Very well.")


def test_a_noise_leaves_no_caption_and_an_unplugged_microphone_is_reported(visitor):
    visitor.start_talking()
    visitor.speak(fakes.speech("", 0.4, RATE))
    visitor.until("input_audio_buffer.speech_stopped")
    expect(visitor.said).to_have_count(0)
    visitor.page.evaluate("track.dispatchEvent(new Event('ended'))")
    expect(visitor.notice).to_contain_text("The microphone went away")
    expect(visitor.talk).to_have_attribute("aria-pressed", "false")


def test_a_full_server_is_named_and_what_was_typed_is_kept(browser):
    with serving(fake_handlers(), max_calls=1) as address, visiting(browser, f"http://{address}/") as visitor:
        with calling(address):
            visitor.type("Hello.")
            expect(visitor.notice).to_contain_text("The server is full")
        wait_for(address, ("s2s_open", "call"), 0)
        visitor.page.keyboard.press("Enter")
        expect(visitor.replies).to_have_text(["Here is my answer."])


def test_a_failed_reply_is_shown(visitor, llm):
    def fail(_):
        raise S2SError("The model is away.")

    llm.answer = fail
    visitor.type("Hello.")
    expect(visitor.notice).to_contain_text("The model is away.")


def test_a_lost_connection_is_shown_and_the_conversation_goes_on_after_it(browser, llm):
    with ExitStack() as first, ExitStack() as visit:
        address = first.enter_context(serving(fake_handlers()))
        visitor = visit.enter_context(visiting(browser, f"http://{address}/"))
        visitor.start_talking()
        visitor.type("My name is Ada.")
        visitor.until("response.done")
        first.close()
        expect(visitor.notice).to_contain_text("The connection was lost")
        assert visitor.page.evaluate("track.readyState") == "ended"
        visitor.type("Who am I?")
        expect(visitor.notice).to_contain_text("does not answer")

        with serving(fake_handlers(llm=llm), port=int(address.split(":")[1])):
            visitor.page.keyboard.press("Enter")
            expect(visitor.replies).to_have_text(["Here is my answer.", "Very well."])
            told = [message.content for message in llm.requests[-1][1:]]
            assert told == ["My name is Ada.", "Here is my answer.", "Who am I?"]

            visitor.page.get_by_label("New conversation").click()
            visitor.type("And now?")
            expect(visitor.replies).to_have_text(["Very well."])
            assert [message.content for message in llm.requests[-1][1:]] == ["And now?"]


def test_another_site_cannot_open_the_socket_and_the_policy_is_strict(browser, address):
    with serving(fake_handlers()) as other, browser.new_context() as context:
        page = context.new_page()
        page.goto(f"http://{other}/health")
        call = """(url) => new Promise((resolve) => {
            const socket = new WebSocket(url);
            socket.onopen = socket.onerror = ({ type }) => resolve(type);
        })"""
        assert page.evaluate(call, f"ws://{other}/v1/realtime") == "open"
        assert page.evaluate(call, f"ws://{address}/v1/realtime") == "error"
    with closing(HTTPConnection(address)) as connection:
        connection.request("GET", "/")
        policy = connection.getresponse().headers["Content-Security-Policy"]
    assert "frame-ancestors 'none'" in policy and not re.search(r"unsafe|\*|https?:", policy)


@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        ((100, 90, 60, 50, 80, 380), "vad 0-100, stt 100-190, llm 190-250, tts 250-300, wait 300-380"),
        ((100, 90, 60, 50, 0, 900), "vad 0-100, stt 100-190, wait 190-790, llm 790-850, tts 850-900"),
        ((100, 200, 150, 50, 0, 400), "vad 0-100, stt 100-300, llm 200-350, tts 350-400, overlapping"),
        ((None, None, 500, 50, 0, 200), "llm 0-150, tts 150-200"),
    ],
    ids=["a guess", "no guess", "overlapping", "begun early"],
)
def test_the_bar_is_true_to_the_report(visitor, stages, expected):
    names = ("vad", "stt", "llm", "tts", "hold", "first_audio")
    report = {f"{name}_latency": ms and ms / 1000 for name, ms in zip(names, stages, strict=True)}
    bar = visitor.page.evaluate(
        "async (report) => (await import('/static/timing.js')).layOut(report)", report
    )
    spans = [f"{s['stage']} {s['start']:.0f}-{s['start'] + s['length']:.0f}" for s in bar["spans"]]
    assert ", ".join(spans + ["overlapping"] * bar["overlapping"]) == expected


def test_the_resampler_keeps_speech_whole_and_folds_nothing_back(visitor):
    script = """async ([from, to, hertz]) => {
        const resampler = new (await import("/static/resampler.js")).Resampler(from, to);
        const turn = (2 * Math.PI * hertz) / from;
        const tone = Float32Array.from({ length: from / 10 }, (_, n) => Math.sin(n * turn));
        const output = [];
        for (let at = 0, size = 1; at < tone.length; at += size, size += 37) {
            output.push(...resampler.push(tone.subarray(at, at + size)));
        }
        return [...output, ...resampler.flush()];
    }"""
    for device in (16_000, 24_000, 44_100, 48_000):
        for source, target in ((device, 24_000), (24_000, device)):
            output = np.array(visitor.page.evaluate(script, [source, target, 3000]))
            error = output - np.sin(2 * np.pi * 3000 * np.arange(target // 10) / target)
            assert np.abs(error[100:-100]).max() < 0.001
    assert np.abs(visitor.page.evaluate(script, [48_000, 24_000, 17_000])[100:-100]).max() < 0.001


def test_pausing_resuming_and_silencing_make_no_click(visitor):
    script = """async () => {
        let Playback;
        const scope = { sampleRate: 48000, registerProcessor: (_, given) => (Playback = given) };
        Object.assign(window, scope, { AudioWorkletProcessor: class { port = { postMessage() {} } } });
        await import("/static/playback.worklet.js");
        const playback = new Playback();
        playback.play(new Float32Array(48000).fill(1));
        return ["resume", "pause", "resume", "silence"].map((command) => {
            const output = new Float32Array(960);
            playback[command]();
            playback.process([], [[output]]);
            return [...output];
        });
    }"""
    parts = np.array(visitor.page.evaluate(script))
    assert parts[:, -1] == pytest.approx([1, 0, 1, 0], abs=1e-6)
    assert np.abs(np.diff(parts.ravel())).max() < 0.005
