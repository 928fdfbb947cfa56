"""How a `Survey` is shown."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any, get_args

from hlo_lab.ir.wording import count, shorten
from hlo_lab.legacy.markup import escape, table, title
from hlo_lab.tools.compare.survey import Row, Status, Survey

if TYPE_CHECKING:
    import pandas as pd

_MOST_LINES = 50
_MOST_ROWS = 2000


def text(survey: Survey) -> str:
    listed = _listed(survey)
    lines = [
        f"  index={index}: {label}: {': '.join(filter(None, cells))}"
        for index, label, *cells in listed[:_MOST_LINES]
    ]
    if listed[_MOST_LINES:]:
        lines.append(f"  … and {len(listed) - _MOST_LINES:,} more in .to_frame()")
    return "\n".join([_heading(survey), *lines, *(f"  note: {x}" for x in _notes(survey))])


def html(survey: Survey) -> str:
    listed, notes = _listed(survey), _notes(survey)
    if listed[_MOST_ROWS:]:
        notes.append(f"The first {_MOST_ROWS:,} are shown; .to_frame() has all.")
    cells = (list(map(escape, row)) for row in listed[:_MOST_ROWS])
    return (
        title(_heading(survey))
        + table(["index", "module", "status", "reason"], cells)
        + "".join(f"<div>{escape(note)}</div>" for note in notes)
    )


def rows(survey: Survey) -> list[dict[str, Any]]:
    return [
        {"module": x.name, "stage": x.when, "file": x.file, "equal": row.status == "equal"}
        | row._asdict()
        for x, row in zip(survey.candidates, survey.rows, strict=True)
    ]


def frame(survey: Survey) -> pd.DataFrame:
    import pandas as pd

    kinds = dict.fromkeys(("instructions", "errors", "warnings", "mismatches"), "Int64")
    return pd.DataFrame(rows(survey)).astype(kinds | {"absolute": "float64", "relative": "float64"})


def _heading(survey: Survey) -> str:
    tally = Counter(row.status for row in survey.rows)
    parts = (f"{tally[each]:,} {each}" for each in get_args(Status) if tally[each])
    return f"{survey.name}: {count(len(survey.rows), 'module')}: {', '.join(parts)}"


def _listed(survey: Survey) -> list[tuple[str, str, str, str]]:
    """Those that need a look come first."""
    found = [
        (str(index), candidate.label, row.status, _reason(row))
        for index, (candidate, row) in enumerate(zip(survey.candidates, survey.rows, strict=True))
    ]
    return sorted(found, key=lambda each: each[2] == "equal")


def _reason(row: Row) -> str:
    # Indented lines quote the module, or a backend's own output.
    said = shorten(" ".join(x for x in row.reason.split("\n") if not x.startswith(" ")), 300)
    largest = f"abs {row.absolute:.3g}, rel {row.relative:.3g}" if row.absolute else ""
    return "; ".join(filter(None, [said, largest]))


def _notes(survey: Survey) -> list[str]:
    notes = ["Inputs were generated, except for a module that came with its own."]
    if invented := sum(bool(row.invented_constants) for row in survey.rows):
        notes.append(f"Elided constants were invented for {count(invented, 'module')}.")
    return [*notes, *survey.notes]
