"""MLIR's "pretty" debug locations, which torch_xla prints and MLIR itself cannot read."""

import re

_NAME = r'"(?:[^"\\\n]++|\\.)*+"'
_ALIAS = r"#loc\d*+"
_ONE = (
    rf"(?:\[unknown\]|{_NAME}(?:\({_ALIAS}\))?|{_ALIAS}"
    rf"|(?:<{_NAME}>)?\[{_ALIAS}(?:,[ ]{_ALIAS})*+\]|[^\s\":]++:\d++:\d++)"
)
LOCATION = rf"{_ONE}(?:\s++at[ ]{_ALIAS})?"
"""A location as it stands after an op or an argument."""

_SIGN = re.compile(r"^[ \t]*+#loc\d*+[ ]=[ ](?!loc\()|\}[ ]\[unknown\][ ]*+$", re.MULTILINE)
_PLACES = re.compile(
    rf"(^[ \t]*+{_ALIAS}[ ]=[ ])(.*+(?:\n[ \t]*+at[ ].*+)?)"
    rf"|((?<=[^\s=,])[ ])({LOCATION})(?=[ ]*+$)"
    rf"|((?:(?<=[>}}])|(?<=\.token))[ ])({LOCATION})(?=[,)])"
    rf"|{_NAME}",
    re.MULTILINE,
)
_CALL_SITE = re.compile(rf"(.*\S)(\s++at[ ]{_ALIAS})")
_FILE = re.compile(r"(.*):(\d++:\d++)(?:[ ]to[ ][\d:]++)?")


def parsable(text: str) -> str:
    """The text with each such location in MLIR's own syntax, and on the line where it was."""
    return _PLACES.sub(_wrapped, text) if _SIGN.search(text) else text


def _wrapped(match: re.Match[str]) -> str:
    if not match.lastindex:
        return match[0]
    return f"{match[match.lastindex - 1]}loc({_plain(match[match.lastindex].rstrip())})"


def _plain(location: str) -> str:
    if call := _CALL_SITE.fullmatch(location):
        return f"callsite({_plain(call[1])}{call[2]})"
    if location == "[unknown]":
        return "unknown"
    if file := _FILE.fullmatch(location):
        name = re.sub(r'["\\]', r"\\\g<0>", file[1])
        return f'"{name}":{file[2]}'
    return f"fused{location}" if location.startswith(("[", "<")) else location
