import jiwer
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import WORDS

from apgrpo_hf.metrics import count_word_errors, is_looping, normalise, paired_interval
from apgrpo_hf.metrics.intervals import rate_interval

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
def test_whispers_normaliser_is_kept_by_name(text, expected):
    assert normalise(text, normaliser="whisper") == expected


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
    assert not is_looping("I I I I I want some water")
    assert not is_looping("pa pa pa pa pa pa")


def simulated_errors(generator, takes):
    """Takes differ in length and in difficulty, and the true rate is 0.2."""
    words, difficulty = generator.integers(3, 20, takes), generator.beta(2, 8, takes)
    return words, generator.binomial(words, difficulty), generator.binomial(words, difficulty)


@pytest.mark.parametrize("takes", [5, 10, 30])
def test_intervals_hold_the_truth_95_times_in_100(takes):
    generator, names, changes, rates = np.random.default_rng(takes), list(map(str, range(takes))), [], []
    for _ in range(2000):
        words, before, after = simulated_errors(generator, takes)
        low, high = paired_interval(before, after, words, names)
        changes.append(low <= 0 <= high)
        low, high = rate_interval(before, words, names)
        rates.append(low <= 0.2 <= high)
    assert 0.935 < np.mean(changes) < 0.975
    assert 0.935 < np.mean(rates) < 0.995
