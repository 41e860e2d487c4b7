import pytest

from s2s.contracts import Transcript
from s2s.dialogue.endpoint import (
    DICTATING,
    FINISHED,
    UNFINISHED,
    UNMARKED,
    UNSURE,
    doubt_from_sound,
    doubt_from_words,
)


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
        ("Please tell me.", "en", UNSURE),
        ("Wait.", "en", UNSURE),
        ("Help me.", "en", FINISHED),
        ("It's 415.", "en", UNSURE),
        ("That is J-O-H.", "en", UNSURE),
        ("Wake me at 7:30.", "en", FINISHED),
        ("Wake me at 7 a.m.", "en", FINISHED),
        ("My number is four one.", "en", DICTATING),
        ("The address is 12 Mill Lane.", "en", DICTATING),
        ("My email is jo.smith.", "en", DICTATING),
        ("Write to jo@example.", "en", DICTATING),
        ("My email is jo@example.com.", "en", FINISHED),
        ("What is the number for Mill Lane?", "en", FINISHED),
        ("Send an email to John.", "en", FINISHED),
        ("Write some code in Python.", "en", FINISHED),
        ("Pick a number between 1 and 10.", "en", FINISHED),
        ("Read my email.", "en", FINISHED),
        ("Meine Nummer ist 030.", "de", DICTATING),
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


@pytest.mark.parametrize(
    ("asked", "text", "doubt"),
    [
        ("Thanks. What is your address?", "Mill Lane.", DICTATING),
        ("I have your address. Anything else?", "Mill Lane.", FINISHED),
        ("Is that the right number?", "Yes.", FINISHED),
        ("Shall I send the email?", "No.", FINISHED),
    ],
)
def test_an_answer_to_a_question_about_an_address_may_come_in_parts(asked, text, doubt):
    assert doubt_from_words(Transcript(text, "en"), asked) == doubt


@pytest.mark.parametrize(("text", "doubt"), [("Book a table for you.", UNSURE), ("Okay.", FINISHED)])
def test_a_last_word_that_may_be_invented_casts_doubt(text, doubt):
    assert doubt_from_sound(Transcript(text, "en", last_word=0.2), 1) == doubt
