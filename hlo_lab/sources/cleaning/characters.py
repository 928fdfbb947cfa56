"""Colour codes, and the characters that web pages substitute."""

import html
import re
from itertools import islice

from hlo_lab.sources.cleaning.rows import row_before

# Pastes lose the escape character, or spell it out.
_ESCAPE = r"(?:\x1b|\\x1b|\\033|\\u001b|\\e|\^\[|#033|[\u241b\ufffd])"
_COLOUR = re.compile(rf"\x1b\[[\d;?]*+[A-Za-z]|{_ESCAPE}?\[(?:\d{{1,3}}+;){{0,9}}+\d{{1,3}}+m")
_RESET = re.compile(r"\[(?:0|00|39)m")
_ODD_SPACES = re.compile("[\xa0\u2000-\u200a\u202f\u205f\u3000]")
_INVISIBLE = re.compile("[\u200b-\u200d\u2060\ufeff\x00]")
_ODD = re.compile(f"{_ODD_SPACES.pattern}|{_INVISIBLE.pattern}")
_IN_STRING = re.compile(r'(?:\w=|^\d++[ ])"(?:[^"\\]++|\\.)*+$')
_ENTITY_IN_CODE = re.compile(r"&(?:gt;(?<=-&gt;)|lt;=|quot;(?<==&quot;))")
_ENTITY = re.compile(r"&(?:lt|gt|amp|quot|nbsp|#39|#x27|#34);")


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text) if "\x1b" in text or _is_outside_strings(_RESET, text) else text


def without_entities(text: str) -> str:
    if "&" not in text or not _is_outside_strings(_ENTITY_IN_CODE, text):
        return text
    return _ENTITY.sub(lambda match: html.unescape(match[0]), text)


def without_curly_quotes(text: str) -> str:
    return text.replace("“", '"').replace("”", '"') if "=“" in text else text


def without_odd_spaces(text: str) -> str:
    if (text.isascii() and "\x00" not in text) or not _is_outside_strings(_ODD, text):
        return text
    return _INVISIBLE.sub("", _ODD_SPACES.sub(" ", text))


def _is_outside_strings(sign: re.Pattern[str], text: str) -> bool:
    """What only the strings of a module have was meant to be there."""
    for match in islice(sign.finditer(text), 1000):
        if not _IN_STRING.search(row_before(match, most=1000)):
            return True
    return False


STEPS = {
    "colour codes": without_colour,
    "HTML entities": without_entities,
    "curly quotes": without_curly_quotes,
    "non-breaking or invisible spaces": without_odd_spaces,
}
