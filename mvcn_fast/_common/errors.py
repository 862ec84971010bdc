"""The one exception for mistakes that a user can mend, and text that is safe in its message."""

import unicodedata

_JOINERS = "\u200c\u200d"  # part of ordinary spelling in Persian, Indic scripts and emoji


class MVCNError(ValueError):
    """Bad input. The message names the cause and the remedy, and the command line prints it as it is."""


def briefly(error: BaseException) -> str:
    """Another library's error, short enough to stand in one of our messages."""
    return " ".join(str(error).split())[:200]


def printable(text: str) -> str:
    """`text` with escapes for what could act on a terminal or reorder a line."""
    return "".join(
        letter
        if letter.isprintable() or letter in _JOINERS or unicodedata.category(letter) == "Zs"
        else repr(letter)[1:-1]
        for letter in text
    )
