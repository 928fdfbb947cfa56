"""Turns a text proto into the binary form, which is all that jaxlib reads.

`protobuf` reads the values. The braces are followed here, since it cannot tell where a message
ends in a log, on which line an instruction is, or which fields it passed over.
"""

import re
import warnings
from functools import cache, lru_cache
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from hlo_lab.inputs.protos.schema import ENUMS, MESSAGES, RENAMED, UNUSED
from hlo_lab.inputs.protos.wire import delimited
from hlo_lab.syntax.cursor import MAX_NESTING, Cursor

_GAP = r"(?:[\s,;]++|#.*+)*+"
_SCALAR = r"""(?:\s*+(?:"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'))++|[\w.+\-]++"""
_REPEATS = r"(?:\n[ ]*+(?P=name):[ ][\w.+\-]++){0,1000}+"
"""A literal has a row for each element, and these are read in batches."""
# The end of a message, and maybe the start of the next in its list; a message's start; or a value.
_TOKEN = re.compile(
    rf"{_GAP}(?:(?P<close>[}}>])(?:\s*+\]|\s*+,\s*+(?P<next>[{{<]))?"
    r"|(?P<name>\w++|\[[\w./]++\])\s*+(?::?+\s*+(?:\[\s*+)?(?P<open>[{<])"
    rf"|:\s*+(?P<value>{_SCALAR}|\[(?:{_GAP}(?:{_SCALAR}))*+{_GAP}\]){_REPEATS}))"
)
_SKIP = re.compile(_GAP)
_GOES_ON = re.compile(r"\s*+(?:[}#]|[a-z_]\w*+[ ]*+[:{<])")
_ONLY_ONCE = ("hlo", "hlo_module", "name")


def encode(cursor: Cursor, kind: str) -> tuple[bytes, list[int]]:
    """A message in binary form, and the line of each of its instructions.

    The cursor is left after the message, and has the findings.
    """
    with warnings.catch_warnings(action="ignore"):  # Of an invalid escape in a string.
        return _Encoder(cursor, kind).run()


@cache
def _classes() -> dict[str, Any]:
    """A class for each message of the schema.

    Every field is repeated and unpacked, which on the wire is also what a single value looks like.
    """
    file = descriptor_pb2.FileDescriptorProto(name="hlo_lab.proto", syntax="proto3")
    for name, values in ENUMS.items():
        # The values of enums in one scope cannot share a name, so each has a message around it.
        enum = file.message_type.add(name=name).enum_type.add(name="Value")
        for value, number in values.items():
            enum.value.add(name=value, number=number)
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for key, (number, kind) in fields.items():
            field = message.field.add(name=key, number=number, label="LABEL_REPEATED")
            field.options.packed = False
            if kind in MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            elif kind in ENUMS:
                field.type, field.type_name = field.TYPE_ENUM, f".{kind}.Value"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in MESSAGES
    }


def _encoded(kind: str, text: str) -> bytes:
    # As bytes, since `protobuf` cannot take a lone surrogate.
    message = text_format.Merge(text.encode(errors="replace"), _classes()[kind]())
    return bytes(message.SerializeToString())


def _place_of(error: Exception, token: re.Match[str]) -> int:
    """Where in the text a field is at fault. An enum's number that is too large has no place."""
    if not isinstance(error, text_format.ParseError):
        return token.start("value")
    rows = token.string[token.start("name") : token.end()].split("\n")
    above = rows[: (error.GetLine() or 1) - 1]
    return token.start("name") + sum(len(row) + 1 for row in above) + (error.GetColumn() or 1) - 1


class _Open(NamedTuple):
    """A message whose end has not been read. One that is passed over has no kind."""

    kind: str
    number: int
    position: int
    data: bytearray


class _Encoder:
    """Reads a message field by field, and goes on after a fault."""

    def __init__(self, cursor: Cursor, kind: str) -> None:
        self._cursor = cursor
        self._stack = [_Open(kind, 0, cursor.position, bytearray())]
        self._lines: list[int] = []
        self._seen: set[tuple[str, str]] = set()
        """The unknown fields that were reported, and those of `_ONLY_ONCE` that were read."""
        # Most fields of a module are repeats, and `protobuf` parses text slowly.
        self._encoded = lru_cache(maxsize=4096)(_encoded)

    def run(self) -> tuple[bytes, list[int]]:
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
            elif not self._skip_row():
                break
        while len(stack) > 1:
            if stack[-1].kind in ("HloInstruction", "Literal"):
                stack.pop()  # A part of one would have another meaning.
            else:
                self._close()
        return bytes(stack[0].data), self._lines

    def _is_past_the_end(self, token: re.Match[str]) -> bool:
        """The outermost message has no braces, so prose or another message ends it."""
        kind, name = self._stack[0].kind, token["name"]
        if not name:
            return True
        if name in _ONLY_ONCE:
            if (kind, name) in self._seen:
                return True
            self._seen.add((kind, name))
        is_known = name in MESSAGES[kind] or name in UNUSED
        return not (is_known or token["open"] or ("_" in name and name.islower()))

    def _skip_row(self) -> bool:
        """Reports text that is no field, and goes to the next row if fields follow there."""
        cursor = self._cursor
        gap = _SKIP.match(cursor.text, cursor.position, cursor.end)
        assert gap
        cursor.position = cursor.line_end(gap.end())
        if _GOES_ON.match(cursor.text, cursor.position, cursor.end):
            cursor.report("syntax.proto", "expected a field, such as `id: 3`", gap.end())
            return True
        message = "the proto is not closed: the text seems to be cut short"
        cursor.report("syntax.cut-short", message, min(gap.end(), cursor.end - 1))
        return False

    def _take(self, token: re.Match[str]) -> None:
        owner, position = self._stack[-1], token.start("name")
        if token["close"]:
            self._close()
            if token["next"]:
                self._stack.append(_Open(owner.kind, owner.number, token.end(), bytearray()))
            return
        name = RENAMED.get((owner.kind, token["name"]), token["name"])
        field = MESSAGES[owner.kind].get(name) if owner.kind else None
        kind, number = "", 0
        if not field:
            self._report_unknown(token)
        elif token["value"]:
            try:
                text = token.string[position : token.end()]
                owner.data.extend(self._encoded(owner.kind, text))
            except (text_format.ParseError, ValueError) as error:
                is_message = field.type in MESSAGES
                fault = "takes fields in braces" if is_message else "cannot have this value"
                self._cursor.report("syntax.proto", f"{name} {fault}", _place_of(error, token))
        elif field.type in MESSAGES:
            number, kind = field
        else:
            self._cursor.report("syntax.proto", f"{name} takes a value", position)
        if token["open"]:
            self._stack.append(_Open(kind, number, position, bytearray()))

    def _report_unknown(self, token: re.Match[str]) -> None:
        """Reports a field once for each kind of message, unless it is empty."""
        cursor, kind, name = self._cursor, self._stack[-1].kind, token["name"]
        following = _TOKEN.match(cursor.text, token.end(), cursor.end)
        is_empty = token["open"] and following and following["close"]
        if not kind or is_empty or (kind, name) in self._seen:
            return
        self._seen.add((kind, name))
        if name in UNUSED:
            message = f"left out {name}, which does not affect what the module computes"
            cursor.report("proto.unused-field", message, token.start("name"), severity="note")
        else:
            message = f"{kind} has no known field {name}, so it was left out"
            cursor.report("proto.unknown-field", message, token.start("name"), severity="warning")

    def _close(self) -> None:
        done = self._stack.pop()
        if done.kind:
            self._stack[-1].data.extend(delimited(done.number, done.data))
        if done.kind == "HloInstruction":
            self._lines.append(self._cursor.line_at(done.position))
