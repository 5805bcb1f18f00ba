import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import LETTERS, PHONES

from apgrpo_hf.rewards.sounds import SoundModel, no_confusion
from apgrpo_hf.spelling import espeak
from apgrpo_hf.spelling.alphabet import Alphabet
from apgrpo_hf.spelling.inventory import ENGLISH_PHONES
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


@pytest.mark.parametrize(
    "sentence", ["give a pear", "eat an egg", "go to sleep", "shut the oven", "four doors"]
)
def test_words_cost_no_more_as_espeak_says_them_in_a_sentence_than_alone(sentence):
    alphabet = Alphabet(["<pad>", *ENGLISH_PHONES], 0, None, phonemes=True, language="en")
    words, sounds = sentence.split(), SoundModel(alphabet, no_confusion(alphabet), None)
    alone = [phone for word in words for phone in espeak.phones(word, "en")]
    fluent = [phone.replace("ɔːɹ", "oːɹ") for phone in espeak.phones(sentence, "en")]
    assert alone != fluent
    for said, is_right in ((alone, True), (fluent, True), (["ɐ"] * len(alone), False)):
        ppg = np.log(np.eye(len(alphabet.units))[[alphabet.sounds[phone] for phone in said]] + 1e-6)
        frames, path = np.arange(len(said)), sounds.path(words, sounds.steps(None, 0.02))
        assert (alphabet.emissions(ppg)[frames, alphabet.labels(words)].min() > -0.01) == is_right
        assert (sounds.frame_costs(ppg)[frames, path].max() < 0.01) == is_right
