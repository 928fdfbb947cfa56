"""How a `Bisection` is shown."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hlo_lab.ir.wording import count, listing
from hlo_lab.legacy.markup import code, escape, folded, table, title
from hlo_lab.tools.bisect.result import Bisection
from hlo_lab.tools.bisect.trials import Try
from hlo_lab.tools.diff import report as differences
from hlo_lab.tools.diff.page import notes, summary
from hlo_lab.tools.locate import report
from hlo_lab.tools.passes.result import Snapshot

if TYPE_CHECKING:
    import pandas as pd

_MOST_CHANGES, _MOST_LINES = 4, 20


def text(found: Bisection) -> str:
    lines = [_heading(found), *(f"  {each}" for each in _place(found))]
    for each in found.changes[:_MOST_CHANGES]:
        lines.append(f"  {_named(each)}: {differences.verdict(each.diff)}")
        lines += (f"    {line}" for line in differences.lines(each.diff, _MOST_LINES))
    return "\n".join([*lines, *(f"  {each}" for each in _closing(found))])


def html(found: Bisection) -> str:
    rows = (
        [
            escape(each.backend),
            code(", ".join(each.disabled)),
            f"{each.instructions:,}",
            each.outcome,
        ]
        for each in found.tries
    )
    tries = table(["backend", "without", "instructions", "the difference"], rows)
    return (
        title(_heading(found))
        + "".join(f'<p style="margin:0 0 6px">{escape(each)}</p>' for each in _place(found))
        + "".join(summary(each.diff, _named(each)) for each in found.changes[:_MOST_CHANGES])
        + folded("What was tried", tries)
        + notes(_closing(found))
    )


def frame(found: Bisection) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(list(found.tries), columns=list(Try._fields))


def _heading(found: Bisection) -> str:
    first, second = found.backends
    if not found.passes:
        return f"{found.name}: no pass explains why {second} differs from {first}"
    if not found.equal:
        return f"{found.name}: without {listing(found.passes)}, one of the differences is gone"
    other = first if found.backend == second else second
    return f"{found.name}: without {listing(found.passes)}, {found.backend} agrees with {other}"


def _place(found: Bisection) -> list[str]:
    said = []
    if location := found.location:
        others = listing(location.together_with or (), 5)
        said.append(f"They part at {report.named(location, location.instruction)}")
        said[0] += f", together with {others}." if others else "."
    if not found.passes:
        said.append("Look to the code that XLA generates, its libraries, or its options.")
    elif not found.equal:
        said.append("To follow what remains, compare again with disable_passes= set to these.")
    return said


def _named(snapshot: Snapshot) -> str:
    return f"{snapshot.name} in {snapshot.pipeline}"


def _closing(found: Bisection) -> tuple[str, ...]:
    more = len(found.changes) - _MOST_CHANGES
    rest = [f"{count(more, 'later change')} can be found in .changes."] if more > 0 else []
    return (*rest, *found.notes, f"It took {count(found.compiles, 'compile')}.")
