"""Turns the text form into the binary one, which is all that jaxlib reads."""

import codecs
import re
import struct
import warnings
from dataclasses import dataclass, field
from typing import NamedTuple

from hlo_lab.inputs.protos import wire
from hlo_lab.inputs.protos.schema import ENUMS, MESSAGES, RENAMED, UNUSED, Field
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.syntax.cursor import MAX_NESTING, Cursor

_GAP = r"(?:[\s,;]++|#[^\n]*+)*+"
_STRING = r""""(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'"""
_SCALAR = rf"(?:(?:{_STRING})\s*+)++|[\w.+\-]++"
_TOKEN = re.compile(
    rf"{_GAP}(?:(?P<close>[}}>])|(?P<name>\w++|\[[\w./]++\])\s*+"
    rf"(?::?+\s*+(?P<open>[{{<])|:\s*+(?:(?P<one>{_SCALAR})|\[(?P<many>(?:{_GAP}(?:{_SCALAR}))*+)\s*+\])))"
)
_SCALARS = re.compile(_SCALAR)
_STRINGS = re.compile(_STRING)
_SKIP = re.compile(_GAP)
_GOES_ON = re.compile(r"\s*+(?:[}#]|[a-z_]\w*+[ ]*+[:{])")
_BOOLEANS = {"true": 1, "True": 1, "t": 1, "false": 0, "False": 0, "f": 0}
_FLOATS = {"float": ("<f", wire.FIXED_32), "double": ("<d", wire.FIXED_64)}
_ONLY_ONCE = ("hlo", "hlo_module", "name")


class Encoded(NamedTuple):
    data: bytes
    findings: list[Finding]
    lines: dict[tuple[str, str], int]
    """By computation and instruction."""


@dataclass
class _Open:
    """A message whose end has not been read."""

    kind: str | None
    """None if it is skipped."""
    number: int
    position: int
    data: bytearray = field(default_factory=bytearray)
    name: str = ""


class _Encoder:
    def __init__(self, cursor: Cursor, kind: str) -> None:
        self._cursor = cursor
        self._stack = [_Open(kind, 0, cursor.position)]
        self._lines: dict[tuple[str, str], int] = {}
        self._seen: set[object] = set()

    def run(self) -> Encoded:
        cursor, stack = self._cursor, self._stack
        while True:
            token = _TOKEN.match(cursor.text, cursor.position, cursor.end)
            if len(stack) == 1 and (not token or self._is_past_the_end(token)):
                break
            if token and token["open"] and len(stack) > MAX_NESTING:
                message = f"nested more than {MAX_NESTING} levels deep"
                cursor.report("syntax.proto", message, token.start("open"))
                break
            if token:
                self._take(token)
                cursor.position = token.end()
            elif not self._resume():
                break
        while len(stack) > 1:
            self._close(is_whole=False)
        return Encoded(bytes(stack[0].data), cursor.findings, self._lines)

    def _is_past_the_end(self, token: re.Match[str]) -> bool:
        """The outermost message has no braces, so other text or another message ends it."""
        name, kind = token["name"], self._stack[0].kind or ""
        if not name or name in self._seen:
            return True
        if name in _ONLY_ONCE:
            self._seen.add(name)
        is_known = name in MESSAGES[kind] or name in UNUSED or (kind, name) in RENAMED
        return not is_known and not (token["open"] or ("_" in name and name.islower()))

    def _resume(self) -> bool:
        """Reports text that is no field, and goes to the next row if fields follow there."""
        cursor = self._cursor
        gap = _SKIP.match(cursor.text, cursor.position, cursor.end)
        assert gap
        cursor.position = cursor.line_end(gap.end())
        if _GOES_ON.match(cursor.text, cursor.position, cursor.end):
            cursor.report("syntax.proto", "expected a field, such as `id: 3`", gap.end())
            return True
        message = "the proto is not closed: the text seems to be cut short"
        cursor.report("syntax.cut-short", message, max(0, min(gap.end(), cursor.end - 1)))
        return False

    def _take(self, token: re.Match[str]) -> None:
        if token["close"]:
            self._close(is_whole=True)
            return
        owner, known = self._stack[-1], self._field(token)
        if token["open"]:
            kind = known.type if known else None
            self._stack.append(_Open(kind, known.number if known else 0, token.start("name")))
        elif known:
            values = [token["one"]] if token["one"] else _SCALARS.findall(token["many"])
            try:
                owner.data += b"".join(_encode(known, value) for value in values)
            except (ValueError, OverflowError):
                message = f"{token['name']} cannot have this value"
                self._cursor.report("syntax.proto", message, token.start(token.lastgroup or 0))
            if token["name"] == "name" and values:
                owner.name = values[0].strip()[1:-1]

    def _field(self, token: re.Match[str]) -> Field | None:
        kind, name = self._stack[-1].kind, token["name"]
        if kind is None:
            return None
        known = MESSAGES[kind].get(RENAMED.get((kind, name), name))
        if known and bool(token["open"]) == (known.type in MESSAGES):
            return known
        position = token.start("name")
        if known:
            wanted = "a value" if token["open"] else "fields in braces"
            self._cursor.report("syntax.proto", f"{name} takes {wanted}", position)
        elif (kind, name) not in self._seen and not self._is_empty(token):
            self._seen.add((kind, name))
            if name in UNUSED:
                message = f"left out {name}, which does not affect what the module computes"
                self._cursor.report("proto.unused-field", message, position, severity="note")
            else:
                message = f"{kind} has no known field {name}, so it was left out"
                self._cursor.report("proto.unknown-field", message, position, severity="warning")
        return None

    def _is_empty(self, token: re.Match[str]) -> bool:
        following = _TOKEN.match(self._cursor.text, token.end(), self._cursor.end)
        return bool(token["open"] and following and following["close"])

    def _close(self, is_whole: bool) -> None:
        done, owner = self._stack.pop(), self._stack[-1]
        if done.kind is None or (not is_whole and done.kind in ("HloInstruction", "Literal")):
            return
        owner.data += wire.delimited(done.number, done.data)
        if done.kind == "HloInstruction":
            self._lines[owner.name, done.name] = self._cursor.line_at(done.position)


def encode(cursor: Cursor, kind: str) -> Encoded:
    """Reads one message, and leaves the cursor after it."""
    return _Encoder(cursor, kind).run()


def _encode(known: Field, text: str) -> bytes:
    if known.type == "bytes":
        if not (strings := _STRINGS.findall(text)):
            raise ValueError(text)
        with warnings.catch_warnings(action="ignore"):
            pieces = [
                codecs.decode(each[1:-1].encode(errors="replace"), "unicode_escape")
                for each in strings
            ]
        return wire.delimited(known.number, "".join(pieces).encode("latin-1"))
    if known.type in _FLOATS:
        layout, form = _FLOATS[known.type]
        number = float(text if text.endswith("inf") else text.removesuffix("f"))
        return wire.tag(known.number, form) + struct.pack(layout, number)
    names = ENUMS.get(known.type, _BOOLEANS)
    value = names[text] if text in names else int(text, 0)
    if not -(2**63) <= value < 2**64:
        raise ValueError(text)
    return wire.tag(known.number, wire.VARINT) + wire.varint(value)
