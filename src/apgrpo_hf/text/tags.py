"""Tags for sounds that are not speech, such as [noise] or (laughs)."""

import regex

_EVENT = (
    r"noises?|noisy|music|silence|silent|pauses?|applause|inaudible|unintelligible|indistinct|unclear|static"
    r"|crosstalk|blank[ _]audio|no speech|throat|foreign|sil|unk|ph"
    r"|beep\w*|laugh\w*|chuckl\w*|cough\w*|sigh(?:s|ing)?"
    r"|breath\w*|sneez\w*|sniff\w*|yawn\w*|gasp\w*|groan\w*|grunt\w*|mumbl\w*|inhal\w*|exhal\w*|swallow\w*"
)
_DESCRIBING = r"a|the|his|her|lot|in|background|loud|loudly|soft|softly|long|short|deep|heavy|heavily|clears?"
_EVENTS = rf"(?:(?:{_DESCRIBING}|clearing|speaking|spoken|vocal)[ _]){{0,2}}(?:{_EVENT})"
_EVENTS += rf"(?:[ _](?:{_DESCRIBING}|{_EVENT}|playing|plays|language|speech)){{0,2}}"
_TAG = regex.compile(rf"(?i)\[ ?{_EVENTS} ?\]|\( ?{_EVENTS} ?\)|<{_EVENTS}>|\*{_EVENTS}\*")


def without_tags(text: str) -> str:
    """Any other words in brackets stay, or they would be free to invent."""
    return _TAG.sub(" ", text)
