"""The ways in which a numeral can be read aloud, the likeliest first."""

from itertools import product

import regex
from num2words import num2words

Reading = tuple[str, ...]
NUMERAL = r"""(?:(?<![^\s(])[-−](?=[$£€]?[0-9]))?[$£€]?(?:
    [0-9]{1,2}:[0-9]{2}(?![0-9]|:[0-9])
    |[0-9]{1,2}[/⁄][0-9]{1,3}(?![0-9]|/[0-9])
    |[0-9]{1,3}(?:,[0-9]{3})+(?![0-9]|,[0-9])(?:\.[0-9]+)?
    |(?:[0-9]+|(?<![\w.]))\.[0-9]+(?![0-9]|\.[0-9])
    |[0-9]+
)(?:(?:st|nd|rd|th|'?s)\b|(?<=[$£€][0-9.,]+)\ (?:thousand|million|billion)\b)?"""
"""For English, as a verbose pattern. Other languages take `PLAIN_NUMERAL`."""
PLAIN_NUMERAL = r"[0-9]{1,3}(?:[.,][0-9]{3})+(?![0-9])|[0-9]+(?:[.,][0-9]+(?![.,]?[0-9]))?"
_PARTS = regex.compile(r"(?P<minus>[-−])?(?P<currency>[$£€])?(?P<number>[0-9.,:/⁄]+) ?'?(?P<suffix>[a-z]*)")
_CURRENCIES = {
    "$": ("dollar", "cent", "cents"),
    "£": ("pound", "penny", "pence"),
    "€": ("euro", "cent", "cents"),
}
_FRACTIONS = {2: ("half", "halves"), 4: ("quarter", "quarters")}
_MAX_DIGITS = 12


def readings(numeral: str, language: str) -> list[Reading]:
    """Empty if we cannot read numbers in the language."""
    try:
        found = _english(numeral) if language == "en" else _other(numeral, language)
    except NotImplementedError, OverflowError:
        return []
    return list(dict.fromkeys(tuple(regex.findall(r"[\p{L}\p{M}']+", each.lower())) for each in found))


def _other(numeral: str, language: str) -> list[str]:
    digits = regex.sub("[.,]", "", numeral)
    figures = " ".join(num2words(int(digit), lang=language) for digit in digits)
    if len(digits) > _MAX_DIGITS or regex.match("0[0-9]", numeral):
        return [figures]
    # A point or a comma may group thousands, or start decimals.
    is_whole = regex.fullmatch(r"[0-9]+|[1-9][0-9]{0,2}([.,][0-9]{3})+", numeral)
    found = [num2words(int(digits), lang=language)] if is_whole else []
    if len(numeral) - len(digits) == 1:
        found.append(num2words(float(numeral.replace(",", ".")), lang=language))
    return found + ([figures] if len(digits) > 2 or not found else [])


def _english(numeral: str) -> list[str]:
    parts = _PARTS.fullmatch(numeral)
    assert parts is not None
    number, suffix = parts["number"], parts["suffix"]
    if ":" in number:
        found = _clock(*number.split(":"))
    elif regex.search("[/⁄]", number):
        found = _fraction(*map(int, regex.split("[/⁄]", number)))
    elif parts["currency"]:
        found = _money(number, suffix, *_CURRENCIES[parts["currency"]])
    else:
        found = _number(number)
        if suffix == "s":
            found = [regex.sub("x$", "xe", regex.sub("y$", "ie", each)) + "s" for each in found]
        elif suffix and regex.fullmatch(r"[0-9,]{1,12}", number):
            found = _with_and_without_and(num2words(int(number.replace(",", "")), to="ordinal"))
    return (
        [f"{sign} {each}" for sign in ("minus", "negative", "") for each in found]
        if parts["minus"]
        else found
    )


def _number(written: str) -> list[str]:
    whole, point, decimals = written.partition(".")
    if not point:
        return _whole(whole)
    before = _whole(whole)[:2] if whole.strip("0") else ["zero", "", "oh"] if whole else ["", "zero"]
    return [f"{first} point {last}" for first, last in product(before, _figures(decimals))]


def _whole(written: str) -> list[str]:
    digits = written.replace(",", "")
    if len(digits) > _MAX_DIGITS or regex.match("0[0-9]", digits):
        return _figures(digits)
    value = int(digits)
    found = _with_and_without_and(num2words(value))
    found += [regex.sub(r"^one(?= [htmb])", "a", each) for each in found]
    if 3 <= len(written) <= 4 and value % 1000:
        hundreds, rest = num2words(value // 100), value % 100
        in_pairs = f"{hundreds} {'oh ' * (rest < 10)}{num2words(rest)}" if rest else f"{hundreds} hundred"
        is_year = regex.fullmatch(r"19..|20[1-9].", written)
        found = [in_pairs, *found] if is_year else [*found, in_pairs]
    # Two figures are never read one by one, or "22" would pass for "two two".
    return found + (_figures(digits) if len(digits) > 2 and written == digits else ["oh"] * (value == 0))


def _with_and_without_and(words: str) -> list[str]:
    return [words, words.replace(" and ", " ")]


def _figures(digits: str) -> list[str]:
    words = " ".join(num2words(int(digit)) for digit in digits)
    return [words, words.replace("zero", "oh")]


def _clock(hours: str, minutes: str) -> list[str]:
    hour, minute = num2words(int(hours)), num2words(int(minutes))
    if not int(minutes):
        return [hour, f"{hour} oclock", f"{hour} hundred"]
    return [f"{hour} oh {minute}", f"{hour} {minute}"] if int(minutes) < 10 else [f"{hour} {minute}"]


def _fraction(top: int, bottom: int) -> list[str]:
    count, ordinal = num2words(top), num2words(bottom, to="ordinal")
    names = [each[top != 1] for each in (_FRACTIONS.get(bottom), (ordinal, f"{ordinal}s")) if each]
    counts = [count, "a", "and a", ""] if top == 1 else [count, f"and {count}"]
    as_fraction = [f"{first} {name}" for first, name in product(counts, names)]
    # It may be a date, a score or "24/7".
    apart = [f"{count} {between} {num2words(bottom)}" for between in ("", "over", "out of")]
    return as_fraction + apart if top < bottom <= 10 else apart


def _money(number: str, scale: str, unit: str, one_part: str, parts: str) -> list[str]:
    whole, _, cents = number.partition(".")
    if len(cents) != 2 or scale.endswith(("illion", "thousand")):
        amounts = [f"{each} {scale if len(scale) > 2 else ''}" for each in _number(number)]
        names = [unit] if number == "1" and not scale else [f"{unit}s", unit]
        return [f"{each} {name}" for each, name in product(amounts + ["a"] * (number == "1"), names)]
    main = _money(whole or "0", "", unit, one_part, parts)
    if not int(cents):
        return main
    small = num2words(int(cents))
    named = f"{small} {one_part if int(cents) == 1 else parts}"
    if not whole.strip("0"):
        return [named]
    endings = (f"and {named}", named, small)
    return [*(f"{first} {last}" for first, last in product(main, endings)), f"{_whole(whole)[0]} {small}"]
