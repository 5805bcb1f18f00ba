import jiwer
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import WORDS

from apgrpo_hf.metrics import count_word_errors, is_looping, normalise, paired_interval

texts = st.lists(st.sampled_from(WORDS), min_size=1, max_size=8).map(" ".join)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Well,I don’t know.Really", "well i do not know really"),
        ("It cost 1,000 or 3.5", "it cost 1000 or 3.5"),
        ("my favourite colour [laughs]", "my favorite color"),
        ("twenty five... um", "25"),
        ("...", ""),
    ],
)
def test_english_normaliser(text, expected):
    assert normalise(text) == expected


def test_other_languages_keep_their_marks():
    assert normalise("Schön, um die Ecke!", "de") == "schön um die ecke"
    assert normalise("नमस्ते, दुनिया।", "hi") == "नमस्ते दुनिया"


@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=5))
def test_wer_equals_jiwer(pairs):
    references, predictions = map(list, zip(*pairs, strict=True))
    assert count_word_errors(references, predictions).wer == pytest.approx(jiwer.wer(references, predictions))


def test_capping_limits_a_loop_to_its_clip():
    errors = count_word_errors(["red door", "open the window"], ["no " * 20, "open the window"])
    assert (errors.wer, errors.capped_wer) == (20 / 5, 2 / 5)


def test_interval_matches_the_normal_approximation():
    generator = np.random.default_rng(0)
    before = generator.integers(0, 8, 400)
    change = generator.integers(-2, 2, 400)
    low, high = paired_interval(before, before + change, np.full(400, 10), [str(i) for i in range(400)])
    margin = 1.96 * change.std() / 20 / 10
    assert (low, high) == pytest.approx((change.mean() / 10 - margin, change.mean() / 10 + margin), abs=1e-3)


def test_copies_of_a_take_do_not_narrow_the_interval():
    before, after, words = np.arange(8), np.arange(8)[::-1], np.full(8, 9)
    takes = list("abcdefgh")
    copied = paired_interval(*(np.tile(counts, 3) for counts in (before, after, words)), takes * 3)
    assert copied == pytest.approx(paired_interval(before, after, words, takes))
    assert paired_interval(before, after, words, list("aabbccdd")) is None


def test_loops_are_told_from_stammers():
    assert is_looping("So " + "I was going, " * 6)
    assert not is_looping("I I I want my my tea")
