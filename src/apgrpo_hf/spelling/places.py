"""Places of articulation, for the confusions that disordered speech makes most."""

import unicodedata

# Place: (IPA symbols, the letters that most often stand for them).
_PLACES = {
    "labial": ("pbmwɸβɥʍ", "pbmw"),
    "labiodental": ("fvʋɱ", "fv"),
    "dental": ("θð", ""),
    "alveolar": ("tdnszlɹrɾɬɫ", "tdnszlr"),
    "postalveolar": ("ʃʒɕʑʂʐʈɖɳɻɭ", "j"),
    "palatal": ("jçcɟɲʎʝ", ""),
    "velar": ("kɡgŋxɣqχʁʀ", "kgcqx"),
    "glottal": ("hʔɦħʕ", "h"),
    "front vowel": ("iɪeɛæyʏøœa", "eiy"),
    "central vowel": ("əɚɜɐʌᵻɨʉɵ", "a"),
    "back vowel": ("uʊoɔɑɒɯɤ", "ou"),
}
_OF_PHONE = {symbol: place for place, (symbols, _) in _PLACES.items() for symbol in symbols}
_OF_LETTER = {symbol: place for place, (_, symbols) in _PLACES.items() for symbol in symbols}


def place_of(unit: str, *, phoneme: bool) -> str | None:
    """A diphthong takes the place where it starts, and an affricate the place of its release."""
    if phoneme and unit[0] in "td" and _OF_PHONE.get(unit[1:2]) == "postalveolar":
        return "postalveolar"
    table = _OF_PHONE if phoneme else _OF_LETTER
    return table.get(unit[0]) or table.get(unicodedata.normalize("NFD", unit)[0])
