"""`Rounding`: whether rounding explains a difference, and which side is nearer to float64."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import one_line
from hlo_lab.report.blocks import Block, Data, Heading, Notes, Table, Text
from hlo_lab.report.result import Result
from hlo_lab.tools.compare import summary
from hlo_lab.tools.compare.verdict import Cell, Side, Verdict, worst
from hlo_lab.tools.run.values import strict
from hlo_lab.values.dtypes import Array, Value, widened
from hlo_lab.values.tolerance import Tolerance, chunks, gaps

if TYPE_CHECKING:
    import pandas as pd

    from hlo_lab.tools.compare.result import Comparison

Answer = Literal["yes", "no", "unknown"]
_Outputs = Sequence[Sequence[Value]]
"""By device."""

FLOAT64 = "float64"
DECLARED = "the declared types"
_ANSWERS: dict[Verdict, tuple[Answer, str]] = {
    "equal": ("yes", "is within the rounding noise"),
    "rounding": ("yes", "is within the rounding noise"),
    "unspecified": ("no", "differs where XLA promises no single answer"),
    "mismatch": ("no", "is beyond the rounding noise"),
    "unknown": ("unknown", "differs, and the noise could not be measured"),
}
_HEADINGS = {
    "yes": "Rounding explains it.",
    "no": "Rounding does not explain it.",
    "unknown": "Whether rounding explains it is not known.",
}


class Account(NamedTuple):
    """How far one side is from the reference, at the elements where the sides differ."""

    backend: str
    verdict: Answer
    """For its difference from the baseline. The baseline has that of the whole."""
    reason: str
    distances: Mapping[str, float]
    """The largest absolute error against the reference, at each precision."""


@dataclass(frozen=True, repr=False, eq=False)
class Rounding(Result):
    """The result of `Comparison.rounding`: whether rounding explains the difference."""

    name: str
    verdict: Answer
    accounts: tuple[Account, ...]
    notes: tuple[str, ...]
    _sources: tuple[str, ...]

    @property
    def nearest(self) -> str | None:
        """The side that is nearest to float64, unless there is a tie."""
        ranked = sorted((x.distances.get(FLOAT64, math.inf), x.backend) for x in self.accounts)
        return ranked[0][1] if len(ranked) > 1 and ranked[0][0] < ranked[1][0] else None

    def _blocks_under(self, margin: str = "", title: str = "") -> Iterator[Block]:
        """Its blocks, for its own report or a comparison's. `margin` starts each line of text."""
        nearest = f" {self.nearest} is nearest to {FLOAT64}." if self.nearest else ""
        answer = _HEADINGS[self.verdict] if self.accounts else "There is no difference to explain."
        yield Heading(f"{margin}{title}{answer}{nearest}")
        headings, rows = ["side", ""], []
        for backend, _, reason, distances in self.accounts:
            headings[2:] = [f"from {label}" for label in distances]
            sizes = [f"{distance:.3g}" for distance in distances.values()]
            rows.append([backend, reason, *sizes])
            limits = " and ".join(map(" ".join, zip(sizes, headings[2:], strict=True)))
            ending = f": at most {limits}" if limits else ""
            yield Text(f"{backend} {reason}{ending}", len(margin) + 2, only="text")
        yield Table(headings, rows, right=range(2, len(headings)), only="html")
        yield Notes(self.notes, prefix=f"{margin}  ")

    def _fields(self) -> dict[str, object]:
        """Its JSON form."""
        rows = strict(self._rows())
        return {"verdict": self.verdict, "nearest": self.nearest, "rows": rows, "notes": self.notes}

    def _blocks(self) -> Iterable[Block]:
        return [Data(self._fields), *self._blocks_under(title=f"{self.name}: ")]

    def _rows(self) -> list[dict[str, object]]:
        return [
            {"backend": backend, "verdict": verdict, "reason": reason, **distances}
            for backend, verdict, reason, distances in self.accounts
        ]

    def _table(self) -> pd.DataFrame:
        import pandas as pd

        columns = ["backend", "verdict", "reason", FLOAT64, DECLARED]
        return pd.DataFrame(self._rows(), columns=columns)

    def _input_paths(self) -> Iterable[str]:
        return self._sources


def analyse_rounding(comparison: Comparison) -> Rounding:
    """Answers by the noise, whatever tolerance was given, and measures each side's distances."""
    name, sources, baseline = comparison.name, tuple(comparison._input_paths()), comparison.baseline
    judged = comparison.cells_by_noise
    given = comparison.cells if comparison.tolerance.is_given else ()
    differing = [x for x in (*judged, *given) if not x.error.equal]
    if not differing:
        return Rounding(name, "unknown", (), (), sources)
    models, notes = _models(comparison)
    places = [_Difference.of(cell) for cell in differing]

    def account(side: Side, answer: Answer, reason: str) -> Account:
        assert side.run
        outputs = side.run.per_device
        distances = {
            label: max(place.distance(model, outputs) for place in places)
            for label, model in models.items()
        }
        return Account(side.name, answer, reason, distances)

    answer, _ = _ANSWERS[worst(cell.verdict for cell in judged)]
    accounts = [account(baseline, answer, "is the baseline")]
    for side in dict.fromkeys(cell.side for cell in differing):
        accounts.append(
            account(side, *_ANSWERS[worst(x.verdict for x in judged if x.side is side)])
        )
    if comparison.tolerance.is_given:
        notes += summary.cautions([cell for cell in judged if cell.is_ill_conditioned])
    return Rounding(name, answer, tuple(accounts), tuple(notes), sources)


def _models(comparison: Comparison) -> tuple[dict[str, _Outputs], list[str]]:
    """The reference's outputs at each precision. A note says why it has none."""
    try:
        noise = comparison._noise()
        return {FLOAT64: noise.exact, DECLARED: noise.declared.per_device}, []
    except HloLabError as error:
        said = one_line(str(error))
        return {}, [f"The reference could not run it: {said}"]


class _Difference(NamedTuple):
    """The elements of one output at which a side differs from the baseline."""

    device: int
    output: int
    mask: Array | None
    """None where the sides' real sizes differ."""

    @classmethod
    def of(cls, cell: Cell) -> _Difference:
        """Those beyond the tolerance, or beyond the noise."""
        if cell.error.incomparable:
            return cls(cell.device, cell.output, None)
        absolute, beyond = gaps(*cell.arrays, cell.tolerance)
        mask = beyond if cell.noise is None else beyond | (absolute > cell.noise)
        return cls(cell.device, cell.output, np.asarray(mask))

    def distance(self, first: _Outputs, second: _Outputs) -> float:
        """The largest absolute difference between two runs. Infinite if their sizes differ."""
        if not len(first[0]) == len(second[0]) > 0:
            return math.inf
        # A run on one device stands against each device of another.
        ours, theirs = (x[min(self.device, len(x) - 1)][self.output] for x in (first, second))
        if ours is None or theirs is None or ours.shape != theirs.shape:
            return math.inf
        if self.mask is not None and self.mask.shape == ours.shape:
            ours, theirs = ours[self.mask], theirs[self.mask]
        pairs = ((widened(a), widened(b)) for _, a, b in chunks(ours, theirs))
        return max((float(gaps(a, b, Tolerance()).absolute.max()) for a, b in pairs), default=0.0)
