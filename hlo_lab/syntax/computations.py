"""Reads computations by the full grammar, and recovers at the next statement after a fault.

Lines that are as XLA prints them go to the fast path.
"""

import re
from functools import cached_property

from hlo_lab.ir.attributes import COMMENT, NO_ATTRIBUTES, Attributes
from hlo_lab.ir.cloning import FreshNames
from hlo_lab.ir.frames import FrameTables
from hlo_lab.ir.module import Computation, Instruction
from hlo_lab.ir.shapes import OmittedShape, Shape, TupleShape, compatible
from hlo_lab.syntax.attributes import read_attributes, read_trailing_metadata
from hlo_lab.syntax.cursor import (
    COMPUTATION_START,
    NAME,
    OPCODE,
    STATEMENT_START,
    Cursor,
    ParseFault,
)
from hlo_lab.syntax.fast_path import Body, FastPathReader
from hlo_lab.syntax.shapes import OVERRIDDEN, SHAPE_START, overriding_shape, read_shape

_ENTRY = re.compile(r"ENTRY\s++")
_ROOT = re.compile(rf"ROOT\s++(?=%?{NAME})")
# In 2017 the kind of a fusion came after a colon.
_OPENING = re.compile(rf"({OPCODE})(?::(k\w++))?\s*+\(")
_PARAMETER_NUMBER = re.compile(r"\d{1,9}(?!\d)")
_ELEMENT = re.compile(r"#[ ]*+(\d{1,9})(?!\d)")
_HEADER = rf"{COMPUTATION_START}|%?{NAME}[ \t]*+\{{"
_NEXT_COMPUTATION = re.compile(_HEADER)
_CLOSING = r"\}[ \t]*+(?:[\n'\"]|\Z|, execution|//)"
_NEXT_STATEMENT = re.compile(rf"\n(?=[ \t]*+(?:{STATEMENT_START}|{_CLOSING}|{_HEADER}))")
_CLOSING_LINE = re.compile(rf"\n[ \t]*+{_CLOSING}")
ELLIPSIS = r"(?:[\[(<]?[ ]?(?:\.{3}|…|⋮)|[\[(<](?:snip|truncated|omitted|skipped)\b)[^\n=]*+"
_ELLIPSIS = re.compile(rf"{ELLIPSIS}(?=\n|\Z)")
# Words, with nothing that a damaged instruction or the rest of a wrapped one would have.
PROSE = (
    r"(?![%,.)}\]/]|ROOT\b|[\w.\-]++[ \t]*+[=,)])(?!.*?(?:\w\[[\d<?\]]|\w\([%)]|=[{\"%]))"
    r"\S++[ \t]++\S"
)
_PROSE = re.compile(PROSE)


class ComputationReader:
    """Collects the computations of one module, inline ones before those that call them."""

    def __init__(self, cursor: Cursor, frames: FrameTables | None) -> None:
        self.computations: list[Computation] = []
        self.entry: Computation | None = None
        self.calls: list[str] = []
        """`Body.calls` of all the computations."""
        self._cursor = cursor
        self._frames = frames
        self._start = cursor.position
        self._fast_path = FastPathReader(cursor, frames)
        self._closes_at = -1
        self._unreadable: set[str | None] = set()

    @cached_property
    def _fresh(self) -> FreshNames:
        cursor = self._cursor
        return FreshNames(re.compile(NAME).findall(cursor.text, self._start, cursor.end))

    def read_by_fast_path(self) -> None:
        """Reads computations for as long as their headers are as XLA prints them."""
        cursor = self._cursor
        while begun := self._fast_path.read_computation():
            body, is_entry, result, start = begun
            if body.instructions and cursor.text.startswith("}\n", cursor.position, cursor.end):
                cursor.position += 1
                computation = self._finish(body, NO_ATTRIBUTES)
                if result:
                    self._check_result(body, result, start)
            else:
                computation = self._read_body(body, start, result)
            if is_entry:
                self._mark_entry(computation, start)

    def _mark_entry(self, computation: Computation | None, start: int) -> None:
        if self.entry:
            message = f"{self.entry.name} is already the ENTRY"
            self._cursor.report("syntax.two-entries", message, start)
        else:
            self.entry = computation

    def _read_body(
        self, body: Body, start: int, result: Shape | None = None, *, inline: bool = False
    ) -> Computation | None:
        """Reads to past the closing brace. None if no instruction could be read."""
        cursor, name = self._cursor, body.name
        faults = len(cursor.findings)
        self._read_statements(body)
        attributes = NO_ATTRIBUTES
        if not cursor.accept("}"):
            message = f"{name} has no closing brace: the text seems to be cut short"
            cursor.report("syntax.cut-short", message, start)
        elif not inline and cursor.sees(","):
            try:
                attributes = read_attributes(cursor)
            except ParseFault as fault:
                cursor.report("syntax.computation", str(fault), fault.position)
        if not body.instructions:
            cursor.report("syntax.empty", f"{name} has no instruction that can be read", start)
        computation = self._finish(body, attributes)
        if computation and result and len(cursor.findings) == faults:
            self._check_result(body, result, start)
        return computation

    def _check_result(self, body: Body, result: Shape, start: int) -> None:
        root = body.root_name or body.instructions[-1].name
        shape = body.defined[root].shape
        if shape is not result and not compatible(result, shape):
            message = f"{body.name} is declared to return {result}, but {root} is {shape}"
            self._cursor.report("shape.signature", message, start, root)

    def read_computation(self, start: int) -> None:
        """Reads one computation, from its header at `start`."""
        cursor = self._cursor
        name, result, is_entry = "unnamed", None, cursor.take(_ENTRY)
        try:
            name = cursor.computation_name()
            result = self._read_signature()
            cursor.expect("{", f"to open {name}")
        except ParseFault as fault:
            cursor.report("syntax.computation", str(fault), fault.position)
            cursor.position = cursor.line_end(max(start, fault.position))
        computation = self._read_body(Body(name, cursor.line_at(start)), start, result)
        if is_entry:
            self._mark_entry(computation, start)

    def read_loose_instructions(self, name: str, *, is_whole: bool) -> Computation | None:
        """Reads instructions that have no header, as one computation.

        Where they are the whole text, as in XLA, an operand that has a shape and no definition is a
        parameter.
        """
        cursor = self._cursor
        start = cursor.next_position()
        is_whole = is_whole and not self._is_closed_later()
        body = Body(name, cursor.line_at(start), invents_parameters=is_whole)
        self._read_statements(body)
        if cursor.accept("}"):
            message = "the text starts in the middle of a computation"
            cursor.report("syntax.cut-short", message, start)
        return self._finish(body, NO_ATTRIBUTES)

    def _read_signature(self) -> Shape | None:
        """Reads `(x: f32[]) -> f32[]` and returns the result. The parameters repeat in the body."""
        cursor = self._cursor

        def parameter() -> Shape:
            name = cursor.name("a parameter's name")
            if not cursor.peek(SHAPE_START):
                cursor.expect(":", f"after {name}")
            return read_shape(cursor)

        if not cursor.accept("("):
            return None
        cursor.items(parameter, ")", "the parameter list")
        cursor.expect("->", "before the result's shape")
        return read_shape(cursor)

    def _finish(self, body: Body, attributes: Attributes) -> Computation | None:
        if not body.instructions:
            return None
        for name, (user, position) in body.unresolved.items():
            if name not in body.defined and name not in self._unreadable:
                message = f"{user or 'an operand'} uses {name}, which is not defined in {body.name}"
                self._cursor.report("structure.operand", message, position, user)
        root_name = body.root_name or body.instructions[-1].name
        instructions = tuple(body.instructions)
        computation = Computation(body.name, instructions, root_name, attributes, body.line)
        self.computations.append(computation)
        self.calls += body.calls
        return computation

    def _read_statements(self, body: Body) -> None:
        cursor = self._cursor
        while True:
            cursor.position = cursor.next_position()
            if cursor.starts_row(cursor.position):
                self._fast_path.read_lines(body, cursor.row_at(cursor.position))
            start = cursor.next_position()
            if start == cursor.end or cursor.text[start] == "}":
                return
            if cursor.peek(_NEXT_COMPUTATION):
                if not self._read_fused_computation(body):
                    return
            elif cursor.take(_ELLIPSIS):
                cursor.report("syntax.left-out", f"lines of {body.name} are left out here", start)
            elif not self._is_other_output(start):
                self._read_statement(body, start)
            elif self._is_closed_later():
                message = "skipped a line that is not HLO"
                cursor.report("syntax.other-output", message, start, severity="warning")
                cursor.position = cursor.line_end(start)
            else:
                return  # The module was cut short, and this is the rest of the log.

    def _read_statement(self, body: Body, start: int) -> None:
        cursor, name = self._cursor, None
        try:
            is_root = cursor.take(_ROOT)
            word = cursor.name("an instruction")
            cursor.expect("=", f"after {word}, as in `name = shape opcode(operands)`")
            name = word
            body.add(self._read_definition(body, name, start))
            if is_root:
                self._mark_root(body, name, start)
        except ParseFault as fault:
            self._unreadable.add(name)
            resume = _NEXT_STATEMENT.search(cursor.text, start, cursor.end)
            cursor.position = resume.end() if resume else cursor.end
            is_last = not resume or cursor.text.count("\n", start, cursor.position) > 2
            if is_last and not self._is_closed_later():
                # Any instruction further down is one that the rest of the log quotes.
                cursor.position = cursor.end
                fault.args = (f"{name or 'this line'} seems to be cut short: {fault}",)
            cursor.report("syntax.instruction", str(fault), fault.position, name)

    def _read_fused_computation(self, body: Body) -> bool:
        """In 2017 a fusion's computation stood right below it, inside the caller."""
        cursor, start = self._cursor, self._cursor.next_position()
        last = body.instructions[-1] if body.instructions else None
        if not last or last.opcode != "fusion":
            return False
        if not any(cursor.sees(f"{s}{name} ") for _, name in last.calls for s in ("", "%")):
            return False
        try:
            with cursor.nested():
                self.read_computation(start)
        except ParseFault:
            return False
        return True

    def _is_other_output(self, start: int) -> bool:
        cursor = self._cursor
        return cursor.starts_row(start) and bool(
            _PROSE.match(cursor.text, start, cursor.line_end(start))
        )

    def _is_closed_later(self) -> bool:
        cursor = self._cursor
        if self._closes_at < cursor.position:
            found = _CLOSING_LINE.search(cursor.text, max(0, cursor.position - 1), cursor.end)
            self._closes_at = found.end() if found else cursor.end + 1
        return self._closes_at <= cursor.end

    def _mark_root(self, body: Body, name: str, position: int) -> None:
        if body.root_name:
            message = f"{body.name} already has a ROOT, {body.root_name}"
            self._cursor.report("syntax.two-roots", message, position, name)
        else:
            body.root_name = name

    def _read_definition(
        self, body: Body, name: str | None, start: int, shape: Shape | None = None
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
            cursor.saw_broken_value |= "\n" in literal
        else:
            operands = cursor.items(lambda: self._read_operand(body, name), ")", "the operands")
        if name:
            attributes = read_attributes(cursor, lambda key: self._read_inline(f"{name}.{key}"))
            if opening[2]:
                attributes = Attributes.of({"kind": opening[2], **attributes})
            if metadata := read_trailing_metadata(cursor):
                attributes = attributes.updated(metadata=metadata)
        else:
            name, attributes = self._fresh(f"{opcode}.anon"), NO_ATTRIBUTES
        if opcode in OVERRIDDEN:
            shapes = [
                body.defined[x].shape if x in body.defined else OmittedShape() for x in operands
            ]
            if implied := overriding_shape(opcode, shape, shapes):
                message = f"{name} is declared {shape}; as in XLA, it is read as {implied}"
                cursor.report("syntax.overridden-shape", message, start, name, "note")
                shape = implied
        return Instruction(
            name, opcode, shape, tuple(operands), attributes, literal, line, self._frames
        )

    def _read_operand(self, body: Body, user: str | None) -> str:
        cursor = self._cursor
        start = cursor.next_position()
        shape = read_shape(cursor) if cursor.peek(SHAPE_START) else None
        if cursor.peek(_OPENING):
            with cursor.nested():
                nested = self._read_definition(body, None, start, shape or OmittedShape())
            body.add(nested)
            return nested.name
        name = cursor.name("the name of an operand")
        while element := cursor.take(_ELEMENT):
            name = self._element_of(body, name, int(element[1]), user, start)
        defined = body.defined[name].shape if name in body.defined else None
        if shape and defined and shape is not defined and not compatible(shape, defined):
            message = f"the operand {name} is written as {shape}, but is defined as {defined}"
            cursor.report("shape.operand", message, start, user)
        elif shape and not defined and body.invents_parameters:
            line = cursor.line_at(start)
            body.add(Instruction(name, "parameter", shape, literal=str(body.invented), line=line))
            message = f"{name} is not defined, so it becomes parameter {body.invented}"
            cursor.report("syntax.implied-parameter", message, start, name, "note")
            body.invented += 1
        elif not defined:
            body.unresolved.setdefault(name, (user, start))
        return name

    def _element_of(self, body: Body, name: str, index: int, user: str | None, start: int) -> str:
        """Newer dumps write a get-tuple-element as `t#1` where it is used. XLA names it `t_1`."""
        if (name, index) not in body.elements:
            whole = body.defined[name].shape if name in body.defined else None
            if whole is None:
                body.unresolved.setdefault(name, (user, start))
            parts = whole.elements if isinstance(whole, TupleShape) else ()
            body.elements[name, index] = fresh = self._fresh(f"{name}_{index}")
            shape = parts[index] if index < len(parts) else OmittedShape()
            attributes, line = Attributes(f"index={index}"), self._cursor.line_at(start)
            body.add(Instruction(fresh, "get-tuple-element", shape, (name,), attributes, line=line))
        return body.elements[name, index]

    def _read_inline(self, wanted: str) -> str:
        start, name = self._cursor.next_position(), self._fresh(wanted)
        with self._cursor.nested():
            self._cursor.accept("{")
            self._read_body(Body(name, self._cursor.line_at(start)), start, inline=True)
        return name


def _without_line_comments(literal: str) -> str:
    """A `//` comment at the end of a literal would swallow the closing bracket when printed."""
    return re.sub(rf"({COMMENT})|//[^\n]*", r"\1", literal).strip()
