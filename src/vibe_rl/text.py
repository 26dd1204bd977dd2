"""Users' names and numbers in a form that is safe to print, draw or store as UTF-8."""

import os
import re
import shlex

# Control characters, line breaks, changes of direction, what XML forbids, and the surrogates that
# stand for the bytes of a name that is not UTF-8.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """With control characters spelt out, so that none breaks a row or steers a terminal."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def printable_lines(text: object) -> str:
    """`printable` for a message that may have several lines of its own."""
    return "\n".join(map(printable, str(text).split("\n")))


def encodable(text: str) -> str:
    """For a file that may hold any character: only what UTF-8 cannot is spelt out."""
    return text.encode(errors="backslashreplace").decode()


def shell_word(path: object) -> str:
    """A printable word that bash and zsh read as exactly this path."""
    text = str(path)
    if printable(text) == text:
        return shlex.quote(text)
    spelt = re.sub(rb"[^\w ./-]", lambda found: b"\\x%02x" % ord(found[0]), os.fsencode(text))
    return f"$'{spelt.decode()}'"


def shown_number(value: float, digits: int) -> str:
    """To `digits` significant digits, but a count or an id keeps all of its own."""
    return f"{value:.0f}" if 10**digits - 1 < abs(value) <= 2**53 else f"{value:.{digits}g}"
