import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import LETTERS, PHONES

from apgrpo_hf.spelling.alphabet import Alphabet
from apgrpo_hf.spelling.words import spoken_words

letters = Alphabet(LETTERS, 0, 4, phonemes=False, language="en")
phones = Alphabet(PHONES, 0, None, phonemes=True, language="en")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Don’t stop,Mr. Lee!", "don't stop mister lee"),
        ("$25 on the 3rd", "twenty five dollars on the third"),
        ("in 1998, 50%", "in nineteen ninety eight fifty percent"),
        ("my 40s", "my forties"),
        ("007 or 2.5", "zero zero seven or two point five"),
        ("yes [no]", "yes \ufffd no \ufffd"),
        ("yes........", "yes \ufffd\ufffd\ufffd"),
    ],
)
def test_spoken_words(text, said):
    assert spoken_words(text) == tuple(said.split())


def test_spelling_in_letters_and_phones():
    assert [LETTERS[i] for i in letters.labels(["café", "i'm"])] == list("CAFE|I'M|")
    assert [PHONES[i] for i in phones.labels(["cheap", "guide"])] == ["tʃ", "iː", "p", "ɡ", "aɪ", "d"]
    assert letters.spell("да") == [letters.unknown] * 2


@given(st.text(max_size=30), st.sampled_from([letters, phones]))
def test_no_letter_or_digit_of_any_script_is_free(text, alphabet):
    words = spoken_words(text)
    assert words or not any(character.isalnum() for character in text)
    assert all(alphabet.spell(word) and max(alphabet.spell(word)) <= alphabet.unknown for word in words)
