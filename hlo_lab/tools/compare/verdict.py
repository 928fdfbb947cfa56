"""The verdict on two runs: equal, rounding, unspecified or a mismatch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, cast, get_args

import numpy as np

from hlo_lab.backends.noise.errors import Freedoms
from hlo_lab.backends.noise.measure import Noise
from hlo_lab.backends.noise.spread import Spread, noise_between
from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.protocol import Backend, ReferenceBackend
from hlo_lab.backends.reference.settings import Reference
from hlo_lab.backends.result import Run, paths_of
from hlo_lab.ir import deadlines
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.errors import BackendError, HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.signature import output_name
from hlo_lab.ir.wording import count, one_line
from hlo_lab.report.arrays import real_shape
from hlo_lab.report.progress import progress
from hlo_lab.values.dtypes import Array, Value, element_type_of
from hlo_lab.values.tolerance import Error, Tolerance, measure, over_noise, shared_nans

Verdict = Literal["equal", "rounding", "unspecified", "unknown", "failed", "mismatch"]
"""From the best to the worst."""
ALARMS: tuple[Verdict, ...] = ("unknown", "failed", "mismatch")

_HOPELESS = 100
"""So far beyond the noise, one more run with errors will not explain a difference."""
_LIKE = 0.1
"""A run shows how a difference arose if it moved the worst element by this share of it."""


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The worst of some verdicts, or "equal" if there are none."""
    return max(verdicts, key=get_args(Verdict).index, default="equal")


@dataclass(frozen=True, eq=False)
class Side:
    """A backend and the module that it was given, with its run or else its failure."""

    name: str
    """Unique within a comparison."""
    backend: Backend
    run: Run | None
    failure: BackendError | None
    module: Module
    options: RunOptions
    """With the elided constants bound."""


class Cell(NamedTuple):
    """One output of one device, against the baseline's."""

    side: Side
    baseline: Run
    device: int
    output: int
    error: Error
    path: str | None
    """The output's place in what the program returns, if that is known."""
    verdict: Verdict = "equal"
    tolerance: Tolerance = Tolerance()
    """The `rtol` and `atol` that were applied."""
    noise: Array | None = None
    """How far apart two right answers may be at each element, if that was measured."""
    is_ill_conditioned: bool = False
    """Whether the noise is so large that agreement proves nothing."""

    @property
    def name(self) -> str:
        """What messages call the output."""
        return output_name(self.path, self.output)

    @property
    def ratio(self) -> float | None:
        """The largest error over noise."""
        return None if self.noise is None else self.error.over_noise

    @property
    def nans(self) -> int:
        """How many elements are NaN on both sides."""
        return 0 if self.error.incomparable else shared_nans(*self.arrays)

    @property
    def arrays(self) -> tuple[Array, Array]:
        """The baseline's value and the side's, for a cell in which elements were compared."""
        assert self.side.run
        actual = _value(self.side.run, self.device, self.output)
        return cast("tuple[Array, Array]", (self._expected, actual))

    @property
    def shape(self) -> str:
        """The baseline's shape, with its real sizes. Empty if it has no output."""
        shapes = self.baseline.shapes
        return real_shape(shapes[self.output], self._expected) if shapes else ""

    @property
    def element_type(self) -> str:
        """That of the baseline's value."""
        return "token" if self._expected is None else element_type_of(self._expected.dtype)

    @property
    def place(self) -> str:
        """Names the output, as in `device 1, result[0] f32[2]`."""
        assert self.side.run
        has_devices = max(len(self.baseline.per_device), len(self.side.run.per_device)) > 1
        device = f"device {self.device}, " if has_devices else ""
        return f"{device}{self.name} {self.shape}".rstrip()

    @property
    def _expected(self) -> Value:
        return _value(self.baseline, self.device, self.output) if self.baseline.shapes else None


def _value(run: Run, device: int, output: int) -> Value:
    """A run on one device stands against each device of another."""
    return run.per_device[device if len(run.per_device) > 1 else 0][output]


class Measures:
    """The noise of each program of a comparison, measured once for all its sides."""

    def __init__(self, sides: Sequence[Side]) -> None:
        self._sides = sides
        self._made: dict[tuple[int, Freedoms, bool], Noise] = {}

    def of(
        self, side: Side, freedoms: Freedoms | None = None, *, is_visible: bool = False
    ) -> Noise:
        """The measure for a side's program, or with no `freedoms` any that there is.

        Raises `HloLabError` if the reference cannot run that program.
        """
        known = (x for (module, *_), x in self._made.items() if module == id(side.module))
        if freedoms is None and (found := next(known, None)):
            return found
        key = id(side.module), freedoms or Freedoms(), is_visible
        if key not in self._made:
            assert side.run
            reference, declared = Reference(), None
            for other in self._sides:
                if other.module is side.module and type(other.backend) is ReferenceBackend:
                    if other.failure:
                        raise other.failure
                    reference, declared = other.backend.reference, other.run
                    break
            if len(side.run.per_device) > 1:
                reference = replace(reference, devices=len(side.run.per_device))
            self._made[key] = Noise(
                side.module,
                side.run.inputs,
                side.options,
                key[1],
                reference=reference,
                declared=declared,
                follows_growth=is_visible,
            )
        return self._made[key]


@dataclass(frozen=True, eq=False)
class Judgement:
    """How one side's outputs compare with the baseline's."""

    cells: tuple[Cell, ...]
    unmeasured: str = ""
    """Why the reference could not measure the noise."""
    _noises: Sequence[Noise] = field(default=())

    @property
    def verdict(self) -> Verdict:
        """The worst among the outputs."""
        return worst(cell.verdict for cell in self.cells)

    @cached_property
    def unspecified(self) -> tuple[Finding, ...]:
        """The ops with no single answer that reach an output which differs for that reason."""
        causes = (
            cause
            for cell in self.cells
            if cell.verdict == "unspecified"
            for noise in self._noises
            for cause in noise.causes(cell.device, cell.output)
        )
        return tuple(dict.fromkeys(causes))

    @cached_property
    def amplifier(self) -> Finding | None:
        """The op that makes the most of rounding, in the output where that shows most."""
        cells = [cell for cell in self.cells if cell.verdict == "rounding"]
        if not cells:
            return None
        cell = max(cells, key=_visibility)
        element = cell.error.worst[0] if cell.error.worst else None
        where = cell.device, cell.output, element.position if element else ()
        for noise in self._noises:
            needed = _LIKE * element.absolute if element else np.inf
            try:
                while not any(x.furthest(*where) >= needed for x in self._noises):
                    if not noise.refine(needs_samples=False):
                        break
            except HloLabError:
                break
        return max(self._noises, key=lambda noise: noise.furthest(*where)).amplifier(*where)


def _visibility(cell: Cell) -> float:
    if not cell.error.worst:
        return np.inf
    return cell.error.worst[0].absolute / max(cell.error.largest, 1)


def judge(
    baseline: Side, other: Side, tolerance: Tolerance, measures: Measures | None = None
) -> Judgement:
    """Judges two runs by a tolerance that was given, or else by the noise of their programs."""
    cells = list(_plain_cells(baseline, other, tolerance))
    differing = [cell for cell in cells if cell.error.incomparable or cell.error.worst]
    if tolerance.is_given or not differing or _misfit(baseline, other):
        return Judgement(tuple(cells))
    assert baseline.run
    assert other.run
    measures = measures or Measures([baseline, other])
    programs = [baseline] if baseline.module is other.module else [baseline, other]
    freedoms = Freedoms.of(
        [baseline.run, other.run],
        rounds_constants=len(programs) > 1,
        crosses_edges=any(x.error.nan_mismatches or x.error.inf_mismatches for x in differing),
    )
    is_visible = not all(cell.error.equal for cell in differing)
    try:
        noises = [measures.of(side, freedoms, is_visible=is_visible) for side in programs]
        return Judgement(tuple(_judged_by_noise(cells, noises)), _noises=noises)
    except HloLabError as error:
        deadlines.check()
        return Judgement(tuple(map(_judged_without_noise, cells)), one_line(str(error)))


def _misfit(baseline: Side, other: Side) -> str:
    """Why two runs have no outputs to compare one by one, if so."""
    assert baseline.run
    assert other.run
    ours, theirs = (len(side.run.per_device) for side in (baseline, other) if side.run)
    if ours != theirs and (baseline.module is other.module or min(ours, theirs) > 1):
        return f"{count(theirs, 'device')} against {ours}"
    ours, theirs = len(baseline.run.outputs), len(other.run.outputs)
    return f"{count(theirs, 'output')} against {ours}" if ours != theirs else ""


def _plain_cells(baseline: Side, other: Side, tolerance: Tolerance) -> Iterator[Cell]:
    """The cells by the tolerance alone."""
    expected, actual = baseline.run, other.run
    assert expected
    assert actual
    paths = paths_of(baseline.module, len(expected.outputs))
    if misfit := _misfit(baseline, other):
        path = next(iter(paths), None)
        yield Cell(other, expected, 0, 0, Error(incomparable=misfit), path, "mismatch", tolerance)
        return
    for device in range(max(len(expected.per_device), len(actual.per_device))):
        for output, path in enumerate(paths):
            a, b = _value(expected, device, output), _value(actual, device, output)
            applied = tolerance if a is None or b is None else tolerance.grown_to(a, b)
            error = measure(a, b, applied, mixes_floats=baseline.module is not other.module)
            verdict: Verdict = "equal" if error.equal else "mismatch"
            yield Cell(other, expected, device, output, error, path, verdict, applied)


def _judged_without_noise(cell: Cell) -> Cell:
    if cell.error.incomparable:
        return cell._replace(verdict="unknown")
    if not cell.error.worst:
        return cell
    tolerance = Tolerance().scaled_to(*cell.arrays)
    error = measure(*cell.arrays, tolerance, mixes_floats=True)
    verdict: Verdict = "equal" if error.equal else "unknown"
    return cell._replace(error=error, verdict=verdict, tolerance=tolerance)


def _judged_by_noise(cells: list[Cell], noises: Sequence[Noise]) -> list[Cell]:
    """Measures more for as long as something is unexplained, and runs are left."""
    judged = dict(enumerate(cells))
    pending = [n for n, cell in judged.items() if cell.error.incomparable or cell.error.worst]
    with progress("noise") as step:

        def refined(needs_samples: bool = True) -> bool:
            step()
            has_more = [noise.refine(needs_samples=needs_samples) for noise in noises]
            return any(has_more)

        if not all(noise.samples for noise in noises):
            refined()
        while True:
            judged |= {n: _judged(cells[n], noises) for n in pending}
            pending = [n for n in pending if judged[n].verdict == "mismatch"]
            is_hopeless = any((judged[n].ratio or 0) > _HOPELESS for n in pending)
            if not (pending and refined(needs_samples=not is_hopeless)):
                break
            while is_hopeless and refined(needs_samples=False):
                pass
    return [
        cell._replace(is_ill_conditioned=any(x.is_ill_conditioned for x in _spreads(cell, noises)))
        for cell in judged.values()
    ]


def _spreads(cell: Cell, noises: Sequence[Noise]) -> list[Spread]:
    return [spread for noise in noises if (spread := noise.spread(cell.device, cell.output))]


@np.errstate(all="ignore")
def _judged(cell: Cell, noises: Sequence[Noise]) -> Cell:
    """A cell that the tolerance alone has judged, judged by the noise as measured so far."""
    spreads = _spreads(cell, noises)
    if cell.error.incomparable:
        if any(spread.has_other_sizes for spread in spreads):
            return cell._replace(verdict="rounding")
        is_open = any(noise.causes(cell.device, cell.output) for noise in noises)
        return cell._replace(verdict="unspecified") if is_open else cell
    a, b = cell.arrays
    noise = noise_between(a, b, spreads)
    error = measure(a, b, cell.tolerance, noise, mixes_floats=True)
    verdict: Verdict = "equal" if error.equal else "rounding"
    if error.over_noise > 1:
        # A difference that is left open must not count against the rest, so it is kept out.
        usual = noise_between(a, a.astype(b.dtype), spreads)
        runs = cell.baseline, cast("Run", cell.side.run)
        masks = (x.left_open(cell.device, cell.output, a, b, usual, runs) for x in noises)
        is_open = np.logical_or.reduce(
            [np.zeros(a.shape, bool), *(x for x in masks if x is not None)]
        )
        if is_open.any():
            noise = noise_between(a, np.where(is_open, a.astype(b.dtype), b), spreads)
        is_explained = is_open.any() and (is_open | (over_noise(a, b, noise) <= 1)).all()
        verdict = "unspecified" if is_explained else "mismatch"
        if is_open.any():
            # What is left open counts as a difference, and not as one beyond the noise.
            unlike = error.mismatches
            noise = np.where(is_open, np.inf, noise)
            error = measure(a, b, cell.tolerance, noise, mixes_floats=True)
            error = replace(error, mismatches=unlike)
    return cell._replace(error=error, verdict=verdict, noise=noise)
