"""The report of a comparison: its blocks and its table."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from hlo_lab.ir.wording import count, listing
from hlo_lab.report.blocks import Block, Code, Data, Heading, Notes, Section, Table, Text, and_more
from hlo_lab.report.charts.figures import Chart
from hlo_lab.tools.compare import summary
from hlo_lab.tools.compare.rounding import analyse_rounding
from hlo_lab.tools.compare.verdict import ALARMS, Cell
from hlo_lab.tools.run.values import strict
from hlo_lab.values.tolerance import Element

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure

    from hlo_lab.tools.compare.result import Comparison

_MEASURES = (
    *("elements", "mismatches", "absolute", "relative", "ulps"),
    *("nan_mismatches", "inf_mismatches"),
)
_COLUMNS = (
    *("backend", "baseline", "device", "output", "shape", "status", "equal", *_MEASURES),
    *("worst_position", "worst_expected", "worst_actual", "rtol", "atol", "reason", "path"),
    *("verdict", "error_over_noise", "nans", "ill_conditioned"),
)
_FEW_OUTPUTS, _MOST_OUTPUTS = 6, 10
_MOST_DETAILED, _FEW_ELEMENTS = 3, 2
_MOST_MAPS_ON_A_PAGE = 4


def blocks(comparison: Comparison) -> Iterator[Block]:
    """The verdict and its causes, the outputs with the worst first, what to do, and the figures."""
    yield Data(lambda: _fields(comparison))
    yield Heading(summary.heading(comparison), key="headline")
    yield from summary.explanation(comparison)
    yield from _output_blocks(comparison)
    if "rounding" in vars(comparison):  # It was asked for, so it costs nothing more.
        yield from comparison.rounding._blocks_under("  ")
    yield summary.next_steps(comparison)
    notes = [*_notes_on_tolerance(comparison), *_notes_of_runs(comparison)]
    yield Notes(notes, prefix="  note: ", key="notes")
    yield Chart(lambda: _figures(comparison, _MOST_MAPS_ON_A_PAGE), lambda: _figures(comparison, 1))


def _output_blocks(comparison: Comparison) -> Iterator[Block]:
    """The text lists the worst outputs. A page has them all, in a figure or else in a table."""
    cells = summary.ranked(comparison.cells)
    differing = [cell for cell in cells if not cell.error.equal]
    listed = _FEW_OUTPUTS
    if len(cells) > _FEW_OUTPUTS:
        yield from _tallies(cells)
        listed = min(len(differing), _MOST_OUTPUTS) or _FEW_OUTPUTS
    rows = [(x.side.name, x.place, summary.outcome(x), summary.measures(x.error)) for x in cells]
    table = Table(("side", "output", "verdict", "largest errors"), rows, only="html")
    yield Section([table], only="plain")
    # Elements are worth their lines where there is something to look into.
    alarms = sum(cell.verdict in ALARMS for cell in differing)
    detailed = min(_MOST_DETAILED, max(1, alarms))
    for number, (name, place, *outcome) in enumerate(rows[:listed]):
        yield Text(f"{name}, {place}: {'; '.join(filter(None, outcome))}", indent=2, only="text")
        if number < detailed and (lines := _worst(cells[number], comparison.baseline.name)):
            title = f"Worst on {name}, in {place}"
            shown = "\n".join(lines[:_FEW_ELEMENTS] if number else lines)
            yield Section([Code(shown, indent=4)], title, is_open=number == 0)
    yield Text(and_more(len(cells), listed, ".to_frame()"), indent=2, only="text")


def _tallies(cells: Sequence[Cell]) -> Iterator[Block]:
    """For each side, how many outputs have each verdict. The cells come with the worst first."""
    for side in dict.fromkeys(cell.side for cell in cells):
        own = [cell for cell in cells if cell.side is side]
        outputs = count(len({cell.output for cell in own}), "output")
        if (devices := len({cell.device for cell in own})) > 1:
            outputs += f" on {devices:,} devices"
        tally = Counter(cell.verdict for cell in own)
        counts = ", ".join(f"{number:,} {verdict}" for verdict, number in tally.items())
        yield Text(f"{side.name}, {outputs}: {counts}", indent=2)


def _figures(comparison: Comparison, most_maps: int) -> Iterator[Figure]:
    from hlo_lab.tools.compare.charts import overview

    return overview(comparison, most_maps)


def _fields(comparison: Comparison) -> dict[str, object]:
    # A verdict that needed the noise has made the runs that `rounding` takes.
    is_measured = any(x.noise is not None and not x.error.equal for x in comparison.cells)
    rounding = vars(comparison).get("rounding")
    if rounding is None and is_measured:
        rounding = analyse_rounding(comparison)
    return {
        "module": comparison.name,
        "verdict": comparison.verdict,
        "equal": comparison.equal,
        "backends": [side.name for side in comparison.sides],
        "amplifier": comparison.amplifier,
        "unspecified": comparison.unspecified,
        "rows": strict(list(_rows(comparison))),
        "rounding": rounding and rounding._fields(),
    }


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
            found = {"status": "failed", "verdict": "failed", "equal": False}
            yield empty | {"backend": side.name, "reason": str(side.failure)} | found
    for cell in comparison.cells:
        error = cell.error
        row = empty | {"backend": cell.side.name, "device": cell.device, "output": cell.output}
        row |= {"shape": cell.shape, "equal": error.equal, "reason": error.incomparable}
        row["path"] = cell.path
        row["status"] = "equal" if error.equal else "different"
        row["rtol"], row["atol"] = cell.tolerance.of(cell.element_type)
        row |= {"verdict": cell.verdict, "error_over_noise": cell.ratio, "nans": cell.nans}
        row["ill_conditioned"] = cell.is_ill_conditioned
        if cell.verdict == "unknown":
            row["reason"] = comparison.unmeasured
        if not error.incomparable:
            row |= {key: getattr(error, key) for key in _MEASURES}
        if error.worst:
            row["worst_position"], row["worst_expected"], row["worst_actual"], *_ = error.worst[0]
        yield row


def frame(comparison: Comparison) -> pd.DataFrame:
    """A row for each backend that failed, and for each output of each device of the rest."""
    import pandas as pd

    counts = ("device", "output", "elements", "mismatches", "nan_mismatches", "inf_mismatches")
    kinds = dict.fromkeys((*counts, "nans"), "Int64")
    kinds |= {"ulps": "UInt64", "equal": "bool", "ill_conditioned": "boolean"}
    kinds |= dict.fromkeys(("absolute", "relative", "rtol", "atol", "error_over_noise"), "float64")
    return pd.DataFrame(list(_rows(comparison)), columns=_COLUMNS, dtype=object).astype(kinds)


def _worst(cell: Cell, baseline: str) -> list[str]:
    def number(value: complex) -> str:
        if not isinstance(value, float | complex):
            return str(value)
        return f"{value}" if cell.element_type in ("f64", "c128") else f"{value:.9g}"

    def line(element: Element) -> str:
        by = f", apart by {element.absolute:.3g}" if math.isfinite(element.absolute) else ""
        if by and cell.noise is not None and math.isfinite(noise := cell.noise[element.position]):
            by += f", where the noise is {noise:.2g}"
        return (
            f"at {list(element.position)}: {number(element.actual)} on {cell.side.name}, "
            f"{number(element.expected)} on {baseline}{by}"
        )

    return [line(element) for element in cell.error.worst if not element.agrees]


def _notes_on_tolerance(comparison: Comparison) -> Iterator[str]:
    """Says what decided in place of the noise."""
    inexact = [cell for cell in comparison.cells if cell.error.worst]
    if comparison.tolerance.is_given:
        for kind in dict.fromkeys(cell.element_type for cell in inexact):
            rtol, atol = comparison.tolerance.of(kind)
            yield f"The tolerance for {kind} is rtol={rtol:g}, atol={atol:g}."
        if not all(cell.error.equal for cell in inexact) and "rounding" not in vars(comparison):
            yield "Whether rounding explains it was not measured: ask for .rounding, or --rounding."
    elif inexact and comparison.unmeasured:
        yield "In place of the noise, each output was held to a tolerance that scales with it."
        if comparison.verdict != "unknown":
            yield f"The reference could not measure the noise: {comparison.unmeasured}"
