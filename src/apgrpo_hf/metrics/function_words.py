"""English function words, as the normaliser writes them. Every other word counts as content.

Negations and numbers are left out on purpose: losing one changes what was meant.
"""

_CLASSES = {
    "determiners": "a an the this that these those some any each every either both all such",
    "pronouns": "i me my mine myself you your yours yourself yourselves he him his himself she her hers "
    "herself it its itself we us our ours ourselves they them their theirs themselves there",
    "question words": "who whom whose which what when where why how",
    "auxiliaries": "be am is are was were been being have has had having do does did "
    "will would shall should can could may might must",
    "prepositions": "of in on at to for from by with about as into onto over under through between after "
    "before during up down out off",
    "conjunctions": "and or but so if because than then while although though whether",
}
FUNCTION_WORDS = frozenset(word for words in _CLASSES.values() for word in words.split())
