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
_DEFINITION = re.compile(rf"^[ \t]*+({_ALIAS})[ ]=[ ](.*+)", re.MULTILINE)
_CALL_SITE = re.compile(rf"(.*\S)(\s++at[ ]{_ALIAS})")
_FILE = re.compile(r"(.*):(\d++:\d++)(?:[ ]to[ ][\d:]++)?")


def parsable(text: str) -> str:
    """The text with each such location in MLIR's own syntax, and on the line where it was."""
    if not _SIGN.search(text):
        return text
    # An op may name an alias that is defined later, but only as its whole location.
    aliases = {value.rstrip(): alias for alias, value in _DEFINITION.findall(text)}

    def wrapped(match: re.Match[str]) -> str:
        if not match.lastindex:
            return match[0]
        before, location = match[match.lastindex - 1], match[match.lastindex].rstrip()
        is_use = "#loc" not in before and "(#loc" in location
        return f"{before}loc({_plain(aliases.get(location, location) if is_use else location)})"

    return _PLACES.sub(wrapped, text)


def _plain(location: str) -> str:
    if call := _CALL_SITE.fullmatch(location):
        return f"callsite({_plain(call[1])}{call[2]})"
    if location == "[unknown]":
        return "unknown"
    if file := _FILE.fullmatch(location):
        name = re.sub(r'["\\]', r"\\\g<0>", file[1])
        return f'"{name}":{file[2]}'
    return f"fused{location}" if location.startswith(("[", "<")) else location
