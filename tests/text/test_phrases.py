import pytest
from hypothesis import given
from hypothesis import strategies as st

from s2s.text import PhraseSplitter
from s2s.text.phrases import LONGEST


def split(deltas):
    splitter = PhraseSplitter()
    return [piece for delta in deltas for piece in splitter.push(delta)] + splitter.flush()


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Lee paid $3.14 at example.com.", " That was in 1980.", " (Keep this.)", " Bye"],
        ["J. K. Rowling came at 5 p.m. on Monday.", " So did I.", " It was 20°C.", " Really?!", " Yes"],
        ['She said "go."', " We went…", " Slowly."],
        ["Steps:", "\n1. Boil it.", "\n2. Ask Dr.", "\nWho"],
        ["... Well."],
    ],
)
def test_full_stops_are_read_rightly(sentences):
    text = "".join(sentences)
    assert split(text) == split([text]) == sentences


@pytest.mark.parametrize("sentence", ["今天很冷。", "记得穿外套！", "还有事吗？", "आज ठंड है।", "كيف حالك؟"])
def test_other_scripts_end_at_their_mark(sentence):
    splitter = PhraseSplitter()
    assert [splitter.push(character) for character in sentence] == [[]] * (len(sentence) - 1) + [[sentence]]


@given(st.lists(st.sampled_from([*"ab.,!? \n)。1", "Dr", "word " * 30, "x" * 200])))
def test_pieces_lose_nothing_however_the_text_arrives(deltas):
    text = "".join(deltas)
    pieces = split(deltas)
    assert pieces == split([text]) == split(text)
    assert text.startswith(said := "".join(pieces))
    assert not any(map(str.isalnum, text[len(said) :]))


@pytest.mark.parametrize(("unit", "ending"), [("and on, and on ", ","), ("word ", "word"), ("字", "字")])
def test_an_endless_sentence_is_cut_at_the_best_place(unit, ending):
    *pieces, _ = split([unit * 1000])
    assert pieces
    assert all(len(piece) <= LONGEST + 1 and piece.endswith(ending) for piece in pieces)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("I have put", ""),
        ("I have put th", "I have put"),
        ("Of course,", "Of course,"),
        ("Of course, that is so", "Of course,"),
        ("About 1,", ""),
        ("At 10:30", ""),
        ("好的，我", "好的，"),
    ],
)
def test_an_early_phrase_is_a_clause_or_three_whole_words(text, phrase):
    splitter = PhraseSplitter()
    splitter.push(text)
    assert splitter.take_phrase() == phrase
    assert phrase + splitter.pending == text


def test_the_likely_phrase_is_not_taken():
    splitter = PhraseSplitter()
    splitter.push("I have put")
    assert splitter.likely_phrase() == splitter.pending == "I have put"
