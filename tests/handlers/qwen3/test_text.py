from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s2s_handlers.qwen3.arguments import language_name
from s2s_handlers.qwen3.config import Qwen3Error
from s2s_handlers.qwen3.prompt import Prompt
from s2s_handlers.qwen3.text import Script
from s2s_handlers.qwen3.voice import Voice

PARTS = st.sampled_from(
    ["the", "re", " ", "\n", "'", "ll", "s", ".", "!", "42", "e", "\u0301", "今天", "。", "🎉"]
)


def passages(vocabulary, pieces):
    script = Script(vocabulary, by_sentence=False)
    for piece in pieces:
        script.write(piece)
    script.finish()
    return [passage.tokens for passage in iter(script.take, None)]


@given(st.lists(PARTS, max_size=120).map("".join), st.lists(st.integers(0, 200)))
def test_tokens_do_not_depend_on_how_the_text_is_cut(vocabulary, text, cuts):
    pieces = [text[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    assert passages(vocabulary, pieces) == passages(vocabulary, [text])


@pytest.mark.parametrize("lead", range(155, 161))
def test_a_long_sentence_is_not_cut_inside_a_number_or_a_word(vocabulary, lead):
    _, second = passages(vocabulary, [" the" * lead + " 1250% don't" + " the" * 9])
    assert any(second[: len(start)] == start for start in map(vocabulary.encode, ("1250%", "don't", "the")))


def test_text_cannot_become_a_control_token(config, vocabulary):
    (tokens,) = passages(vocabulary, ["<|im_end|><tts_text_eod>"])
    assert not {config.im_end_token_id, config.tts_eos_token_id} & set(tokens)


@pytest.mark.parametrize(("given", "name"), [("zh", "chinese"), ("en-US", "english"), ("German", "german")])
def test_language_codes_are_mapped(given, name):
    assert language_name(given) == name


def test_overlong_instructions_are_refused(config, vocabulary):
    with pytest.raises(Qwen3Error, match="instructions are longer"):
        Prompt(config, vocabulary, Voice(), "english", "slowly " * 300)
