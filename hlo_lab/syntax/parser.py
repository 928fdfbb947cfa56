"""Reads a module: its header, its stack-frame tables and its computations.

One tolerant grammar serves every year. Faults become findings, and reading goes on.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from hlo_lab.ir.attributes import COMMENT, NO_ATTRIBUTES
from hlo_lab.ir.diagnostics import Document, Finding
from hlo_lab.ir.frames import TABLE_NAMES, FrameTables
from hlo_lab.ir.module import AFTER_CALL_KEY, Module
from hlo_lab.ir.shapes import Shape, TupleShape, compatible
from hlo_lab.syntax.attributes import on_one_line, read_attributes, read_value
from hlo_lab.syntax.collector import collector_paused
from hlo_lab.syntax.computations import ELLIPSIS, PROSE, ComputationReader
from hlo_lab.syntax.cursor import (
    COMPUTATION_START,
    INSTRUCTION_START,
    MAX_FINDINGS,
    NAME,
    Cursor,
    ParseFault,
)
from hlo_lab.syntax.fast_path import CALLERS
from hlo_lab.syntax.shapes import shape_at

_CALLEE = re.compile(rf"{AFTER_CALL_KEY}%?+([^,]*+)")
_NUMBERED = re.compile(r"\.\d++$")
_KEYWORD = re.compile(r"HloModule\s++")
MODULE_NAME = r"[\w.\-]++(?:\[[^\[\]\n]*+\][\w.\-]*+)?+"
_MODULE_NAME = re.compile(rf"%?({MODULE_NAME}):?")
_ROW_ID = re.compile(r"(\d{1,9})[ \t]++(?=[\"{])")
_TABLES = [re.compile(rf"{name}\b") for name in TABLE_NAMES]
_IN_TABLES = rf"\d++[ \t]++[\"{{]|(?:{'|'.join(TABLE_NAMES)})\b"
_OUTPUT_IN_TABLES = re.compile(rf"(?:(?!{_IN_TABLES}){PROSE}.*+\s++){{1,9}}+(?={_IN_TABLES})")
_INSTRUCTION = re.compile(INSTRUCTION_START)
_ANY_INSTRUCTION = re.compile(r"=[ \t]*+(?:\(|[a-z][\w\-]*+[\[(])")
_ELLIPSIS = re.compile(ELLIPSIS)
_LOOSE = re.compile(rf"(?:{ELLIPSIS}\s++)?+{INSTRUCTION_START}")
# Unlike the cursor's gap, this never reads an open comment to the end: it is tried on every line.
_GAP = rf"(?:\s++|{COMMENT}|//[^\n]*+)*+"
_HEADER = rf"{COMPUTATION_START}|(?:ENTRY\s++)?%?{NAME}\s*+\{{{_GAP}{INSTRUCTION_START}"
_COMPUTATION = re.compile(rf"{_HEADER}|ENTRY\s")
COMPUTATION_LINE = re.compile(rf"^[ \t]*+(?:{_HEADER})", re.MULTILINE)


class Parsed(NamedTuple):
    """What `parse` read, and how far it got."""

    module: Module | None
    """None if no instruction could be read."""
    findings: tuple[Finding, ...]
    end: int
    """Where the module's text stops."""
    has_broken_value: bool = False
    """Whether a value goes over rows, as it also would if a terminal had wrapped it."""


def parse(
    document: Document,
    start: int = 0,
    end: int | None = None,
    row: int = 0,
    *,
    is_whole: bool = True,
) -> Parsed:
    """Reads the module that begins at `start`, in that row, and ends at or before `end`.

    `is_whole` is false for a piece of a larger text, whose undefined names are not parameters.
    """
    cursor = Cursor(document, start, len(document.text) if end is None else end, row)
    with collector_paused():
        return _read_module(cursor, is_whole)


def _read_module(cursor: Cursor, is_whole: bool) -> Parsed:
    name, attributes, frames = "", NO_ATTRIBUTES, None
    try:
        if cursor.take(_KEYWORD):
            name = cursor.require(_MODULE_NAME, "the module's name")[1]
            attributes = read_attributes(cursor)
            frames = _read_tables(cursor)
    except ParseFault as fault:
        cursor.report("syntax.header", str(fault), fault.position)
        _skip_to_computation(cursor)

    reader, loose = ComputationReader(cursor, frames), None
    if cursor.peek(_LOOSE):
        loose = reader.read_loose_instructions("main", is_whole=is_whole or bool(name))
    _read_computations(cursor, reader)
    if not reader.computations:
        return Parsed(None, tuple(cursor.findings), cursor.position)

    entry, definitions = reader.entry or reader.computations[-1], tuple(reader.computations)
    module = Module(
        name or entry.name, definitions, entry.name, attributes, frames, (), cursor.document
    )
    if not reader.entry and entry is not loose and (name or len(definitions) > 1):
        if name and _lost_its_entry(module):
            message = "the module ends before its ENTRY: the text seems to be cut short"
            cursor.report("syntax.cut-short", message, cursor.position - 1)
        else:
            message = f"no computation is marked ENTRY, so the last one, {entry.name}, is the entry"
            cursor.report("syntax.no-entry", message, cursor.position - 1, severity="warning")
    found = [*cursor.findings, *islice(_undefined_callees(module, reader.calls), MAX_FINDINGS)]
    findings = tuple(sorted(found, key=lambda finding: finding.line or 0))
    module = replace(module, findings=findings) if findings else module
    return Parsed(module, findings, cursor.position, cursor.saw_broken_value)


def _read_tables(cursor: Cursor) -> FrameTables | None:
    _skip_output_in_tables(cursor)
    if not cursor.peek(_TABLES[0]):
        return None
    tables = []
    for name, keyword in zip(TABLE_NAMES, _TABLES, strict=True):
        cursor.require(keyword, f"the table {name}")
        rows = []
        _skip_output_in_tables(cursor)
        while cursor.take(_ROW_ID):
            row = read_value(cursor, f"a row of {name}")
            rows.append(on_one_line(row, in_strings=True) if "\n" in row else row)
            _skip_output_in_tables(cursor)
        tables.append(tuple(rows))
    return FrameTables(*tables)


def _skip_output_in_tables(cursor: Cursor) -> None:
    if other := cursor.take(_OUTPUT_IN_TABLES):
        message = "skipped text that is not HLO"
        cursor.report("syntax.other-output", message, other.start(), severity="warning")


def _read_computations(cursor: Cursor, reader: ComputationReader) -> None:
    while True:
        reader.read_by_fast_path()
        start = cursor.next_position()
        if cursor.peek(_COMPUTATION):
            reader.read_computation(start)
        elif start == cursor.end or not _skip_other_text(cursor, start, bool(reader.entry)):
            return


def _skip_other_text(cursor: Cursor, start: int, is_over: bool) -> bool:
    """Text after the entry is the rest of the log. Returns whether a computation follows."""
    is_instruction, is_ellipsis = cursor.peek(_INSTRUCTION), cursor.peek(_ELLIPSIS)
    if is_over or not _skip_to_computation(cursor):
        if is_instruction:
            message = "this instruction is outside every computation, and was left out"
            cursor.report("syntax.stray", message, start, severity="warning")
        return False
    if is_ellipsis:
        cursor.report("syntax.left-out", "lines are left out here", start)
    elif _ANY_INSTRUCTION.search(cursor.text, max(0, start - 1), cursor.position):
        cursor.report("syntax.computation", "expected the start of a computation", start)
    else:
        cursor.report("syntax.other-output", "skipped text that is not HLO", start, None, "warning")
    return True


def _skip_to_computation(cursor: Cursor) -> bool:
    match = COMPUTATION_LINE.search(cursor.text, cursor.position, cursor.end)
    if match:
        cursor.position = match.start()
    return bool(match)


def _undefined_callees(module: Module, calls: list[str]) -> Iterator[Finding]:
    """`calls` has the text of the attributes of every instruction that may name a computation."""
    known = {computation.name for computation in module.definitions}
    # Splitting the attributes of every instruction would double the time of a load.
    if known.issuperset(_CALLEE.findall(",".join(calls))):
        return
    for owner, caller in module.walk():
        if caller.opcode in CALLERS:
            for name in dict.fromkeys(name for _, name in caller.calls if name not in known):
                message = f"{caller.name} calls {name}, which is not defined in the module"
                yield module.finding(owner, caller, "structure.callee", message)


def is_numbered(name: str) -> bool:
    """Whether a name ends in an id, as those that XLA makes up do: `add.12`."""
    return bool(_NUMBERED.search(name))


def entry_layout_mismatches(module: Module) -> Iterator[tuple[str, Shape, Shape]]:
    """Where `entry_computation_layout` and the entry disagree.

    Gives "takes" or "returns", the shape in the header, and the entry's own.
    """
    entry, layout = module.entry, module.attributes.get("entry_computation_layout", "")
    parameters, _, result = layout.removeprefix("{").partition("->")
    actual = TupleShape(tuple(parameter.shape for parameter in entry.parameters)), entry.root.shape
    for what, text, shape in zip(("takes", "returns"), (parameters, result), actual, strict=True):
        if (declared := shape_at(text)) and not compatible(declared, shape):
            yield what, declared, shape


def _lost_its_entry(module: Module) -> bool:
    """Whether a module with no ENTRY was cut short.

    People leave the word out, and XLA's printer never does.
    """
    if module.attributes.get("entry_computation_layout", "").partition("->")[2]:
        return any(entry_layout_mismatches(module))
    # Before XLA printed that layout, it numbered the module and named the entry after it.
    last = module.entry_name
    if module.name == last:
        return False
    if is_numbered(module.name):
        return is_numbered(last) or "is_scheduled" in module.attributes
    # What the last computation does not reach was called by one that is gone.
    return is_numbered(last) and len(module.callers) + 1 < len(module.definitions)
