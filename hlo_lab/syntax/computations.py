"""Reads the instructions of a computation: a fast path for ordinary lines, a careful one for the
rest, and recovery at the next statement after a fault."""

import re
import sys
from dataclasses import dataclass, field
from functools import cached_property

from hlo_lab.ir.attributes import COMMENT, NO_ATTRIBUTES, Attributes
from hlo_lab.ir.frames import FrameTables
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation
from hlo_lab.ir.names import FreshNames
from hlo_lab.ir.shapes import OmittedShape, Shape, compatible
from hlo_lab.syntax.attributes import ORDINARY_ATTRIBUTES, read_attributes
from hlo_lab.syntax.cursor import COMPUTATION_START, NAME, STATEMENT_START, Cursor, ParseFault
from hlo_lab.syntax.shapes import SHAPE_START, read_shape

_OPCODE = r"[a-z][a-z0-9_\-]*+"
_ORDINARY_LINE = re.compile(
    rf"\s*+(ROOT[ ])?%?({NAME})[ ]=[ ]"
    r"([a-z]\w*+\[[^\]\n]*+\](?:\{[^{}\n]*+\})?|\((?:[^()\n]++|\([^()\n]*+\))*+\))[ ]"
    r"(?:(parameter(?=\(\d{1,9}\))|constant)\(([^()\n\[\]\"/{}\s]++)\)"
    rf"|(?!parameter\(|constant\()({_OPCODE})\((%?{NAME}(?:,[ ]%?{NAME})*+)?\))"
    rf"(?:,[ ]({ORDINARY_ATTRIBUTES}))?"
    r"(?=[ ]*+\n\s*+[\w%}])"
)
_ROOT = re.compile(rf"ROOT\s++(?=%?{NAME})")
_OPENING = re.compile(rf"({_OPCODE})\s*+\(")
_PARAMETER_NUMBER = re.compile(r"\d{1,9}(?!\d)")
_HEADER = rf"{COMPUTATION_START}|%?{NAME}[ \t]*+\{{"
_NEXT_COMPUTATION = re.compile(_HEADER)
_NEXT_STATEMENT = re.compile(
    rf"\n(?=[ \t]*+(?:{STATEMENT_START}|\}}[ \t]*+(?:\n|\Z|, execution)|{_HEADER}))"
)


@dataclass
class _Body:
    """A computation while it is being read."""

    name: str
    invents_parameters: bool = False
    instructions: list[Instruction] = field(default_factory=list)
    shapes: dict[str, Shape] = field(default_factory=dict)
    root_name: str | None = None
    invented: int = 0

    def add(self, instruction: Instruction) -> None:
        self.instructions.append(instruction)
        self.shapes[instruction.name] = instruction.shape


class ComputationReader:
    """Collects the computations of one module, inline ones before those that call them."""

    def __init__(self, cursor: Cursor, frames: FrameTables | None) -> None:
        self.computations: list[Computation] = []
        self._cursor = cursor
        self._frames = frames
        self._start = cursor.position
        self._shapes: dict[str, Shape] = {}
        self._attributes: dict[str | None, Attributes] = {None: NO_ATTRIBUTES}

    @cached_property
    def _fresh(self) -> FreshNames:
        cursor = self._cursor
        return FreshNames(re.compile(NAME).findall(cursor.text, self._start, cursor.end))

    def read_body(self, name: str, start: int, *, inline: bool = False) -> Computation | None:
        """Reads from after the opening brace. None if no instruction could be read."""
        cursor = self._cursor
        line = cursor.line_at(start)
        body = _Body(name)
        self._read_statements(body)
        attributes = NO_ATTRIBUTES
        if not cursor.accept("}"):
            message = f"{name} has no closing brace: the text seems to be cut short"
            cursor.report("syntax.cut-short", message, start)
        elif not inline:
            try:
                attributes = read_attributes(cursor)
            except ParseFault as fault:
                cursor.report("syntax.computation", str(fault), fault.position)
        if not body.instructions:
            cursor.report("syntax.empty", f"{name} has no instruction that can be read", start)
        return self._finish(body, attributes, line)

    def read_loose_instructions(self, name: str) -> Computation | None:
        """Instructions with no braces around them. As in XLA, an operand that has a shape and no
        definition is a parameter."""
        body = _Body(name, invents_parameters=True)
        line = self._cursor.line_at(self._cursor.next_position())
        self._read_statements(body)
        return self._finish(body, NO_ATTRIBUTES, line)

    def _finish(self, body: _Body, attributes: Attributes, line: int) -> Computation | None:
        if not body.instructions:
            return None
        root_name = body.root_name or body.instructions[-1].name
        computation = Computation(body.name, tuple(body.instructions), root_name, attributes, line)
        self.computations.append(computation)
        return computation

    def _read_statements(self, body: _Body) -> None:
        cursor = self._cursor
        while True:
            self._read_ordinary_lines(body)
            if cursor.at_end() or cursor.sees("}") or cursor.peek(_NEXT_COMPUTATION):
                return
            start = cursor.position = cursor.next_position()
            name = None
            try:
                is_root = cursor.take(_ROOT)
                word = cursor.name("an instruction")
                cursor.expect("=", f"after {word}, as in `name = shape opcode(operands)`")
                name = word
                body.add(self._read_definition(body, name, start))
                if is_root:
                    self._mark_root(body, name, start)
            except ParseFault as fault:
                cursor.report("syntax.instruction", str(fault), fault.position, name)
                resume = _NEXT_STATEMENT.search(cursor.text, start, cursor.end)
                cursor.position = resume.end() if resume else cursor.end

    def _read_ordinary_lines(self, body: _Body) -> None:
        cursor = self._cursor
        while match := _ORDINARY_LINE.match(cursor.text, cursor.position, cursor.end):
            is_root, name, shape_text, leaf, literal, opcode, operands, pairs = match.groups()
            shape = self._shapes.get(shape_text) or self._first_sight(match)
            if shape is None:
                return
            attributes = self._attributes.get(pairs)
            if attributes is None:
                attributes = self._attributes[pairs] = Attributes(pairs)
            body.add(
                Instruction(
                    name,
                    sys.intern(leaf or opcode),
                    shape,
                    tuple(operands.replace("%", "").split(", ")) if operands else (),
                    attributes,
                    literal or "",
                    cursor.line_at(match.start(2)),
                    self._frames,
                )
            )
            if is_root:
                self._mark_root(body, name, match.start(1))
            cursor.position = match.end()

    def _first_sight(self, line: re.Match[str]) -> Shape | None:
        """Decodes and remembers the shape of an ordinary line; None if it is not ordinary."""
        part = Cursor(self._cursor.document, line.start(3), line.end(3), line=1)
        try:
            shape = read_shape(part)
        except ParseFault:
            return None
        return self._shapes.setdefault(line[3], shape) if part.at_end() else None

    def _mark_root(self, body: _Body, name: str, position: int) -> None:
        if body.root_name:
            message = f"{body.name} already has a ROOT, {body.root_name}"
            self._cursor.report("syntax.two-roots", message, position, name)
        else:
            body.root_name = name

    def _read_definition(
        self, body: _Body, name: str | None, start: int, shape: Shape | None = None
    ) -> Instruction:
        """Reads what follows `=`. An instruction nested as an operand has no name or attributes."""
        cursor = self._cursor
        line = cursor.line_at(start)
        cursor.require_more("the rest of the instruction")
        if shape is None:
            shape = read_shape(cursor) if cursor.peek(SHAPE_START) else OmittedShape()
        opening = cursor.require(_OPENING, "an opcode and its operands, such as add(x, y)")
        opcode, literal, operands = opening[1], "", []
        if opcode in ("parameter", "constant") and isinstance(shape, OmittedShape):
            raise ParseFault(f"a {opcode} needs a shape, such as f32[2,3]", opening.start())
        if opcode == "parameter":
            literal = cursor.require(_PARAMETER_NUMBER, "the parameter's number")[0]
            cursor.expect(")", "after the parameter's number")
        elif opcode == "constant":
            cursor.position = cursor.skip_group(opening.end() - 1)
            literal = _without_line_comments(cursor.text[opening.end() : cursor.position - 1])
        else:
            operands = cursor.items(lambda: self._read_operand(body, name), ")", "the operands")
        if name:
            attributes = read_attributes(cursor, lambda key: self._read_inline(f"{name}.{key}"))
        else:
            name, attributes = self._fresh(f"{opcode}.anon"), NO_ATTRIBUTES
        return Instruction(
            name, opcode, shape, tuple(operands), attributes, literal, line, self._frames
        )

    def _read_operand(self, body: _Body, user: str | None) -> str:
        cursor = self._cursor
        start = cursor.next_position()
        shape = read_shape(cursor) if cursor.peek(SHAPE_START) else None
        if cursor.peek(_OPENING):
            with cursor.nested():
                nested = self._read_definition(body, None, start, shape or OmittedShape())
            body.add(nested)
            return nested.name
        name = cursor.name("the name of an operand")
        defined = body.shapes.get(name)
        if shape and defined and shape is not defined and not compatible(shape, defined):
            message = f"the operand {name} is written as {shape}, but is defined as {defined}"
            cursor.report("shape.operand", message, start, user)
        elif shape and not defined and body.invents_parameters:
            line = cursor.line_at(start)
            body.add(Instruction(name, "parameter", shape, literal=str(body.invented), line=line))
            message = f"{name} is not defined, so it becomes parameter {body.invented}"
            cursor.report("syntax.implied-parameter", message, start, name, "note")
            body.invented += 1
        return name

    def _read_inline(self, wanted: str) -> str:
        start, name = self._cursor.next_position(), self._fresh(wanted)
        with self._cursor.nested():
            self._cursor.accept("{")
            self.read_body(name, start, inline=True)
        return name


def _without_line_comments(literal: str) -> str:
    """A `//` comment at the end of a literal would swallow the closing bracket when printed."""
    return re.sub(rf"({COMMENT})|//[^\n]*", r"\1", literal).strip()
