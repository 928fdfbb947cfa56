"""Reads a module: its header, its stack-frame tables and its computations.

One tolerant grammar serves every year. Faults become findings, and reading goes on.
"""

import re
from typing import NamedTuple

from hlo_lab.ir.attributes import COMMENT, NO_ATTRIBUTES
from hlo_lab.ir.findings import Document, Finding
from hlo_lab.ir.frames import TABLE_NAMES, FrameTables
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import Shape, compatible
from hlo_lab.syntax.attributes import read_attributes, read_value
from hlo_lab.syntax.computations import ComputationReader
from hlo_lab.syntax.cursor import (
    COMPUTATION_START,
    INSTRUCTION_START,
    NAME,
    Cursor,
    ParseFault,
)
from hlo_lab.syntax.shapes import read_shape

_KEYWORD = re.compile(r"HloModule\s++")
_MODULE_NAME = re.compile(r"%?([\w.\-]++(?:\[[^\]\n]*+\][\w.\-]*+)?):?")
_ENTRY = re.compile(r"ENTRY\s++")
_ROW_ID = re.compile(r"(\d{1,9})[ \t]++(?=[\"{])")
_TABLES = [re.compile(rf"{name}\b") for name in TABLE_NAMES]
_INSTRUCTION = re.compile(INSTRUCTION_START)
# Unlike the cursor's gap, this never reads an open comment to the end: it is tried on every line.
_GAP = rf"(?:\s++|{COMMENT}|//[^\n]*+)*+"
_HEADER = rf"{COMPUTATION_START}|(?:ENTRY\s++)?%?{NAME}\s*+\{{{_GAP}{INSTRUCTION_START}"
_COMPUTATION = re.compile(rf"{_HEADER}|ENTRY\s")
COMPUTATION_LINE = re.compile(rf"^[ \t]*+(?:{_HEADER})", re.MULTILINE)


class Parsed(NamedTuple):
    module: Module | None
    """None if no instruction could be read."""
    findings: tuple[Finding, ...]
    end: int
    """Where the module's text stops."""


def parse(document: Document, start: int = 0, end: int | None = None, line: int = 1) -> Parsed:
    """Reads the module that begins at `start`, on `line`, and ends at or before `end`."""
    cursor = Cursor(document, start, len(document.text) if end is None else end, line)
    name, attributes, frames = "", NO_ATTRIBUTES, None
    try:
        if cursor.take(_KEYWORD):
            name = cursor.require(_MODULE_NAME, "the module's name")[1]
            attributes = read_attributes(cursor)
            frames = _read_tables(cursor)
    except ParseFault as fault:
        cursor.report("syntax.header", str(fault), fault.position)
        _skip_to_computation(cursor)

    reader = ComputationReader(cursor, frames)
    if cursor.peek(_INSTRUCTION):
        entry = reader.read_loose_instructions("main")
    else:
        entry = _read_computations(cursor, reader)
    if entry is None and reader.computations:
        entry = reader.computations[-1]
        if name or len(reader.computations) > 1:
            message = f"no computation is marked ENTRY, so the last one, {entry.name}, is the entry"
            cursor.report("syntax.no-entry", message, cursor.position - 1, severity="warning")

    findings = tuple(cursor.findings)
    if entry is None:
        return Parsed(None, findings, cursor.position)
    definitions = tuple(reader.computations)
    name = name or entry.name
    module = Module(name, definitions, entry.name, attributes, frames, findings, document)
    return Parsed(module, findings, cursor.position)


def _read_tables(cursor: Cursor) -> FrameTables | None:
    if not cursor.peek(_TABLES[0]):
        return None
    tables = []
    for name, keyword in zip(TABLE_NAMES, _TABLES, strict=True):
        cursor.require(keyword, f"the table {name}")
        rows = []
        while cursor.take(_ROW_ID):
            rows.append(read_value(cursor, f"a row of {name}"))
        tables.append(tuple(rows))
    return FrameTables(*tables)


def _read_computations(cursor: Cursor, reader: ComputationReader) -> Computation | None:
    """Returns the one marked ENTRY."""
    entry = None
    while not cursor.at_end():
        start = cursor.next_position()
        if not cursor.peek(_COMPUTATION):
            # Text between computations is a fault. Text after the module is the rest of the log.
            if entry or not _skip_to_computation(cursor):
                if cursor.peek(_INSTRUCTION):
                    message = "this instruction is outside every computation, and was left out"
                    cursor.report("syntax.stray", message, start, severity="warning")
                break
            cursor.report("syntax.computation", "expected the start of a computation", start)
            continue
        is_entry = cursor.take(_ENTRY)
        computation = _read_computation(cursor, reader, start)
        if is_entry and entry:
            cursor.report("syntax.two-entries", f"{entry.name} is already the ENTRY", start)
        elif is_entry:
            entry = computation
    return entry


def _read_computation(cursor: Cursor, reader: ComputationReader, start: int) -> Computation | None:
    name, result = "unnamed", None
    try:
        name = cursor.name("the computation's name")
        result = _read_signature(cursor)
        cursor.expect("{", f"to open {name}")
    except ParseFault as fault:
        cursor.report("syntax.computation", str(fault), fault.position)
        line_end = cursor.text.find("\n", max(start, fault.position), cursor.end)
        cursor.position = cursor.end if line_end < 0 else line_end
    faults = len(cursor.findings)
    computation = reader.read_body(name, start)
    if computation and result and len(cursor.findings) == faults:
        root = computation.root
        if not compatible(result, root.shape):
            message = f"{name} is declared to return {result}, but {root.name} is {root.shape}"
            cursor.report("shape.signature", message, start, root.name)
    return computation


def _read_signature(cursor: Cursor) -> Shape | None:
    """Reads `(x: f32[]) -> f32[]` and returns the result. The parameters repeat in the body."""

    def parameter() -> Shape:
        name = cursor.name("a parameter's name")
        cursor.expect(":", f"after {name}")
        return read_shape(cursor)

    if not cursor.accept("("):
        return None
    cursor.items(parameter, ")", "the parameter list")
    cursor.expect("->", "before the result's shape")
    return read_shape(cursor)


def _skip_to_computation(cursor: Cursor) -> bool:
    match = COMPUTATION_LINE.search(cursor.text, cursor.position, cursor.end)
    if match:
        cursor.position = match.start()
    return bool(match)
