"""Which of a multilingual model's hundreds of phones a language uses."""

import random
import unicodedata
from collections import Counter
from collections.abc import Sequence
from string import ascii_lowercase

from num2words import num2words

from apgrpo_hf.spelling import espeak

# At 50 frames a second in float16, this many columns and the anchors take under a quarter of 16-bit audio.
MAX_COLUMNS = 72
# What espeak's en-us voice writes for English words.
_CONSONANTS = "p b t d k ɡ ʔ ɾ tʃ dʒ f v θ ð s z ʃ ʒ h x m n n̩ ŋ l ɬ əl ɹ r w j"
_VOWELS = "i iː ɪ ᵻ ɛ æ ɐ ə ɚ ɜː ʌ uː ʊ ɔ ɔː oː ɑː eɪ aɪ ɔɪ aʊ oʊ iə aɪə aɪɚ ɪɹ ɛɹ ʊɹ ɔːɹ oːɹ ɑːɹ"
ENGLISH_PHONES = [*_CONSONANTS.split(), *_VOWELS.split()]
_MADE_UP_WORDS = 3000


def language_columns(units: Sequence[str], blank: int, delimiter: int | None, language: str) -> list[int]:
    """The blank's column, then the delimiter's if any, then those of the language's phones."""
    column_of = {unit: index for index, unit in enumerate(units)}
    phones = ENGLISH_PHONES if language == "en" else _commonest_phones(language)
    special = [blank] if delimiter is None else [blank, delimiter]
    return [*special, *(column_of[phone] for phone in phones if phone in column_of)][:MAX_COLUMNS]


def _commonest_phones(language: str) -> list[str]:
    """espeak lists no inventory, so it reads made-up words: number words with some letters changed."""
    try:
        words = sorted({word for number in range(120) for word in num2words(number, lang=language).split()})
    except NotImplementedError:
        words = ["mama", "tato", "kilo", "benu", "siska"]
    own = sorted({letter for word in words for letter in word.lower() if letter.isalpha()})
    middle = ord(own[len(own) // 2])
    block = ascii_lowercase if middle < 0x250 else map(chr, range(middle & ~0x7F, (middle | 0x7F) + 1))
    letters = [
        *own,
        *(letter for letter in block if unicodedata.category(letter) in ("Ll", "Lo", "Mc", "Mn")),
    ]
    generator = random.Random(0)
    counts: Counter[str] = Counter()
    for _ in range(_MADE_UP_WORDS):
        word = "".join(
            generator.choice(letters) if generator.random() < 0.3 else c for c in generator.choice(words)
        )
        counts.update(espeak.phones(word, language))
    return [phone for phone, _ in counts.most_common()]
