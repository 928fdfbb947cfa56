"""The fast path: one match for each line that is as XLA prints it.

It reports nothing. At any line that it is unsure of it stops, and the full grammar takes that line.
"""

import re
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from hlo_lab.ir.attributes import Attributes
from hlo_lab.ir.frames import FrameTables
from hlo_lab.ir.module import Draft, Instruction
from hlo_lab.ir.shapes import Shape, TupleShape
from hlo_lab.syntax.attributes import FAST_PATH_ATTRIBUTES
from hlo_lab.syntax.cursor import NAME, OPCODE, Cursor, ParseFault
from hlo_lab.syntax.shapes import OVERRIDDEN, read_shape


def _parenthesised(depth: int) -> str:
    inner = f"|{_parenthesised(depth - 1)}" if depth > 1 else ""
    return rf"\((?:[^()\n]++{inner})*+\)"


_ARRAY = r"[a-z]\w*+\[[^\]\n]*+\](?:\{[^{}\n]*+\})?+"
_SHAPE = rf"{_ARRAY}|{_parenthesised(5)}"
_COMMA = r",[ ](?:/\*index=\d++\*/)?+"
_WORD = r"[A-Za-z0-9_.\-]++"
# Loose, and so quick: each part is checked the first time that its text is seen.
_LINE = re.compile(
    rf"(ROOT[ ]|)%?+({NAME})[ ]=[ ]"
    r"([a-z][^ ]{1,999}+[ ][^(]{1,99}+|(?>(?:[^)\n]*+\))+?[ ](?=[a-z]))[^(]{1,99}+)"
    rf"(?:\(%?+({_WORD})(?:\)|,[ ]%?+({_WORD})\))|({_parenthesised(6)}))"
    # The next row must not continue this one. The empty match keeps the search from skipping.
    r"(.*+)\n[ \t]*+(?=[A-Za-z_%}])|"
)
CALLERS = frozenset(
    opcode + suffix
    for opcode in {"all-reduce", "async", "call", "collective-reduce", "conditional", "custom-call"}
    | {"fusion", "map", "reduce", "reduce-scatter", "reduce-window", "scan", "scatter"}
    | {"select-and-scatter", "sort", "while"}
    for suffix in ("", "-start")
)
"""The opcodes that name computations. The table of ops is a higher layer, and needs NumPy."""
_OPCODE = re.compile(OPCODE)
_ATTRIBUTES = re.compile(rf"(?:,[ ]({FAST_PATH_ATTRIBUTES}))?+[ ]*+")
_IS_LITERAL: dict[str, Callable[[str], object]] = {
    "parameter": lru_cache(maxsize=4096)(re.compile(r"\d{1,9}").fullmatch),
    "constant": re.compile(r"[\w.+\-]++|\{[\w.+\-, ]*+\}").fullmatch,
}
_Head = tuple[Shape, str, Callable[[str], object] | None, bool]
"""The shape, the opcode, the check of its literal if it has one, and whether it is a caller."""
_NAMES = re.compile(rf"\((?:%?{NAME}(?:{_COMMA}%?{NAME})*+)?+\)")
_TYPED = rf"(?:{_SHAPE})[ ]%?{NAME}"
_TYPED_NAMES = re.compile(rf"\({_TYPED}(?:{_COMMA}{_TYPED})*+\)")
_PARAMETER = rf"%?{NAME}:[ ](?:{_SHAPE})"
_HEADER = re.compile(
    rf"\s*+(ENTRY[ ])?+%?({NAME})[ ]"
    rf"(?:\((?:{_PARAMETER}(?:{_COMMA}{_PARAMETER})*+)?+\)[ ]->[ ]({_SHAPE})[ ])?+"
    rf"\{{[ ]*+\n[ \t]*+(?=(?:ROOT[ ])?+%?{NAME}[ ]=[ ])"
)
_TYPED_OPERANDS = re.compile(rf"({_SHAPE})[ ]%?({NAME})(?:{_COMMA})?")
_REMEMBERED_UP_TO = 300
_COMMAS = re.compile(_COMMA)
_FLAT_TUPLE = re.compile(rf"\({_ARRAY}(?:{_COMMA}{_ARRAY})*+\)")
_ARRAYS = re.compile(rf"({_ARRAY})(?:{_COMMA})?")


class Body:
    """A computation while it is being read."""

    def __init__(self, name: str, line: int, invents_parameters: bool = False) -> None:
        self.name = name
        self.line = line
        self.instructions: list[Instruction] = []
        self.defined: dict[str, Instruction] = {}
        self.calls: list[str] = []
        """The text of the attributes of each instruction that may name a computation."""
        self.root_name: str | None = None
        self.invents_parameters = invents_parameters
        self.invented = 0
        self.unresolved: dict[str, tuple[str | None, int]] = {}
        """For each operand that was not yet defined, its first user and its position."""
        self.elements: dict[tuple[str, int], str] = {}
        """The instruction that stands for each `tuple#index`."""

    def add(self, instruction: Instruction) -> None:
        """Appends an instruction."""
        self.instructions.append(instruction)
        self.defined[instruction.name] = instruction
        if instruction.opcode in CALLERS:
            self.calls.append(instruction.attributes.text)


class FastPathReader:
    """Reads lines that are as XLA prints them.

    Equal shapes, and equal lists of attributes, are read once and shared.
    """

    def __init__(self, cursor: Cursor, frames: FrameTables | None) -> None:
        self._cursor = cursor
        self._frames = frames
        self._shapes: dict[str, Shape] = {}
        self._heads: dict[str, _Head] = {}
        self._attributes: dict[str, Attributes] = {}

    def read_computation(self) -> tuple[Body, bool, Shape | None, int] | None:
        """Reads a header, and as many of the lines below it as the fast path can.

        Returns the body so far, whether it is the entry, its declared result and its position.
        """
        cursor = self._cursor
        match = _HEADER.match(cursor.text, cursor.position, cursor.end)
        if not match:
            return None
        is_entry, name, result_text = match.groups()
        result = self._shape(result_text) if result_text else None
        if (result_text and not result) or name == "ENTRY":
            return None
        cursor.position = match.end()
        row = cursor.row_at(cursor.position)
        body = Body(name, cursor.document.numbers[row - 1])
        self.read_lines(body, row)
        return body, bool(is_entry), result, match.start(1 if is_entry else 2)

    def read_lines(self, body: Body, row: int) -> None:
        """Reads instructions into the body, from the cursor at the first statement of `row`."""
        # This loop is most of the time of a load, so everything that it uses is a local.
        cursor, frames = self._cursor, self._frames
        heads, known_attributes = self._heads, self._attributes
        defined, add = body.defined, body.instructions.append
        lines = cursor.document.lines_from(row)
        for match in _LINE.finditer(cursor.text, cursor.position, cursor.end):
            is_root, name, head_text, first, second, inside, rest = match.groups()
            if not name:
                break
            head = heads.get(head_text) or self._head(head_text)
            attributes = known_attributes.get(rest)
            if head is None or (attributes is None and (attributes := self._rest(rest)) is None):
                break
            new: Any = Draft()
            shape, new.opcode, is_literal, is_caller = head
            if is_literal:
                literal = first or inside[1:-1]
                if second or not is_literal(literal):
                    break
                new.literal = literal
                new.operands = ()
            else:
                # Operands share the text of their definitions' names, to save memory.
                x = defined.get(first)
                if x and not second:
                    new.operands = (x.name,)
                elif x and (y := defined.get(second)):
                    new.operands = (x.name, y.name)
                elif inside and (operands := self._operands(inside, defined)) is not None:
                    new.operands = operands
                else:
                    break
                new.literal = ""
            if is_root:
                if body.root_name:
                    break
                body.root_name = name
            if is_caller:
                body.calls.append(attributes.text)
            new.name = name
            new.shape = shape
            new.attributes = attributes
            new.line = next(lines)
            new.frames = frames
            new.__class__ = Instruction
            defined[name] = new
            add(new)
            row += 1
        cursor.move_to(match.start(), row)

    def _head(self, text: str) -> _Head | None:
        shape_text, _, opcode = text.rpartition(" ")
        if opcode in OVERRIDDEN:
            return None
        if "\n" not in text and _OPCODE.fullmatch(opcode) and (shape := self._shape(shape_text)):
            self._heads[text] = (
                shape,
                sys.intern(opcode),
                _IS_LITERAL.get(opcode),
                opcode in CALLERS,
            )
        return self._heads.get(text)

    def _rest(self, text: str) -> Attributes | None:
        match = _ATTRIBUTES.fullmatch(text)
        if not match:
            return None
        attributes = Attributes(match[1] or "")
        # Metadata seldom repeats, and remembering it would keep its text twice.
        if len(text) < _REMEMBERED_UP_TO:
            self._attributes[text] = attributes
        return attributes

    def _operands(self, text: str, defined: dict[str, Instruction]) -> tuple[str, ...] | None:
        """None unless each operand is defined, and has no shape before it or its very own."""
        if _NAMES.fullmatch(text):
            text = text[1:-1].replace("%", "")
            names = _COMMAS.split(text) if "/" in text else text.split(", ") if text else ()
            found = [defined[name].name for name in names if name in defined]
            return tuple(found) if len(found) == len(names) else None
        if not _TYPED_NAMES.fullmatch(text):
            return None
        pairs = _TYPED_OPERANDS.findall(text, 1)
        for shape, name in pairs:
            if name not in defined or self._shapes.get(shape) is not defined[name].shape:
                return None
        return tuple([defined[name].name for _, name in pairs])

    def _shape(self, text: str) -> Shape | None:
        shape = self._shapes.get(text) or self._decode(text)
        if shape:
            self._shapes[text] = shape
        return shape

    def _decode(self, text: str) -> Shape | None:
        if _FLAT_TUPLE.fullmatch(text):
            arrays = _ARRAYS.findall(text)
            elements = tuple(filter(None, map(self._shape, arrays)))
            return TupleShape(elements) if len(elements) == len(arrays) else None
        part = Cursor.over(text)
        try:
            shape = read_shape(part)
        except ParseFault:
            return None
        return shape if part.at_end() else None
