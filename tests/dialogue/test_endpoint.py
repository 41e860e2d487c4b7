import pytest

from s2s.contracts import Transcript
from s2s.dialogue.endpoint import FINISHED, UNFINISHED, UNMARKED, UNSURE, doubt_from_sound, doubt_from_words


@pytest.mark.parametrize(
    ("text", "language", "doubt"),
    [
        ("What time is it?", "en", FINISHED),
        ("No.", "en", FINISHED),
        ('He said "stop."', "en", FINISHED),
        ("Send it to the.", "en", UNFINISHED),
        ("I’d", "en", UNFINISHED),
        ("Book a flight from.", "en", UNSURE),
        ("Where are you from?", "en", FINISHED),
        ("Can I pay with?", "en", UNSURE),
        ("Tell me more about that.", "en", FINISHED),
        ("First the lights,", "en", UNFINISHED),
        ("Let me think...", "en", UNFINISHED),
        ("My number is 415.", "en", UNSURE),
        ("Ich möchte einen.", "de", UNFINISHED),
        ("Ich möchte einen.", "xx", FINISHED),
        ("今天很冷。", "zh", FINISHED),
        ("今天很冷，", "zh", UNFINISHED),
        ("आप कैसे हैं।", "hi", FINISHED),
        ("Turn on the lights", "en", UNMARKED),
    ],
)
def test_words_tell_whether_a_turn_is_over(text, language, doubt):
    assert doubt_from_words(Transcript(text, language)) == doubt


@pytest.mark.parametrize(("text", "doubt"), [("Book a table for you.", UNSURE), ("Okay.", FINISHED)])
def test_a_last_word_that_may_be_invented_casts_doubt(text, doubt):
    assert doubt_from_sound(Transcript(text, "en", last_word=0.2), 1) == doubt
