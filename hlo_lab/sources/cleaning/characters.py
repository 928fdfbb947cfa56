"""Colour codes, and the characters that web pages substitute."""

import html
import re

# Pastes lose the escape character, or spell it out.
_ESCAPE = r"(?:\x1b|\\x1b|\\033|\\u001b|\\e|\^\[|#033|[\u241b\ufffd])"
_COLOUR = re.compile(rf"\x1b\[[\d;?]*+[A-Za-z]|{_ESCAPE}?\[(?:\d{{1,3}}+;){{0,9}}+\d{{1,3}}+m")
_RESET = re.compile(r"\[(?:0|00|39)m")
_ODD_SPACES = re.compile("[\xa0\u2000-\u200a\u202f\u205f\u3000]")
_INVISIBLE = re.compile("[\u200b-\u200d\u2060\ufeff\x00]")
_ENTITY = re.compile(r"&(?:lt|gt|amp|quot|nbsp|#39|#x27|#34);")


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text) if "\x1b" in text or _RESET.search(text) else text


def without_entities(text: str) -> str:
    if "-&gt;" not in text and "&lt;=" not in text and "=&quot;" not in text:
        return text
    return _ENTITY.sub(lambda match: html.unescape(match[0]), text)


def without_odd_spaces(text: str) -> str:
    if text.isascii() and "\x00" not in text:
        return text
    return _INVISIBLE.sub("", _ODD_SPACES.sub(" ", text))


STEPS = {
    "colour codes": without_colour,
    "HTML entities": without_entities,
    "non-breaking or invisible spaces": without_odd_spaces,
}
