"""The same spoken words are never an error, and different ones always are."""

import evaluate
import pytest
from hypothesis import given
from hypothesis import strategies as st
from num2words import num2words
from tiny import WORDS

from apgrpo_hf import metrics
from apgrpo_hf.metrics import count_word_errors, normalise
from apgrpo_hf.rewards import load_rewards

COUNTING = "one two three four five six seven eight nine ten", "1, 2, 3, 4, 5, 6, 7, 8, 9, 10."


def wer(reference, prediction, language="en"):
    return count_word_errors([reference], [prediction], language).wer


@pytest.mark.parametrize(
    ("language", "one", "other"),
    [
        ("en", *COUNTING),
        ("en", "at ten thirty", "at 10:30"),
        ("en", "at six o'clock", "at 6:00"),
        ("en", "born in nineteen fifty two", "born in 1952"),
        ("en", "a hundred and five pills", "105 pills"),
        ("en", "call nine one one", "call 911"),
        ("en", "five dollars and twenty cents", "$5.20"),
        ("en", "two point five percent", "2.5%"),
        ("en", "the twenty first of May", "the 21st of May"),
        ("en", "take ten milligrams", "take 10 mg"),
        ("en", "Doctor Smith is okay", "Dr. Smith is OK"),
        ("en", "my favourite colour", "my favorite color"),
        ("en", "I don’t know.Really", "i don't know really"),
        ("en", "open the window", "open [noise] the window (coughs)"),
        ("tr", "İlaç", "ilaç"),
        ("tr", "IŞIK", "ışık"),
        ("de", "drei Straßen", "3 STRASSEN"),
        ("ja", "今日は水が欲しい", "今日は、水が 欲しい。"),
        ("th", "ขอน้ำหน่อย", "ขอน้ำ หน่อย"),
        ("he", "שלום עולם", "שלום\u200f עולם"),
        ("fa", "میخواهم آب", "می\u200cخواهم آب"),
    ],
)
def test_the_same_words_are_no_error(language, one, other):
    assert wer(one, other, language) == wer(other, one, language) == 0


@pytest.mark.parametrize(
    ("reference", "prediction", "expected"),
    [
        ("I need two two pills", "I need twenty two pills", 1 / 5),
        ("I need fifteen", "I need 50", 1 / 3),
        ("if pain is < 5 take one, if > 5 take two", "if pain is 5 take two", 8 / 14),
        ("open the door", "open the door [and the window]", 1),
        ("open the door", "open the door (right now)", 2 / 3),
        ("open the door", "open the door <right now>", 2 / 3),
        ("take it (with food) now", "take it now", 2 / 5),
    ],
)
def test_different_words_are_errors_in_metrics_and_rewards(prepared, reference, prediction, expected):
    assert wer(reference, prediction) == pytest.approx(expected)
    (reward,) = load_rewards(["wer"], prepared)
    assert reward(completions=[prediction], text=[reference]) == pytest.approx([-expected])


words = st.sampled_from(WORDS)


@given(words, st.integers(0, 10**7), words, st.sampled_from(["{}", "{:,}"]))
def test_a_number_equals_its_spelt_out_form(before, number, after, style):
    written, spelt = f"{before} {style.format(number)} {after}", f"{before} {num2words(number)} {after}"
    assert wer(written, spelt) == wer(spelt, written) == 0
    assert wer(spelt, f"{before} {style.format(number + 1)} {after}") > 0


@given(st.lists(st.integers(0, 99), min_size=1, max_size=12))
def test_a_list_of_numbers_equals_its_spelt_out_form(numbers):
    assert wer(", ".join(map(num2words, numbers)), ", ".join(map(str, numbers))) == 0


@given(st.text(max_size=30), st.sampled_from(["en", "de", "ja", "tr"]))
def test_any_text_equals_itself_and_its_normal_form(text, language):
    text = f"red {text}"
    assert wer(text, text, language) == 0
    assert wer(normalise(text, language), text, language) == 0


def test_a_metric_can_count_as_published_figures_do():
    metric = evaluate.load(metrics.path("ras"))
    texts = {"references": ["I need two two pills"], "predictions": ["I need twenty two pills"]}
    assert metric.compute(**texts)["ras"] < metric.compute(**texts, normaliser="whisper")["ras"] == 1
