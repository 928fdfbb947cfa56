"""Every module of a dump folder, checked and compared."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

from hlo_lab.analysis.check import check
from hlo_lab.backends import cluster
from hlo_lab.backends.protocol import RunOptions, backend_of
from hlo_lab.backends.reference.settings import Reference
from hlo_lab.backends.xla.settings import Xla
from hlo_lab.inputs.candidates import Candidate
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.legacy.display import Presented
from hlo_lab.report.progress import progress
from hlo_lab.tools.compare.result import Comparison, compare
from hlo_lab.values.tolerance import Tolerance

Status = Literal["equal", "different", "failed", "invalid"]
Live = str | Xla | Reference

_MOST_IN_FLIGHT = 128


class Row(NamedTuple):
    status: Status
    """Failed: a backend could not run it. Invalid: it cannot be read, or has errors."""
    reason: str = ""
    instructions: int | None = None
    errors: int | None = None
    warnings: int | None = None
    mismatches: int | None = None
    absolute: float | None = None
    relative: float | None = None
    invented_constants: int = 0


@dataclass(frozen=True, repr=False, eq=False)
class Survey(Presented):
    """The result of `hl.compare` for a folder. Its table has a row for each module."""

    _shown_by = "survey"
    name: str
    candidates: Sequence[Candidate]
    rows: tuple[Row, ...]
    notes: tuple[str, ...]

    @property
    def equal(self) -> bool:
        """Whether every module ran on every backend, and agreed."""
        return all(row.status == "equal" for row in self.rows)

    def _input_paths(self) -> list[str]:
        return [self.name]


def survey(
    candidates: Sequence[Candidate], on: Sequence[Live], tolerance: Tolerance, settings: RunOptions
) -> Iterator[Row]:
    clients = [each.executor for each in on if isinstance(each, Xla) and each.executor is not None]
    work = partial(_row, on=on, tolerance=tolerance, settings=settings, client=_shared(on, clients))
    # Twice as many as can run, so that no worker waits while the next module is read.
    width = min(_MOST_IN_FLIGHT, max(2, 2 * cluster.threads_of(clients[0]))) if clients else 1
    pool = ThreadPoolExecutor(width)
    try:
        with progress("compare", len(candidates), "module") as step:
            for row in pool.map(work, candidates) if clients else map(work, candidates):
                yield row
                step()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _shared(on: Sequence[Live], clients: Sequence[Any]) -> Any:
    """The cluster that can take a module's whole work, since no XLA is to run anywhere else."""
    compiled = [x for x in on if not (isinstance(x, Reference) or x == "reference")]
    is_one = len(clients) == len(compiled) and len(set(map(id, clients))) == 1
    return clients[0] if is_one else None


def _row(
    candidate: Candidate,
    on: Sequence[Live],
    tolerance: Tolerance,
    settings: RunOptions,
    client: Any,
) -> Row:
    try:
        # Not `.module`, which would keep the whole folder in memory.
        module = candidate.read()
    except HloLabError as error:
        return Row("invalid", str(error))
    if client is None:
        return _judged(module, on, tolerance, settings)
    there = [replace(each, executor=None) if isinstance(each, Xla) else each for each in on]
    try:
        work = partial(_judged, module, there, tolerance, settings)
        return cluster.call(client, work, settings.timeout)
    except HloLabError as error:
        return Row("failed", str(error), len(module.instructions))


def _judged(module: Module, on: Sequence[Live], tolerance: Tolerance, settings: RunOptions) -> Row:
    findings = check(module).findings
    errors, warnings = ([x for x in findings if x.severity == s] for s in ("error", "warning"))
    row = Row("invalid", "", len(module.instructions), len(errors), len(warnings))
    if errors and settings.check:
        return row._replace(reason=errors[0].headline)
    try:
        settings = settings.with_constants(module, "random")
        backends = [backend_of(each, settings) for each in on]
        found = compare(module, None, backends, tolerance, settings)
    except HloLabError as error:
        return row._replace(status="failed", reason=str(error))
    return _with_outcome(row._replace(invented_constants=len(settings.constants)), found)


def _with_outcome(row: Row, comparison: Comparison) -> Row:
    if cells := comparison.cells:
        row = row._replace(
            mismatches=sum(x.error.mismatches for x in cells),
            absolute=max(x.error.absolute for x in cells),
            relative=max(x.error.relative for x in cells),
        )
    for side in comparison.sides:
        if side.failure:
            return row._replace(status="failed", reason=f"{side.name}: {side.failure}")
    for side, _, output, error in cells:
        if not error.equal:
            how = error.incomparable or f"{error.mismatches:,} of {error.elements:,} differ"
            return row._replace(status="different", reason=f"{side.name}, output {output}: {how}")
    return row._replace(status="equal")
