"""The report of a comparison: its blocks and its table."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.shapes import ELEMENT_TYPES
from hlo_lab.ir.wording import listing, shorten
from hlo_lab.report.arrays import MOST_OUTPUTS, real_shape
from hlo_lab.report.blocks import Block, Code, Data, Heading, Notes, Section, Text, and_more
from hlo_lab.report.charts.figures import Chart
from hlo_lab.tools.run.values import strict
from hlo_lab.values.dtypes import element_type_of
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
    *("worst_position", "worst_expected", "worst_actual", "rtol", "atol", "reason"),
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
    yield Notes(_notes(comparison), prefix="  note: ", key="notes")
    yield Chart(lambda: _figures(comparison, _MOST_MAPS_ON_A_PAGE), lambda: _figures(comparison, 1))


def _output_blocks(comparison: Comparison) -> Iterator[Block]:
    cells = ranked(comparison)
    listed = min(MOST_OUTPUTS, sum(not cell.error.equal for cell in cells) + _MOST_AGREEING)
    for number, cell in enumerate(cells[:listed]):
        where = place(comparison, cell.device, cell.output)
        outcome = "; ".join(filter(None, [verdict(cell.error), measures(cell.error)]))
        yield Text(f"{cell.side.name}, {where}: {outcome}", indent=2, only="plain")
        if number < _MOST_DETAILED and (lines := _worst(comparison, cell)):
            summary = f"Worst on {cell.side.name}, in {where}"
            yield Section([Code("\n".join(lines), indent=4)], summary, is_open=number == 0)
    yield Text(and_more(len(cells), listed, ".to_frame()"), indent=2, only="plain")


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
    failed = [side.name for side in comparison.sides if side.failure]
    ran = [side for side in comparison.sides if side.run and side is not baseline]
    same, other = ([x.name for x in ran if comparison.agrees(x) is yes] for yes in (True, False))
    parts = [
        f"{listing(other)} differ{'s' if len(other) == 1 else ''} from {baseline.name}"
        if other
        else "",
        f"{listing(same)} agree{'s' if len(same) == 1 else ''} with {baseline.name}"
        if same
        else "",
        f"{listing(failed)} failed" if failed else "",
    ]
    return f"{comparison.name}: {'; '.join(filter(None, parts))}"


def ranked(comparison: Comparison) -> list[Cell]:
    """The cells, with the worst first."""

    def badness(cell: Cell) -> tuple[bool, float]:
        error = cell.error
        return not error.equal, error.worst[0].absolute if error.worst else 0.0

    return sorted(comparison.cells, key=badness, reverse=True)


def place(comparison: Comparison, device: int, output: int) -> str:
    """Names an output, as in `device 1, output 0 f32[2]`."""
    run = comparison.baseline.run
    assert run
    where = f"device {device}, " if len(run.per_device) > 1 else ""
    return f"{where}output {output} {_shape(comparison, device, output)}".rstrip()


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


def _notes(comparison: Comparison) -> list[str]:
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


def _rows(comparison: Comparison) -> Iterator[dict[str, Any]]:
    empty = dict.fromkeys(_COLUMNS) | {"baseline": comparison.baseline.name}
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
            **({} if error.incomparable else {key: getattr(error, key) for key in _MEASURES}),
            **dict(zip(("worst_position", "worst_expected", "worst_actual"), worst, strict=False)),
            **dict(
                zip(("rtol", "atol"), comparison.tolerance.of(_type(comparison, cell)), strict=True)
            ),
            "reason": error.incomparable,
        }


def frame(comparison: Comparison) -> pd.DataFrame:
    """A row for each backend that failed, and for each output of each device of the rest."""
    import pandas as pd

    counts = ("device", "output", "elements", "mismatches", "nan_mismatches", "inf_mismatches")
    kinds = dict.fromkeys(counts, "Int64") | {"ulps": "UInt64", "equal": "bool"}
    kinds |= dict.fromkeys(("absolute", "relative", "rtol", "atol"), "float64")
    return pd.DataFrame(list(_rows(comparison)), columns=_COLUMNS, dtype=object).astype(kinds)


def _shape(comparison: Comparison, device: int, output: int) -> str:
    run = comparison.baseline.run
    return (
        real_shape(run.shapes[output], run.per_device[device][output]) if run and run.shapes else ""
    )


def _type(comparison: Comparison, cell: Cell) -> str:
    run = comparison.baseline.run
    value = run.per_device[cell.device][cell.output] if run and run.shapes else None
    return "token" if value is None else element_type_of(value.dtype)


def _worst(comparison: Comparison, cell: Cell) -> list[str]:
    def number(value: complex) -> str:
        if not isinstance(value, float | complex):
            return str(value)
        return f"{value}" if _type(comparison, cell) in ("f64", "c128") else f"{value:.9g}"

    def line(element: Element) -> str:
        by = f", apart by {element.absolute:.3g}" if math.isfinite(element.absolute) else ""
        return (
            f"at {list(element.position)}: {number(element.actual)} on {cell.side.name}, "
            f"{number(element.expected)} on {comparison.baseline.name}{by}"
        )

    return [line(element) for element in cell.error.worst if not element.agrees]


def _is_random(instruction: Instruction) -> bool:
    """Whether backends may draw other numbers. The other algorithms are defined to the bit."""
    return instruction.opcode == "rng" or instruction.attributes.get("algorithm") == "rng_default"


def _on_tolerance(comparison: Comparison) -> Iterator[str]:
    inexact = [cell for cell in comparison.cells if cell.error.worst]
    if inexact and (drawn := [x.name for x in comparison.ir_module.instructions if _is_random(x)]):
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
