"""The report of a comparison: its blocks and its table."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from hlo_lab.ir.module import Instruction
from hlo_lab.ir.shapes import ELEMENT_TYPES
from hlo_lab.ir.wording import listing, shorten
from hlo_lab.report.arrays import MOST_OUTPUTS
from hlo_lab.report.blocks import Block, Code, Data, Heading, Notes, Section, Table, Text, and_more
from hlo_lab.report.charts.figures import Chart
from hlo_lab.tools.run.values import strict
from hlo_lab.values.tolerance import Element, Error

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure

    from hlo_lab.tools.compare.result import Cell, Comparison

_MEASURES = (
    *("elements", "mismatches", "absolute", "relative", "ulps"),
    *("nan_mismatches", "inf_mismatches"),
)
_COLUMNS = (
    *("backend", "baseline", "device", "output", "shape", "status", "equal", *_MEASURES),
    *("worst_position", "worst_expected", "worst_actual", "rtol", "atol", "reason", "path"),
)
_MOST_DETAILED = 5
_MOST_AGREEING = 6
_MOST_MAPS_ON_A_PAGE = 4
_ASK_FOR_ROUNDING = (
    "Whether rounding explains it takes longer to find: ask for .rounding, or --rounding."
)


def blocks(comparison: Comparison) -> Iterator[Block]:
    """The verdict, the failures, the outputs with the worst first, the rounding and the figures."""
    yield Data(lambda: _fields(comparison))
    yield Heading(heading(comparison))
    for side in comparison.sides:
        if side.failure:
            yield Code(f"{side.name} failed: {shorten(str(side.failure), 1500)}", indent=2)
    yield from _output_blocks(comparison)
    if not all(cell.error.equal for cell in comparison.cells):
        rounding = comparison._known_rounding()
        yield from rounding._blocks_under("  ") if rounding else [Text(_ASK_FOR_ROUNDING, indent=2)]
    notes = [*_notes_on_tolerance(comparison), *_notes_of_runs(comparison)]
    yield Notes(notes, prefix="  note: ", key="notes")
    yield Chart(lambda: _figures(comparison, _MOST_MAPS_ON_A_PAGE), lambda: _figures(comparison, 1))


def _output_blocks(comparison: Comparison) -> Iterator[Block]:
    """The text lists the first outputs. A page has them all, in a figure or else in a table."""
    cells = ranked(comparison)
    rows = [(x.side.name, x.place, verdict(x.error), measures(x.error)) for x in cells]
    table = Table(("backend", "output", "result", "largest errors"), rows, only="html")
    yield Section([table], only="plain")
    listed = min(MOST_OUTPUTS, sum(not cell.error.equal for cell in cells) + _MOST_AGREEING)
    for number, (name, place, *outcome) in enumerate(rows[:listed]):
        yield Text(f"{name}, {place}: {'; '.join(filter(None, outcome))}", indent=2, only="text")
        if number < _MOST_DETAILED and (lines := _worst(cells[number], comparison.baseline.name)):
            summary = f"Worst on {name}, in {place}"
            yield Section([Code("\n".join(lines), indent=4)], summary, is_open=number == 0)
    yield Text(and_more(len(cells), listed, ".to_frame()"), indent=2, only="text")


def _figures(comparison: Comparison, most_maps: int) -> Iterator[Figure]:
    from hlo_lab.tools.compare.charts import overview

    return overview(comparison, most_maps)


def _fields(comparison: Comparison) -> dict[str, object]:
    rounding = comparison._known_rounding()
    return {
        "module": comparison.name,
        "equal": comparison.equal,
        "backends": [side.name for side in comparison.sides],
        "rows": strict(list(_rows(comparison))),
        "rounding": rounding and rounding._fields(),
    }


def heading(comparison: Comparison) -> str:
    """Says which backends differ from the baseline, which agree with it and which failed."""
    baseline = comparison.baseline
    ran = [side for side in comparison.sides if side.run and side is not baseline]
    parts = []
    for agrees, verb, preposition in ((False, "differ", "from"), (True, "agree", "with")):
        if names := [side.name for side in ran if comparison.agrees(side) is agrees]:
            ending = "s" if len(names) == 1 else ""
            parts.append(f"{listing(names)} {verb}{ending} {preposition} {baseline.name}")
    if failed := [side.name for side in comparison.sides if side.failure]:
        parts.append(f"{listing(failed)} failed")
    return f"{comparison.name}: {'; '.join(parts)}"


def ranked(comparison: Comparison) -> list[Cell]:
    """The cells, with the worst first."""

    def badness(cell: Cell) -> tuple[bool, float]:
        error = cell.error
        return not error.equal, error.worst[0].absolute if error.worst else 0.0

    return sorted(comparison.cells, key=badness, reverse=True)


def verdict(error: Error) -> str:
    """Says how an output compares, as in "3 of 8 differ"."""
    if error.incomparable:
        return f"differs: {error.incomparable}"
    if error.mismatches:
        special = [f"{error.nan_mismatches:,} NaN"] if error.nan_mismatches else []
        special += [f"{error.inf_mismatches:,} infinite"] if error.inf_mismatches else []
        kinds = f" ({', '.join(special)})" if special else ""
        return f"{error.mismatches:,} of {error.elements:,} differ{kinds}"
    return "within tolerance" if error.worst else "identical"


def measures(error: Error) -> str:
    """The largest absolute, relative and ULP errors, in words. Empty if there is none."""
    if not error.absolute:
        return ""
    steps = f"{error.ulps:,}" if error.ulps < 10**4 else f"{error.ulps:.2g}"
    return f"abs {error.absolute:.3g}, rel {error.relative:.3g}, {steps} ULP"


def _notes_of_runs(comparison: Comparison) -> Iterator[str]:
    """Each note once, with the names of its backends unless all of them gave it."""
    runs = {side.name: side.run for side in comparison.sides if side.run}
    for note in dict.fromkeys(note for run in runs.values() for note in run.notes):
        names = [name for name, run in runs.items() if note in run.notes]
        is_common = len(names) == len(runs) or note.startswith("No inputs")
        yield note if is_common else f"{listing(names)}: {note}"


def _rows(comparison: Comparison) -> Iterator[dict[str, Any]]:
    empty: dict[str, Any] = dict.fromkeys(_COLUMNS) | {"baseline": comparison.baseline.name}
    for side in comparison.sides:
        if side.failure:
            found = {"status": "failed", "equal": False, "reason": str(side.failure)}
            yield empty | {"backend": side.name} | found
    for cell in comparison.cells:
        error = cell.error
        row = empty | {"backend": cell.side.name, "device": cell.device, "output": cell.output}
        row |= {"shape": cell.shape, "equal": error.equal, "reason": error.incomparable}
        row["path"] = cell.path
        row["status"] = "equal" if error.equal else "different"
        row["rtol"], row["atol"] = comparison.tolerance.of(cell.element_type)
        if not error.incomparable:
            row |= {key: getattr(error, key) for key in _MEASURES}
        if error.worst:
            row["worst_position"], row["worst_expected"], row["worst_actual"], *_ = error.worst[0]
        yield row


def frame(comparison: Comparison) -> pd.DataFrame:
    """A row for each backend that failed, and for each output of each device of the rest."""
    import pandas as pd

    counts = ("device", "output", "elements", "mismatches", "nan_mismatches", "inf_mismatches")
    kinds = dict.fromkeys(counts, "Int64") | {"ulps": "UInt64", "equal": "bool"}
    kinds |= dict.fromkeys(("absolute", "relative", "rtol", "atol"), "float64")
    return pd.DataFrame(list(_rows(comparison)), columns=_COLUMNS, dtype=object).astype(kinds)


def _worst(cell: Cell, baseline: str) -> list[str]:
    def number(value: complex) -> str:
        if not isinstance(value, float | complex):
            return str(value)
        return f"{value}" if cell.element_type in ("f64", "c128") else f"{value:.9g}"

    def line(element: Element) -> str:
        by = f", apart by {element.absolute:.3g}" if math.isfinite(element.absolute) else ""
        return (
            f"at {list(element.position)}: {number(element.actual)} on {cell.side.name}, "
            f"{number(element.expected)} on {baseline}{by}"
        )

    return [line(element) for element in cell.error.worst if not element.agrees]


def _is_random(instruction: Instruction) -> bool:
    """Whether backends may draw other numbers. The other algorithms are defined to the bit."""
    return instruction.opcode == "rng" or instruction.attributes.get("algorithm") == "rng_default"


def _notes_on_tolerance(comparison: Comparison) -> Iterator[str]:
    inexact = [cell for cell in comparison.cells if cell.error.worst]
    if inexact and (drawn := [x.name for x in comparison.ir_module.instructions if _is_random(x)]):
        yield f"Backends need not agree on random numbers, which {listing(drawn, 3)} makes."
    for kind in dict.fromkeys(cell.element_type for cell in inexact):
        rtol, atol = comparison.tolerance.of(kind)
        if kind in ELEMENT_TYPES and (rtol or atol):
            yield f"The tolerance for {kind} is rtol={rtol:g}, atol={atol:g}."
    agreeing = (cell for cell in inexact if cell.error.equal)
    hidden = [cell.name for cell in agreeing if cell.error.absolute > cell.error.largest / 10]
    if hidden and comparison.tolerance.atol is None:
        outputs = listing(list(dict.fromkeys(hidden)))
        yield (
            f"The values of {outputs} are so small that atol passes errors of their own "
            "size. Set atol=0 to judge them by rtol alone."
        )
