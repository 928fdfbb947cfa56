"""Hands a program to the process that runs it, and explains what comes back if that fails."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar

from hlo_lab.backends.result import Plan, Sample
from hlo_lab.backends.xla import failures, inprocess, pool
from hlo_lab.backends.xla.devices import jax_platform
from hlo_lab.backends.xla.failures import detail_of, explain
from hlo_lab.backends.xla.program import Prepared, Program, lower
from hlo_lab.backends.xla.settings import Xla
from hlo_lab.ir.deadlines import Deadline
from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.module import Module
from hlo_lab.ir.traversal import without_dead_computations
from hlo_lab.values.dtypes import Value

_T = TypeVar("_T")
_SEARCHED_UP_TO = 300
_UNPARTITIONED = "With devices=1 in hl.Xla, one device computes it and nothing is partitioned."


class Dispatcher:
    """Serves one call of `run`. `module` is the user's, in whose terms failures are told."""

    def __init__(self, module: Module, xla: Xla, timeout: float | None) -> None:
        self._module, self._xla = module, xla
        self._deadline = Deadline(timeout)
        self.platform = jax_platform(xla)
        if self.platform == "tpu" and not xla.in_process and inprocess.holds("tpu"):
            raise BackendError(
                "This process's own JAX holds the TPU, and only one process can. Pass "
                'on=hl.Xla("tpu", in_process=True) to run here, where a crash would end the '
                "kernel; or restart the kernel and call hl.run before using JAX.",
                stage="start",
            )
        self._worker = pool.worker("cpu" if xla.in_process else self.platform, xla.python)

    def in_time(self, work: Callable[[], _T]) -> _T:
        """Does this process's own work on the module, under the call's timeout."""
        return self._deadline.prepare(work, f"preparing {self._module.name} and its inputs")

    def reprint(self, text: str) -> str:
        """The text as XLA prints it, which spells out every shape."""
        try:
            return self._worker.transform("reprint", _bytes(text), self._deadline).decode()
        except BackendError as failure:
            culprit = self._named(failure, text)
            raise explain(failure, self._module, self._xla.platform, culprit) from None

    def execute(
        self, prepared: Prepared, program: Program, rows: Sequence[list[Value]]
    ) -> tuple[list[list[Value]], str]:
        """The outputs of each of PJRT's replicas, and a description of the device."""
        xla = self._xla
        with self._explaining(prepared, program):
            if xla.in_process:
                return inprocess.run_here(self.platform, xla, self._code(program), program, rows)
            return self._runner(program).run(xla, program, rows, self._deadline)

    def sample(
        self, prepared: Prepared, program: Program, rows: Sequence[list[Value]], plan: Plan
    ) -> Sample:
        """Runs the program under the profiler."""
        xla = self._xla
        with self._explaining(prepared, program):
            if xla.in_process:
                code = self._code(program)
                return inprocess.sample_here(self.platform, xla, code, program, rows, plan)
            return self._runner(program).sample(xla, program, rows, self._deadline, plan)

    def compile(self, prepared: Prepared, program: Program) -> None:
        """Compiles the program, even if that was done before."""
        with self._explaining(prepared, program):
            if self._xla.in_process:
                inprocess.compile_here(self.platform, self._xla, self._code(program), program)
            else:
                self._runner(program).compile(self._xla, program, self._deadline, afresh=True)

    def _code(self, program: Program) -> bytes:
        """The program as StableHLO, for a run in this process."""
        return self._worker.transform("convert", _bytes(program.text), self._deadline)

    def _runner(self, program: Program) -> pool.Worker:
        return pool.worker(self.platform, self._xla.python, program.assignment.devices)

    @contextmanager
    def _explaining(self, prepared: Prepared, program: Program) -> Iterator[None]:
        """Turns a worker's failure in the block into an error about the user's module."""
        try:
            yield
        except BackendError as failure:
            culprit = self._named(failure, program.text) or self._search(prepared, program, failure)
            error = explain(failure, self._module, self._xla.platform, culprit)
            assignment = program.assignment
            if assignment.is_global and assignment.rows < assignment.devices:
                error.args = (f"{error}\n{_UNPARTITIONED}",)
            raise error from None

    def _named(self, failure: BackendError, text: str) -> failures.Culprit | None:
        return failures.named_in(detail_of(failure), without_dead_computations(self._module), text)

    def _search(
        self, prepared: Prepared, program: Program, failure: BackendError
    ) -> failures.Culprit | None:
        """Where XLA names nothing, as its dynamic-shape passes often do, compiles part by part."""
        strategy = program.lowered.strategy if program.lowered else None

        def fails(part: Module) -> bool:
            try:
                cut = replace(prepared, module=part, strategy=strategy)
                piece = self.in_time(partial(lower, cut, program.literals))
                self._runner(piece).compile(self._xla, piece, self._deadline)
            except BackendError as error:
                if error.signal == "SIGKILL" or self._deadline.is_over:
                    raise
                return True
            return False

        if failure.stage not in ("convert", "compile") or failure.signal == "SIGKILL":
            return None
        is_quick = len(prepared.module.instructions) <= _SEARCHED_UP_TO
        if (
            self._xla.in_process
            or program.assignment.is_global
            or not (prepared.strategy or is_quick)
        ):
            return None
        try:
            return failures.first_failing(self._module, prepared.module, fails)
        except BackendError:
            return None  # Out of time or memory.


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def describe(xla: Xla) -> dict[str, str]:
    """The device and the versions of the process that runs modules for `xla`.

    The keys are `platform`, `device_kind`, `platform_version`, `jax`, `jaxlib` and `python`.
    """
    platform = jax_platform(xla)
    if xla.in_process:
        return inprocess.details(platform)
    try:
        return pool.worker(platform, xla.python).details()
    except BackendError as failure:
        message = f"XLA on {xla.platform} did not start: {detail_of(failure)}"
        raise BackendError(message, **vars(failure)) from None
