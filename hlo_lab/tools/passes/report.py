"""The snapshots of a compile as text, and as a table."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hlo_lab.inputs.dumps.compiles import START
from hlo_lab.ir.wording import count
from hlo_lab.tools.diff.report import tally
from hlo_lab.tools.passes.result import Passes, Snapshot

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = (
    "name",
    "pipeline",
    "instructions",
    "computations",
    "changed",
    "added",
    "removed",
    "edited",
)


def heading(passes: Passes) -> str:
    return f"{passes.name}: {count(len(passes), 'snapshot')}, {len(passes.changed):,} with changes"


def caption(snapshot: Snapshot) -> str:
    if snapshot.name == START:
        return f"before {snapshot.pipeline}"
    return f"{snapshot.name} in {snapshot.pipeline}" if snapshot.pipeline else snapshot.name


def stops(passes: Passes) -> tuple[Snapshot, ...]:
    """The first snapshot, and each that changed something."""
    return passes[0], *passes.changed


def outcome(snapshot: Snapshot) -> str:
    if not snapshot.changed:
        return "no change" if snapshot.index else "the start"
    return tally(snapshot.tally.added, snapshot.tally.removed, snapshot.tally.edited)


def text(passes: Passes) -> str:
    lines = [
        f"{each.index:5}  {each.tally.instructions:12,}  {caption(each)}: {outcome(each)}"
        for each in stops(passes)
    ]
    return "\n".join([heading(passes), "index  instructions  pass", *lines, *passes.notes])


def rows(passes: Passes) -> list[tuple[object, ...]]:
    _ = passes.changed  # It shows the progress.
    return [(each.name, each.pipeline, *each.tally) for each in passes]


def frame(passes: Passes) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(rows(passes), columns=list(COLUMNS))
