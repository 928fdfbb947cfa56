"""The report of a diff: its lines, its blocks and its rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from itertools import islice, takewhile
from typing import TYPE_CHECKING

from hlo_lab.analysis.matching.edits import Edit
from hlo_lab.ir.frames import Source
from hlo_lab.ir.module import Instruction
from hlo_lab.ir.wording import count, file_and_line, shorten
from hlo_lab.report.blocks import Block, Code, Data, Heading, Notes, View
from hlo_lab.report.html import render
from hlo_lab.syntax.printer import to_text
from hlo_lab.viewer.blocks import GraphView

if TYPE_CHECKING:
    from markupsafe import Markup

    from hlo_lab.tools.diff.result import Aligned, Diff, Line
    from hlo_lab.viewer.explorer.session import Session

COLUMNS = (
    *("change", "computation", "instruction", "old_name", "opcode"),
    *("part", "old", "new", "detail", "source"),
)
_MOST_LINES, _MOST_LINES_ON_A_PAGE = 60, 2_000
_WIDTH, _VALUE_WIDTH, _CONTEXT = 200, 70, 15


@dataclass(frozen=True)
class ColouredLines(View):
    """The first `most` lines of a diff, each in the colour of its kind of change."""

    diff: Diff
    most: int | None

    def html(self) -> Markup:
        return render("tools/diff/lines.html", lines=lines(self.diff, self.most))


def blocks(diff: Diff, most: int | None = _MOST_LINES) -> Iterator[Block]:
    """The verdict, the lines, the notes and the graph. The text form has `most` lines."""
    yield Data(lambda: _fields(diff))
    yield Heading(f"{diff.name}: {verdict(diff)}")
    yield Code("\n".join(lines(diff, most)), only="text")
    yield ColouredLines(diff, _MOST_LINES_ON_A_PAGE)
    yield Notes(diff.notes, key="notes")
    if not diff.equal:
        yield graph(diff)


def graph(diff: Diff, most_nodes: int = GraphView.most_nodes) -> GraphView:
    """The graph of the second module, with what was removed beside it."""

    def session() -> Session:
        from hlo_lab.tools.diff.picture import DiffSession

        return DiffSession(diff)

    return GraphView(session, "Graph of the differences", most_nodes)


def _fields(diff: Diff) -> dict[str, object]:
    fields = {key: getattr(diff, key) for key in ("equal", "added", "removed", "changed")}
    return fields | {"differences": [dict(zip(COLUMNS, row, strict=True)) for row in rows(diff)]}


def tally(added: int, removed: int, changed: int) -> str:
    """Counts the changes, as in "2 added, 1 changed"."""
    numbers = {"added": added, "removed": removed, "changed": changed}
    return ", ".join(f"{n:,} {word}" for word, n in numbers.items() if n) or "only the header"


def verdict(diff: Diff) -> str:
    """Says in a few words how much differs."""
    if diff.equal:
        return f"no change in {count(len(diff.ir_after.instructions), 'instruction')}"
    return tally(len(diff.added), len(diff.removed), len(diff.edits))


def lines(diff: Diff, most: int | None) -> Iterator[str]:
    """The first `most` lines of a diff.

    Each starts with `+`, `-`, `~`, a space under a `~`, or `@` for a computation.
    """
    every = _every_line(diff)
    yield from islice(every, most)
    if next(every, None):
        yield "… and more; .to_frame() has all."


def rows(diff: Diff) -> Iterator[tuple[str | None, ...]]:
    """The values of `COLUMNS` for each added or removed instruction, and for each edit."""
    for edit in diff.header:
        yield "header", None, None, None, None, *astuple(edit), None
    for pair, changed in _changed_lines(diff):
        for line in changed:
            old_name = None
            if pair.old and line.old:
                old_name = diff.ir_before.label(pair.old, line.old.name)
            start = line.change, pair.computation.name, line.label, old_name
            edits = diff.edits[line.label] if line.change == "changed" else [_whole(line)]
            source = (found := _source(diff, pair, line)) and str(found)
            yield from ((*start, line.instruction.opcode, *astuple(x), source) for x in edits)


def _source(diff: Diff, pair: Aligned, line: Line) -> Source | None:
    """The user's line of an instruction: in the second module, unless it was removed."""
    module, owner = (diff.ir_after, pair.new) if line.new else (diff.ir_before, pair.old)
    return module.source_of(owner, line.instruction) if owner else None


def _changed_lines(diff: Diff) -> Iterator[tuple[Aligned, list[Line]]]:
    if diff.added or diff.removed or diff.edits:
        for pair in diff._align():
            if changed := [line for line in pair.lines if line.change]:
                yield pair, changed


def _every_line(diff: Diff) -> Iterator[str]:
    if diff.header:
        yield "@ header"
        yield from (f"~ {_edit(edit)}" for edit in diff.header)
    for pair, changed in _changed_lines(diff):
        yield f"@ {_heading(pair)}"
        for line in changed:
            sign = {"added": "+", "removed": "-"}.get(line.change, "~")
            source = file_and_line(_source(diff, pair, line))
            comment = f"  // {source}" if source else ""
            yield f"{sign} {shorten(_written(line.instruction), _WIDTH)}{comment}"
            if line.old and line.new:
                if line.old.name != line.new.name:
                    yield f"      was named {line.old.name}"
                yield from (f"      {_edit(edit)}" for edit in diff.edits[line.label])


def _heading(pair: Aligned) -> str:
    name = pair.computation.name
    if pair.old and pair.new:
        return name if pair.old.name == name else f"{name} (was {pair.old.name})"
    return f"{name} ({'added' if pair.new else 'removed'})"


def _written(instruction: Instruction) -> str:
    attributes = instruction.attributes.without("metadata")
    return to_text(replace(instruction, attributes=attributes)).replace("\n", " ")


def _whole(line: Line) -> Edit:
    return Edit("", *(_written(side) if side else "" for side in (line.old, line.new)))


def _edit(edit: Edit) -> str:
    """Long values are cut to where they start to differ."""
    same = sum(takewhile(bool, map(str.__eq__, edit.old, edit.new)))
    start = same - _CONTEXT if same > _VALUE_WIDTH - _CONTEXT else 0
    cut = "…" if start else ""
    old, new = (
        cut + shorten(value[start:], _VALUE_WIDTH).replace("\n", " ") or "none"
        for value in (edit.old, edit.new)
    )
    detail = f" ({shorten(edit.detail, _WIDTH)})" if edit.detail else ""
    return f"{edit.part}: {old} → {new}{detail}"
