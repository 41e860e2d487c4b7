import pytest

from s2s.contracts import Transcript
from s2s.dialogue.endpoint import judge


@pytest.mark.parametrize(
    ("text", "language", "verdict"),
    [
        ("What time is it?", "en", "finished"),
        ("No.", "en", "finished"),
        ('He said "stop."', "en", "finished"),
        ("Send it to the.", "en", "unfinished"),
        ("I’d", "en", "unfinished"),
        ("Book a flight from.", "en", "unfinished"),
        ("Where are you from?", "en", "unsure"),
        ("First the lights,", "en", "unfinished"),
        ("Let me think...", "en", "unfinished"),
        ("My number is 415.", "en", "unfinished"),
        ("Ich möchte einen.", "de", "unfinished"),
        ("Ich möchte einen.", "xx", "finished"),
        ("今天很冷。", "zh", "finished"),
        ("今天很冷，", "zh", "unfinished"),
        ("आप कैसे हैं।", "hi", "finished"),
        ("Turn on the lights", "en", "unsure"),
    ],
)
def test_words_tell_whether_a_turn_is_over(text, language, verdict):
    assert judge(Transcript(text, language), None) == verdict
