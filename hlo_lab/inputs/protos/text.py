"""Turns a text proto into the binary form, which is all that jaxlib reads.

`protobuf` parses it. What is here finds the end of a message in a log, and goes on after a fault.
"""

import re
import warnings
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from hlo_lab.inputs.protos.schema import ENUMS, MESSAGES, RENAMED, UNUSED
from hlo_lab.syntax.cursor import MAX_NESTING, Cursor

_UNKNOWN = "Unknown"
"""A message with no fields, which stands for one that is passed over."""
_ONLY_ONCE = ("hlo", "hlo_module", "name")

# Where a field starts or a message ends. The other alternatives only hide what is in them.
_BOUNDARY = re.compile(
    r"(?P<boundary>(?P<close>[}>])|(?P<name>\w++)(?=(?:\s++|#.*+)*+[:{<])(?:[\s:\[]++|#.*+)*+"
    r"(?P<open>[{<])?|(?P<item>[{<]))"
    r"""|"(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?|#.*+|\w++"""
)
_SEPARATOR = re.compile(r"[\s,;]*+")
_REST_OF_VALUE = re.compile(r""".*+(?:\s++["'].*+)*+""")
_REST_OF_LIST = re.compile(r".*\]", re.DOTALL)
_GOES_ON = re.compile(r"\s*+(?:[}#]|[a-z_]\w*+[ ]*+[:{<])")


class Encoded(NamedTuple):
    """A message in binary form."""

    data: bytes
    lines: list[int]
    """The line of each instruction, in order."""


def encode(cursor: Cursor, kind: str) -> Encoded:
    """Reads one message, and leaves the cursor after it, with the findings."""
    return _Reader(cursor, kind).read()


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
    for name, fields in {**MESSAGES, _UNKNOWN: {}}.items():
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
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
        for name in [*MESSAGES, _UNKNOWN]
    }


def _opens(boundary: re.Match[str]) -> bool:
    return bool(boundary["open"] or boundary["item"])


def _covers(field: re.Match[str], position: int) -> bool:
    """Whether a position is in a field's name or value, and not in other text after them."""
    if not field["name"] or field["open"]:
        return bool(field["name"]) and position < field.end()
    is_in_list = "[" in field[0] and "]" not in field.string[field.end() : position]
    return position <= field.end() or is_in_list


class _Reader:
    """Merges text into the innermost open message, and after each fault starts again.

    `protobuf` is handed each field as a line, so the line of its error tells the field at fault.
    """

    def __init__(self, cursor: Cursor, kind: str) -> None:
        self._cursor, self._root = cursor, _classes()[kind]()
        self._open: list[tuple[str, Any]] = [("", self._root)]
        """The messages whose end has not been read, each after the name of its field."""
        self._lines: list[int] = []
        self._reported: set[tuple[str, str]] = set()
        self._fed: list[re.Match[str]] = []
        self._stop: re.Match[str] | None = None
        """The boundary at which the feeding stopped, if not at the end of the text."""

    @property
    def _kind(self) -> str:
        return str(self._open[-1][1].DESCRIPTOR.name)

    def read(self) -> Encoded:
        cursor = self._cursor
        with warnings.catch_warnings(action="ignore"):  # Of an invalid escape in a string.
            while self._merge():
                cursor.position = self._past(_SEPARATOR, cursor.position)
        for (_, owner), (name, unfinished) in pairwise(self._open):
            if unfinished.DESCRIPTOR.name in ("HloInstruction", "Literal"):
                del getattr(owner, name)[-1]
                break
        while cursor.text[cursor.position - 1].isspace():
            cursor.position -= 1
        return Encoded(self._root.SerializeToString(), self._lines)

    def _merge(self) -> bool:
        """Reads to the end of the innermost message or to a fault. False if no more follows."""
        cursor, start, is_skipped = self._cursor, self._cursor.position, self._kind == _UNKNOWN
        self._fed, self._stop = [], None
        try:
            # As bytes, since `protobuf` cannot take a lone surrogate.
            lines = (line.encode(errors="replace") for line in self._feed())
            text_format.MergeLines(lines, self._open[-1][1], allow_unknown_field=is_skipped)
        except text_format.ParseError as error:
            if not re.search(r'Expected "[}>]"\.$', str(error)):
                starts = [start, *(boundary.start() for boundary in self._fed)]
                # An error in a value that is passed over has no place.
                position = starts[(error.GetLine() or 0) - 1] + (error.GetColumn() or 1) - 1
                return self._recover(min(position, cursor.end), str(error))
        except ValueError:  # An enum's number is out of range. One more field was fed.
            return self._skip_row(self._fed[-2:][0].start())
        stop = self._stop
        cursor.position = stop.start() if stop else cursor.end
        self._follow(cursor.position)
        if len(self._open) == 1:
            return False
        if not stop:
            return self._cut_short(cursor.end)
        if not stop["close"]:
            cursor.report(
                "syntax.proto", f"nested more than {MAX_NESTING} levels deep", stop.end() - 1
            )
            return False
        self._open.pop()
        cursor.position = stop.end()
        return True

    def _boundaries(self, start: int) -> Iterator[re.Match[str]]:
        matches = _BOUNDARY.finditer(self._cursor.text, start, self._cursor.end)
        return (match for match in matches if match["boundary"])

    def _feed(self) -> Iterator[str]:
        """The text up to the end of the innermost message, cut at each boundary."""
        text, start, name = self._cursor.text, self._cursor.position, ""
        depth = outer = len(self._open)
        for boundary in self._boundaries(start):
            yield (name + text[start : boundary.start()]) or " "
            is_end = depth == outer and (boundary["close"] or self._is_other_text(boundary))
            depth += _opens(boundary) - bool(boundary["close"])
            if is_end or depth > MAX_NESTING + 1:
                self._stop = boundary
                return
            name = boundary["name"] or ""
            start = boundary.start() + len(name)
            if not self._fed:
                name = RENAMED.get((self._kind, name), name)
            self._fed.append(boundary)
        yield name + text[start : self._cursor.end]

    def _is_other_text(self, boundary: re.Match[str]) -> bool:
        """The outermost message has no braces, so prose or another message ends it."""
        name = boundary["name"]
        if len(self._open) > 1 or not name:
            return False
        if name in MESSAGES[self._kind]:
            return name in _ONLY_ONCE and bool(getattr(self._root, name))
        return not (name in UNUSED or boundary["open"] or ("_" in name and name.islower()))

    def _follow(self, end: int) -> None:
        """Notes the messages that `protobuf` entered before `end`, and their instructions."""
        names: list[str] = []
        closed, is_skipped = "", self._kind == _UNKNOWN
        for boundary in self._fed:
            if boundary.end() > end:
                break
            if boundary["close"]:
                closed = names.pop()
            elif _opens(boundary):
                names.append(boundary["name"] or closed)  # The items of a list have one name.
                if names[-1] == "instructions" and not is_skipped:
                    self._lines.append(self._cursor.line_at(boundary.start()))
        for name in names:
            key = RENAMED.get((self._kind, name), name)
            entered = getattr(self._open[-1][1], key) if self._holds_messages(key) else ()
            self._open.append((key, entered[-1] if entered else _classes()[_UNKNOWN]()))

    def _holds_messages(self, name: str) -> bool:
        field = MESSAGES.get(self._kind, {}).get(name)
        return bool(field and field.type in MESSAGES)

    def _recover(self, position: int, error: str) -> bool:
        """Reports a fault and moves past it. False if no more follows."""
        cursor = self._cursor
        field = next((x for x in reversed(self._fed) if x.start() <= position), None)
        if not field or self._kind == _UNKNOWN or not _covers(field, position):
            return self._skip_row(position)
        self._follow(field.start())
        is_unknown = field.start() == position and "no field named" in error
        name, following = field["name"], next(self._boundaries(field.end()), None)
        if not following and len(self._open) > 1:
            cursor.position = field.start()
            return self._cut_short(position)
        if is_unknown and (self._kind, name) in RENAMED:  # `_feed` renames its first field.
            cursor.position = field.start()
            return True
        if not is_unknown:
            wanted = "takes a value" if field["open"] else "cannot have this value"
            wanted = "takes fields in braces" if self._holds_messages(name) else wanted
            cursor.report("syntax.proto", f"{name} {wanted}", position)
        elif not (field["open"] and following and following["close"]):
            self._report_unknown(name, position)
        if field["open"]:
            self._open.append(("", _classes()[_UNKNOWN]()))
            cursor.position = field.end()
        else:
            rest = _REST_OF_LIST if "[" in field[0] else _REST_OF_VALUE
            cursor.position = self._past(rest, field.end(), following)
        return True

    def _report_unknown(self, name: str, position: int) -> None:
        if (self._kind, name) in self._reported:
            return
        self._reported.add((self._kind, name))
        if name in UNUSED:
            message = f"left out {name}, which does not affect what the module computes"
            self._cursor.report("proto.unused-field", message, position, severity="note")
        else:
            message = f"{self._kind} has no known field {name}, so it was left out"
            self._cursor.report("proto.unknown-field", message, position, severity="warning")

    def _skip_row(self, position: int) -> bool:
        """Reports text that is no field, and goes to the next row if fields follow there."""
        cursor = self._cursor
        self._follow(position)
        if len(self._open) == 1:
            cursor.position = position
            return False
        cursor.position = cursor.line_end(position)
        if not _GOES_ON.match(cursor.text, cursor.position, cursor.end):
            return self._cut_short(position)
        cursor.report("syntax.proto", "expected a field, such as `id: 3`", position)
        return True

    def _cut_short(self, position: int) -> bool:
        message = "the proto is not closed: the text seems to be cut short"
        self._cursor.report("syntax.cut-short", message, min(position, self._cursor.end - 1))
        return False

    def _past(
        self, pattern: re.Pattern[str], start: int, limit: re.Match[str] | None = None
    ) -> int:
        match = pattern.match(
            self._cursor.text, start, limit.start() if limit else self._cursor.end
        )
        return match.end() if match else start
