"""A comparison's verdict in words: the headline, its causes, what limits it, and what to do."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, get_args

from hlo_lab.backends.protocol import XlaBackend
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.shapes import kind_of
from hlo_lab.ir.wording import file_and_line, listing, shorten
from hlo_lab.report.blocks import Block, Code, Section, Text, and_more
from hlo_lab.tools.compare.verdict import ALARMS, Cell, Side, Verdict
from hlo_lab.values.tolerance import Error

if TYPE_CHECKING:
    from hlo_lab.tools.compare.result import Comparison

WORST_FIRST: tuple[Verdict, ...] = get_args(Verdict)[::-1]
_HOW_IT_DIFFERS = {
    "rounding": " only by rounding",
    "unspecified": " only where XLA promises no single answer",
    "unknown": ", and the rounding noise could not be measured",
}
_MOST_CAUSES = 3


def ranked(cells: Iterable[Cell]) -> list[Cell]:
    """The cells with the worst first: by verdict, then by error over noise, then by error."""

    def badness(cell: Cell) -> tuple[int, float, float]:
        error = cell.error
        ratio = math.inf if error.incomparable else cell.ratio or 0.0
        absolute = error.worst[0].absolute if error.worst else 0.0
        return -WORST_FIRST.index(cell.verdict), ratio, absolute

    return sorted(cells, key=badness, reverse=True)


def heading(comparison: Comparison) -> str:
    """The verdict, and how each side stands to the baseline."""
    verdict, baseline = comparison.verdict, comparison.baseline
    names: dict[Verdict, list[Side]] = {}
    for side in comparison.sides:
        if side.failure or side is not baseline:
            names.setdefault(comparison.verdict_of(side), []).append(side)
    clauses = [_clause(comparison, names[kind], kind) for kind in WORST_FIRST if kind in names]
    if verdict not in ALARMS and (why := doubt(comparison.cells)):
        clauses[-1] += f", but {why}"
    said = verdict if verdict in ALARMS else f"{verdict}, no alarm"
    lead = "" if verdict == "failed" else f"{said}: "
    return f"{comparison.name}: {lead}{'; '.join(clauses)}"


def _clause(comparison: Comparison, sides: Sequence[Side], verdict: Verdict) -> str:
    """Says how some sides, which share a verdict, stand to the baseline."""
    names, ending = listing([side.name for side in sides]), "s" if len(sides) == 1 else ""
    if verdict == "failed":
        return f"{names} failed"
    if verdict == "equal":
        return f"{names} agree{ending} with {comparison.baseline.name}"
    how = _HOW_IT_DIFFERS.get(verdict) or _how_far(comparison, sides)
    return f"{names} differ{ending} from {comparison.baseline.name}{how}"


def _how_far(comparison: Comparison, sides: Sequence[Side]) -> str:
    cells = [x for x in comparison.cells if x.side in sides and x.verdict == "mismatch"]
    if all(cell.error.incomparable for cell in cells):
        return " in the shape of the result"
    if comparison.tolerance.is_given:
        return " beyond the given tolerance"
    if ratios := [x.ratio for x in cells if x.ratio and math.isfinite(x.ratio)]:
        return f" by {times(max(ratios))} the rounding noise"
    return " by more than any rounding could cause"


def times(ratio: float) -> str:
    """An error over noise, as in "340 times". One above 1 never reads as 1."""
    if 1 < ratio < 1.05:
        return "just over 1 times"
    digits = f"{float(f'{ratio:.2g}'):,.0f}" if 10 <= ratio < 1e9 else f"{ratio:.2g}"
    return f"{digits} times"


def outcome(cell: Cell) -> str:
    """Says how one output compares, as in "mismatch: 3 of 8 differ, 40 times the noise"."""
    if not cell.error.equal:
        words = [f"{cell.verdict}: {extent(cell)}"]
    else:
        words = ["equal" if cell.error.worst else "identical"]
    if cell.nans:
        words.append(f"{cell.nans:,} NaN on both sides")
    if cell.is_ill_conditioned:
        words.append("ill-conditioned")
    return ", ".join(words)


def extent(cell: Cell) -> str:
    """Says how much of an output differs, and by how much."""
    error, ratio = cell.error, cell.ratio
    if error.incomparable:
        return error.incomparable
    special = [f"{error.nan_mismatches:,} NaN"] if error.nan_mismatches else []
    special += [f"{error.inf_mismatches:,} infinite"] if error.inf_mismatches else []
    kinds = f" ({', '.join(special)})" if special else ""
    is_beyond = ratio is not None and 1 < ratio < math.inf
    size = f", by {times(error.over_noise)} the noise" if is_beyond else ""
    return f"{error.mismatches:,} of {error.elements:,} differ{kinds}{size}"


def measures(error: Error) -> str:
    """The largest absolute, relative and ULP errors, in words. Empty if there is none."""
    if not error.absolute:
        return ""
    steps = f"{error.ulps:,}" if error.ulps < 10**4 else f"{error.ulps:.2g}"
    return f"abs {error.absolute:.3g}, rel {error.relative:.3g}, {steps} ULP"


def _is_float(cell: Cell) -> bool:
    return kind_of(cell.element_type) in ("float", "complex")


def doubt(cells: Sequence[Cell]) -> str:
    """Why a verdict that is no alarm proves little, if that holds for most of the outputs."""
    floats = [cell for cell in cells if cell.error.elements and _is_float(cell)]
    outputs = {cell.output for cell in floats or cells}
    nans = {cell.output for cell in cells if cell.nans}
    ill = {cell.output for cell in cells if cell.is_ill_conditioned} - nans
    if 2 * len(nans | ill) <= len(outputs):
        return ""
    total = len({cell.output for cell in cells})
    return " and ".join(
        f"{_share(len(some), total)} {verbs[len(some) > 1]} {what}"
        for some, verbs, what in (
            (nans, ("has", "have"), "NaN on both sides"),
            (ill, ("is", "are"), "so ill-conditioned that agreement proves nothing"),
        )
        if some
    )


def _share(some: int, total: int) -> str:
    if some == total:
        return "the output" if total == 1 else f"all {total:,} outputs"
    return f"{some:,} of {total:,} outputs"


def cautions(cells: Sequence[Cell]) -> list[str]:
    """Names the outputs whose agreement proves nothing, and says why."""
    nans = _names(cell for cell in cells if cell.nans)
    ill = _names(cell for cell in cells if cell.is_ill_conditioned)
    said = []
    if nans:
        said.append(
            f"NaN on both sides, which agrees and proves nothing: {nans}. "
            "hl.trace finds where a NaN is made."
        )
    if ill:
        said.append(f"So ill-conditioned on these inputs that agreement proves nothing: {ill}.")
    return said


def _names(cells: Iterable[Cell]) -> str:
    return listing(list(dict.fromkeys(cell.name for cell in cells)), 2)


def explanation(comparison: Comparison) -> Iterator[Block]:
    """What stands under the headline: the failures, the causes, and the cautions."""
    for side in comparison.sides:
        if side.failure:
            yield Code(f"{side.name} failed: {shorten(str(side.failure), 1500)}", indent=2)
    if comparison.verdict != "mismatch" and comparison.amplifier:
        yield from _cause("Amplifier", comparison.amplifier)
    for finding in comparison.unspecified[:_MOST_CAUSES]:
        yield from _cause("Unspecified", finding)
    yield Text(and_more(len(comparison.unspecified), _MOST_CAUSES, ".unspecified"), indent=2)
    if comparison.verdict == "unknown":
        yield Text(f"The reference could not measure the noise: {comparison.unmeasured}", indent=2)
    if said := cautions(comparison.cells):
        yield Section([Text(words, indent=2) for words in said], severity="warning")


def _cause(role: str, finding: Finding) -> Iterator[Block]:
    """An op and why it matters, with its Python line or else its line of HLO."""
    yield Text(f"{role}: {finding.message}", indent=2)
    if finding.source:
        quote = f"  {shorten(finding.quote, 120)}" if finding.quote else ""
        yield Code(f"{file_and_line(finding.source)}{quote}", indent=4)
    elif finding.line and not finding.is_live:
        yield Code(f"{finding.file}:{finding.line}", indent=4)
    if finding.advice:
        yield Text(f"Try: {finding.advice}", indent=4)


def next_steps(comparison: Comparison) -> Block:
    """What to call after an alarm."""
    steps = []
    failures = [x.failure for x in comparison.sides if isinstance(x.backend, XlaBackend)]
    has_started = any(x and x.stage in ("compile", "execute") for x in failures)
    if has_started and not comparison.has_two_programs:
        steps.append("hl.bisect names the pass at fault, and hl.reduce shrinks the failure.")
    verdicts = {cell.verdict for cell in comparison.cells}
    if "mismatch" in verdicts:
        where = "hl.locate names the first value that differs"
        rest = ", hl.bisect the compiler pass, and hl.reduce shrinks the case"
        steps.append(f"{where}." if comparison.has_two_programs else f"{where}{rest}.")
    elif "unknown" in verdicts:
        steps.append("Give rtol= and atol= to judge by a tolerance of your own.")
    return Text(f"Next: {' '.join(steps)}" if steps else "", indent=2)
