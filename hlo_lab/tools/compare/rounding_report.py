"""How `Rounding` is shown."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from hlo_lab.legacy.markup import escape, table, title
from hlo_lab.tools.compare.rounding import FLOAT64, Rounding

if TYPE_CHECKING:
    import pandas as pd

_VERDICTS = {
    "yes": "Rounding explains it.",
    "possibly": "Rounding may explain it.",
    "no": "Rounding, as far as it was tried, does not explain it.",
    "unknown": "Whether rounding explains it is not known.",
}
_EMULATION = "An emulation is the reference with rounded factors, and not a run on a TPU or a GPU."


def lines(rounding: Rounding) -> list[str]:
    found = [_heading(rounding)]
    for each in rounding.accounts:
        distances = ", ".join(f"{x:.3g} from {label}" for label, x in each.distances.items())
        found += [f"  {each.backend} {each.reason}", f"    at most {distances}"]
    return [*found, *(f"  {note}" for note in _notes(rounding))]


def text(rounding: Rounding) -> str:
    return f"{rounding.name}: " + "\n".join(lines(rounding))


def html(rounding: Rounding) -> str:
    parts = [f'<div style="margin-top:8px">{title(_heading(rounding))}</div>']
    if accounts := rounding.accounts:
        headings = ["backend", "", *(f"from {label}" for label in accounts[0].distances)]
        cells = (
            [escape(x.backend), escape(x.reason), *(f"{far:.3g}" for far in x.distances.values())]
            for x in accounts
        )
        parts.append(table(headings, cells))
    return "".join([*parts, *(f"<div>{escape(note)}</div>" for note in _notes(rounding))])


def rows(rounding: Rounding) -> list[dict[str, Any]]:
    return [
        {"backend": each.backend, "verdict": each.verdict, "reason": each.reason, **each.distances}
        for each in rounding.accounts
    ]


def frame(rounding: Rounding) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(rows(rounding))


def _heading(rounding: Rounding) -> str:
    nearest = f" {rounding.nearest} is nearest to {FLOAT64}." if rounding.nearest else ""
    return _VERDICTS[rounding.verdict] + nearest


def _notes(rounding: Rounding) -> list[str]:
    is_emulated = any("emulation" in label for x in rounding.accounts for label in x.distances)
    return [*([_EMULATION] if is_emulated else []), *rounding.notes]
