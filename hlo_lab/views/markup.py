"""Keeps the user's text as text."""

import html
import json
import re

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Without what XML forbids, UTF-8 cannot encode, or a terminal would obey."""
    return _UNPRINTABLE.sub("\ufffd", text)


def escape(text: object) -> str:
    return html.escape(printable(str(text)))


def script_json(value: object) -> str:
    """JSON that cannot end the script element that holds it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
