import pytest
from hypothesis import given
from hypothesis import strategies as st

from s2s.text import ReasoningFilter, SpeechFilter


def through(stream, deltas):
    return "".join(map(stream.push, deltas)) + stream.flush()


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("# Plan\n- See you **Friday**! 🎉 2 * 3 = 6", "Plan\nSee you Friday!  2 * 3 = 6"),
        ("2*(3+4), x*y and *so* **on**", "2*(3+4), x*y and so on"),
        ("Hi🎉there", "Hi there"),
        ("See [the map](https://example.com/a_b) and ![a cat](cat.png).", "See the map and a cat."),
        ("Run `ls`:\n```sh\nls my_files\n```", "Run ls:\nls my_files\n"),
        ("> _Quite_ ~~so~~\n---\n  * one<br>two", "Quite so\n  one\ntwo"),
        ("|a|b\n|--|--|\n|1|2", "a,b\n1,2"),
        ("Hi👨‍👩‍👧🇫🇷👍🏽❤️ 1️⃣", "Hi 1"),
    ],
)
def test_markup_is_not_spoken(written, spoken):
    assert through(SpeechFilter(), written) == through(SpeechFilter(), [written]) == spoken


@pytest.mark.parametrize(
    "text",
    [
        "早上好。",
        "¿Qué tal?",
        "नमस्ते",
        "क्‍ष",
        "€5 at 20°C",
        "-5 < 2*3, ~4",
        "C# is #1!",
        "Acme™ ©",
        "a <b",
        "Oui !",
    ],
)
def test_real_text_is_kept(text):
    assert through(SpeechFilter(), text) == through(ReasoningFilter(), text) == text


def test_plain_words_are_not_held_back():
    speech, reasoning = SpeechFilter(), ReasoningFilter()
    deltas = ["Of", " course,", " yes!"]
    assert [speech.push(reasoning.push(delta)) for delta in deltas] == deltas


def test_spoken_offsets_map_back_to_the_written_text():
    written, speech = "# See **you** on [Friday](http://a.b) 🎉 then", SpeechFilter()
    spoken = through(speech, written)

    def heard(word):
        return written[: speech.written_offset(spoken.index(word) + len(word))]

    assert speech.written_offset(0) == 0
    assert heard("See") == "# See"
    assert heard("you") == "# See **you**"
    assert heard("on") == "# See **you** on"
    assert heard("then") == written


@pytest.mark.parametrize(
    ("deltas", "answer"),
    [
        (["<thi", "nk>Let me add. </th", "ink>Four."], "Four."),
        (["<think>\n\n</think>\n\n", "Four."], "Four."),
        (["Four.<think>But wait", " a <"], "Four."),
        (["</think>Four."], "Four."),
    ],
)
def test_reasoning_is_dropped(deltas, answer):
    assert through(ReasoningFilter(), deltas) == answer


@pytest.mark.parametrize("kind", [SpeechFilter, ReasoningFilter])
@given(st.lists(st.sampled_from([*"a2 \n*_`#-|[]()!<>~\\🎉\u200d", "```", "<b>", "<think>", "</think>"])))
def test_the_result_is_the_same_however_the_text_arrives(kind, deltas):
    text = "".join(deltas)
    assert through(kind(), deltas) == through(kind(), text) == through(kind(), [text])
