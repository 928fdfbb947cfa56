"""A diff as lines of text, and as a table."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import astuple, replace
from itertools import islice, takewhile
from typing import TYPE_CHECKING

from hlo_lab.analysis.matching.edits import Edit
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.wording import count, shorten
from hlo_lab.syntax.printer import to_text
from hlo_lab.tools.diff.alignment import Block, Line, blocks
from hlo_lab.tools.diff.result import Diff

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = (
    *("change", "computation", "instruction", "old_name", "opcode"),
    *("part", "old", "new", "detail"),
)
MOST_LINES = 60
_WIDTH, _VALUE_WIDTH, _CONTEXT = 200, 70, 15


def tally(added: int, removed: int, changed: int) -> str:
    numbers = {"added": added, "removed": removed, "changed": changed}
    return ", ".join(f"{n:,} {word}" for word, n in numbers.items() if n) or "only the header"


def verdict(diff: Diff) -> str:
    if diff.equal:
        return f"no change in {count(len(diff.after.instructions), 'instruction')}"
    return tally(len(diff.added), len(diff.removed), len(diff.edits))


def text(diff: Diff, most: int | None = MOST_LINES) -> str:
    return "\n".join([f"{diff.name}: {verdict(diff)}", *lines(diff, most), *diff.notes])


def lines(diff: Diff, most: int | None) -> Iterator[str]:
    """Each starts with `+`, `-`, `~`, a space under a `~`, or `@` for a computation."""
    every = _every_line(diff)
    yield from islice(every, most)
    if next(every, None):
        yield "… and more; .to_frame() has all."


def rows(diff: Diff) -> Iterator[tuple[str | None, ...]]:
    for edit in diff.header:
        yield "header", None, None, None, None, *astuple(edit)
    for block in _blocks(diff):
        for line in (each for each in block.lines if each.change):
            old_name = (
                diff.before.label(block.old, line.old.name) if block.old and line.old else None
            )
            start = line.change, block.computation.name, line.label, old_name
            edits = diff.edits[line.label] if line.change == "changed" else [_whole(line)]
            yield from ((*start, line.instruction.opcode, *astuple(each)) for each in edits)


def frame(diff: Diff) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(list(rows(diff)), columns=list(COLUMNS))


def _blocks(diff: Diff) -> list[Block]:
    return blocks(diff) if diff.added or diff.removed or diff.edits else []


def _every_line(diff: Diff) -> Iterator[str]:
    if diff.header:
        yield "@ header"
        yield from (f"~ {_edit(each)}" for each in diff.header)
    for block in _blocks(diff):
        if shown := [each for each in block.lines if each.change]:
            yield f"@ {_heading(block)}"
        for line in shown:
            sign = {"added": "+", "removed": "-"}.get(line.change, "~")
            yield f"{sign} {shorten(_written(line.instruction), _WIDTH)}"
            if line.old and line.new:
                yield from [f"      was named {line.old.name}"] * (line.old.name != line.new.name)
                yield from (f"      {_edit(each)}" for each in diff.edits[line.label])


def _heading(block: Block) -> str:
    name = block.computation.name
    if block.old and block.new:
        return name if block.old.name == name else f"{name} (was {block.old.name})"
    return f"{name} ({'added' if block.new else 'removed'})"


def _written(each: Instruction) -> str:
    return to_text(replace(each, attributes=each.attributes.without("metadata"))).replace("\n", " ")


def _whole(line: Line) -> Edit:
    return Edit("", *(_written(each) if each else "" for each in (line.old, line.new)))


def _edit(edit: Edit) -> str:
    """Long values are cut to where they start to differ."""
    same = sum(takewhile(bool, map(str.__eq__, edit.old, edit.new)))
    start = same - _CONTEXT if same > _VALUE_WIDTH - _CONTEXT else 0
    old, new = (
        "…" * bool(start) + shorten(each[start:], _VALUE_WIDTH).replace("\n", " ") or "none"
        for each in (edit.old, edit.new)
    )
    detail = f" ({shorten(edit.detail, _WIDTH)})" if edit.detail else ""
    return f"{edit.part}: {old} → {new}{detail}"
