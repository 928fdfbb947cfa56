"""A comparison in words and in rows."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.shapes import ELEMENT_TYPES
from hlo_lab.ir.wording import listing, shorten
from hlo_lab.legacy.markup import code, escape, folded, table, title
from hlo_lab.report.arrays import MOST_OUTPUTS, real_shape
from hlo_lab.tools.compare import rounding_report
from hlo_lab.tools.compare.result import Cell, Comparison
from hlo_lab.tools.compare.rounding import Rounding
from hlo_lab.values.dtypes import element_type_of
from hlo_lab.values.tolerance import Element, Error

if TYPE_CHECKING:
    import pandas as pd

_MEASURES = ("elements", "mismatches", "absolute", "relative", "ulps")
_MEASURES_OF_ALL = (*_MEASURES, "nan_mismatches", "inf_mismatches")
COLUMNS = (
    *("backend", "baseline", "device", "output", "shape", "status", "equal", *_MEASURES_OF_ALL),
    *("worst_position", "worst_expected", "worst_actual", "rtol", "atol", "reason"),
)
_MOST_DETAILED = 5
_MOST_AGREEING = 6


def heading(comparison: Comparison) -> str:
    baseline = comparison.baseline
    failed = [side.name for side in comparison.sides if side.failure]
    ran = [side for side in comparison.sides if side.run and side is not baseline]
    same, other = ([x.name for x in ran if comparison.agrees(x) is yes] for yes in (True, False))
    parts = [
        f"{listing(other)} differ{'' if other[1:] else 's'} from {baseline.name}" if other else "",
        f"{listing(same)} agree{'' if same[1:] else 's'} with {baseline.name}" if same else "",
        f"{listing(failed)} failed" if failed else "",
    ]
    return f"{comparison.name}: {'; '.join(filter(None, parts))}"


def ranked(comparison: Comparison) -> list[Cell]:
    """The worst first."""

    def badness(cell: Cell) -> tuple[bool, float]:
        error = cell.error
        return not error.equal, error.worst[0].absolute if error.worst else 0.0

    return sorted(comparison.cells, key=badness, reverse=True)


def place(comparison: Comparison, device: int, output: int) -> str:
    run = comparison.baseline.run
    assert run
    where = f"device {device}, " if run.per_device[1:] else ""
    return f"{where}output {output} {_shape(comparison, device, output)}".rstrip()


def verdict(error: Error) -> str:
    if error.incomparable:
        return f"differs: {error.incomparable}"
    if error.mismatches:
        special = [f"{error.nan_mismatches:,} NaN"] if error.nan_mismatches else []
        special += [f"{error.inf_mismatches:,} infinite"] if error.inf_mismatches else []
        kinds = f" ({', '.join(special)})" if special else ""
        return f"{error.mismatches:,} of {error.elements:,} differ{kinds}"
    return "within tolerance" if error.worst else "identical"


def measures(error: Error) -> str:
    if not error.absolute:
        return ""
    steps = f"{error.ulps:,}" if error.ulps < 10**4 else f"{error.ulps:.2g}"
    return f"abs {error.absolute:.3g}, rel {error.relative:.3g}, {steps} ULP"


def text(comparison: Comparison) -> str:
    lines = [heading(comparison)]
    lines += (textwrap.indent(failure, "  ") for failure in _failures(comparison))
    cells = ranked(comparison)
    listed = min(MOST_OUTPUTS, sum(not cell.error.equal for cell in cells) + _MOST_AGREEING)
    for number, cell in enumerate(cells[:listed]):
        found = "; ".join(filter(None, [verdict(cell.error), measures(cell.error)]))
        lines.append(f"  {cell.side.name}, {place(comparison, cell.device, cell.output)}: {found}")
        if number < _MOST_DETAILED:
            lines += (f"    {line}" for line in _worst(comparison, cell))
    if cells[listed:]:
        lines.append(f"  … and {len(cells) - listed:,} more in .to_frame()")
    lines += (f"  {line}" for line in _rounding(comparison))
    return "\n".join([*lines, *(f"  note: {note}" for note in notes(comparison))])


def summary(comparison: Comparison, *, with_table: bool) -> str:
    """HTML for all that the figures do not show."""
    parts = [title(heading(comparison)), *map(code, _failures(comparison))]
    cells = ranked(comparison)
    if with_table and cells:
        listed = (
            [
                x.side.name,
                place(comparison, x.device, x.output),
                verdict(x.error),
                measures(x.error),
            ]
            for x in cells
        )
        parts.append(
            table(
                ["backend", "output", "result", "largest errors"],
                (list(map(escape, row)) for row in listed),
            )
        )
    for cell in cells[:_MOST_DETAILED]:
        if lines := _worst(comparison, cell):
            words = f"Worst on {cell.side.name}, in {place(comparison, cell.device, cell.output)}"
            parts.append(folded(escape(words), code("\n".join(lines)), is_open=cell is cells[0]))
    if found := known_rounding(comparison):
        parts.append(rounding_report.html(found))
    else:
        parts += (f"<div>{escape(line)}</div>" for line in _rounding(comparison))
    items = "".join(f"<li>{escape(note)}</li>" for note in notes(comparison))
    return "".join(parts) + f'<ul style="opacity:.8;font-size:90%;margin:4px 0">{items}</ul>'


def known_rounding(comparison: Comparison) -> Rounding | None:
    """For values that differ: what was asked for, or else what can be had quickly."""
    if all(cell.error.equal for cell in comparison.cells):
        return None
    return vars(comparison).get("rounding") or comparison._quick_rounding


def notes(comparison: Comparison) -> list[str]:
    found: dict[str, list[str]] = {}
    ran = [side for side in comparison.sides if side.run]
    for side in ran:
        for note in dict.fromkeys(side.run.notes if side.run else ()):
            found.setdefault(note, []).append(side.name)
    said = [
        note
        if len(names) == len(ran) or note.startswith("No inputs")
        else f"{listing(names)}: {note}"
        for note, names in found.items()
    ]
    return [*_on_tolerance(comparison), *said]


def rows(comparison: Comparison) -> Iterator[dict[str, Any]]:
    empty = dict.fromkeys(COLUMNS) | {"baseline": comparison.baseline.name}
    for side in comparison.sides:
        if side.failure:
            found = {"status": "failed", "equal": False, "reason": str(side.failure)}
            yield empty | {"backend": side.name} | found
    for cell in comparison.cells:
        error, worst = cell.error, cell.error.worst[0] if cell.error.worst else (None,) * 3
        yield empty | {
            "backend": cell.side.name,
            "device": cell.device,
            "output": cell.output,
            "shape": _shape(comparison, cell.device, cell.output),
            "status": "equal" if error.equal else "different",
            "equal": error.equal,
            **(
                {} if error.incomparable else {key: getattr(error, key) for key in _MEASURES_OF_ALL}
            ),
            **dict(zip(("worst_position", "worst_expected", "worst_actual"), worst, strict=False)),
            **dict(
                zip(("rtol", "atol"), comparison.tolerance.of(_type(comparison, cell)), strict=True)
            ),
            "reason": error.incomparable,
        }


def frame(comparison: Comparison) -> pd.DataFrame:
    import pandas as pd

    counts = ("device", "output", "elements", "mismatches", "nan_mismatches", "inf_mismatches")
    kinds = dict.fromkeys(counts, "Int64") | {"ulps": "UInt64", "equal": "bool"}
    kinds |= dict.fromkeys(("absolute", "relative", "rtol", "atol"), "float64")
    return pd.DataFrame(list(rows(comparison)), columns=COLUMNS, dtype=object).astype(kinds)


def _shape(comparison: Comparison, device: int, output: int) -> str:
    run = comparison.baseline.run
    return (
        real_shape(run.shapes[output], run.per_device[device][output]) if run and run.shapes else ""
    )


def _type(comparison: Comparison, cell: Cell) -> str:
    run = comparison.baseline.run
    value = run.per_device[cell.device][cell.output] if run and run.shapes else None
    return "token" if value is None else element_type_of(value.dtype)


def _failures(comparison: Comparison) -> list[str]:
    return [
        f"{x.name} failed: {shorten(str(x.failure), 1500)}" for x in comparison.sides if x.failure
    ]


def _worst(comparison: Comparison, cell: Cell) -> list[str]:
    def number(value: complex) -> str:
        if not isinstance(value, float | complex):
            return str(value)
        return f"{value}" if _type(comparison, cell) in ("f64", "c128") else f"{value:.9g}"

    def line(each: Element) -> str:
        by = f", apart by {each.absolute:.3g}" if math.isfinite(each.absolute) else ""
        return (
            f"at {list(each.position)}: {number(each.actual)} on {cell.side.name}, "
            f"{number(each.expected)} on {comparison.baseline.name}{by}"
        )

    return [line(each) for each in cell.error.worst if not each.agrees]


def _rounding(comparison: Comparison) -> list[str]:
    if found := known_rounding(comparison):
        return rounding_report.lines(found)
    if all(cell.error.equal for cell in comparison.cells):
        return []
    return ["Whether rounding explains it takes longer to find: ask for .rounding, or --rounding."]


def _is_random(each: Instruction) -> bool:
    """The other algorithms are defined to the bit."""
    return each.opcode == "rng" or each.attributes.get("algorithm") == "rng_default"


def _on_tolerance(comparison: Comparison) -> Iterator[str]:
    inexact = [cell for cell in comparison.cells if cell.error.worst]
    if inexact and (drawn := [x.name for x in comparison.module.instructions if _is_random(x)]):
        yield f"Backends need not agree on random numbers, which {listing(drawn, 3)} makes."
    for kind in dict.fromkeys(_type(comparison, cell) for cell in inexact):
        rtol, atol = comparison.tolerance.of(kind)
        if kind in ELEMENT_TYPES and (rtol or atol):
            yield f"The tolerance for {kind} is rtol={rtol:g}, atol={atol:g}."
    hidden = [
        cell
        for cell in inexact
        if cell.error.equal
        and cell.error.absolute > cell.error.largest / 10
        and comparison.tolerance.atol is None
    ]
    if hidden:
        outputs = listing(list(dict.fromkeys(str(cell.output) for cell in hidden)))
        yield (
            f"The values of output {outputs} are so small that atol passes errors of their own "
            "size. Set atol=0 to judge them by rtol alone."
        )
