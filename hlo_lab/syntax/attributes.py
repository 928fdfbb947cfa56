"""Reads `, key=value` lists. It finds where each value ends, not what it means."""

import re
from collections.abc import Callable

from hlo_lab.ir.attributes import COMMENT, STRING, Attributes
from hlo_lab.ir.module import CALLS_MANY, CALLS_ONE
from hlo_lab.syntax.cursor import NAME, Cursor, ParseFault

_UNQUOTED = r"""[^\s,()\[\]{}"'/]++"""
_KEY = re.compile(rf"({NAME})[ \t]*+=")
_ATOM = re.compile(rf"{_UNQUOTED}|{STRING}|'[^'\n]*+'")
# After a bracket a value may go on past a space: `mesh['x'=2] {'x'}`, `s32[] 7`.
_SECOND_PART = re.compile(r"(?<=[\])}])[ \t]++(?=[({\d\-]|(?:true|false|inf|nan)\b(?![\w.\-]))")
_LINE_BREAKS = re.compile(rf"({STRING}|'[^'\n]*+'|{COMMENT}|//[^\n]*+\n|[^\S\n]++(?!\n))|\s++")
_PROTO_FIELD = re.compile(rf"\b(\w++): ({STRING}|-?\d++)")
_METADATA_AS_PROTO = re.compile(r"# metadata=([^\n]*+)")
_PADDING_AS_PROTO = re.compile(r"(?:dimensions \{[\w:\- ]*+\} ?)++")


def _one_line_group(depth: int) -> str:
    """Matches balanced brackets on one line, up to `depth` deep."""
    plain = r"""[^(){}"'/\n]++|"(?:[^"\\\n]++|\\.)*+"|/\*index=\d++\*/"""
    inner = f"{plain}|{_one_line_group(depth - 1)}" if depth > 1 else plain
    return rf"\{{(?:{inner})*+\}}|\((?:{inner})*+\)"


_INLINE_CALL = rf"(?:{'|'.join(CALLS_ONE)})=\{{|(?:{'|'.join(CALLS_MANY)})=\{{\s*\{{"
_FAST_PATH_PAIR = (
    rf"(?!{_INLINE_CALL}){NAME}="
    rf"""(?:{_UNQUOTED}|"(?:[^"\\\n]++|\\.)*+"|\[[\d,]*+\]|{_one_line_group(5)})++"""
)
FAST_PATH_ATTRIBUTES = rf"{_FAST_PATH_PAIR}(?:,[ ]{_FAST_PATH_PAIR})*+"
"""Attributes as XLA prints most of them: on one line, with no comments of a person's."""
_FAST_PATH_LIST = re.compile(rf",[ ]({FAST_PATH_ATTRIBUTES})(?=[ ]*+\n\s*+[\w%}}])")


def read_attributes(cursor: Cursor, inline: Callable[[str], str] | None = None) -> Attributes:
    """Reads the attributes at the cursor, each after a comma.

    `inline` reads a computation written in place of its name, and returns the name.
    """
    if whole := _FAST_PATH_LIST.match(cursor.text, cursor.position, cursor.end):
        cursor.position = whole.end()
        return Attributes(whole[1])
    pairs = []
    while cursor.accept(","):
        cursor.require_more("an attribute")
        key = cursor.require(_KEY, "an attribute such as dimensions={0}")[1]
        cursor.require_more(f"a value for {key}")
        if inline and key in CALLS_ONE + CALLS_MANY and cursor.sees("{"):
            pairs.append(f"{key}={_read_callees(cursor, key, inline)}")
        elif key == "padding" and (padding := cursor.take(_PADDING_AS_PROTO)):
            pairs.append(f"padding={_padding(padding[0])}")
        else:
            value = read_value(cursor, f"a value for {key}")
            if "\n" in value and key != "backend_config":  # XLA keeps that one as it is written.
                value = on_one_line(value, in_strings=key == "metadata")
            pairs.append(f"{key}={value}")
    return Attributes(", ".join(pairs))


def on_one_line(value: str, *, in_strings: bool) -> str:
    """Joins a value that was broken at a space, which leaves its meaning as it is."""

    def joined(match: re.Match[str]) -> str:
        if match[1]:
            return match[1].replace("\n", " ") if in_strings and match[1][0] == '"' else match[1]
        is_at_bracket = value[match.start() - 1] in "([{" or value[match.end()] in ")]}"
        return "" if is_at_bracket else " "

    return _LINE_BREAKS.sub(joined, value)


def read_trailing_metadata(cursor: Cursor) -> str:
    """Reads 2017's `# metadata=op_type: "Exp"`, and returns it as `{op_type="Exp"}`."""
    match = cursor.take(_METADATA_AS_PROTO)
    pairs = _PROTO_FIELD.findall(match[1]) if match else []
    return f"{{{' '.join(f'{key}={value}' for key, value in pairs)}}}" if pairs else ""


def _padding(proto: str) -> str:
    dimensions = (dict(_PROTO_FIELD.findall(dimension)) for dimension in proto.split("}")[:-1])
    keys = ("edge_padding_low", "edge_padding_high", "interior_padding")
    return "x".join("_".join(dimension.get(key, "0") for key in keys) for dimension in dimensions)


def read_value(cursor: Cursor, what: str) -> str:
    """Reads one value with its balanced brackets. `what` names it in an error."""
    text, end = cursor.text, cursor.end
    start = position = cursor.next_position()
    while position < end:
        if text[position] in "([{":
            position = cursor.skip_group(position)
        elif match := _ATOM.match(text, position, end) or _SECOND_PART.match(text, position, end):
            position = match.end()
        elif text[position] == '"':
            raise ParseFault("this string is never closed", position)
        else:
            break
    if position == start:
        raise cursor.expected(what)
    cursor.position = position
    cursor.saw_broken_value |= text.find("\n", start, position) >= 0
    return text[start:position]


def _read_callees(cursor: Cursor, key: str, inline: Callable[[str], str]) -> str:
    def callee() -> str:
        if cursor.sees("{"):
            return f"%{inline(key)}"
        sigil = "%" if cursor.sees("%") else ""
        return sigil + cursor.computation_name()

    if key in CALLS_ONE:
        return callee()
    start = cursor.next_position()
    cursor.accept("{")
    names = cursor.items(callee, "}", key)
    written = cursor.text[start : cursor.position]
    return written if written.count("{") == 1 else f"{{{', '.join(names)}}}"
