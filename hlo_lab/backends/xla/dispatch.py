"""Hands a program to the process that runs it, and explains what comes back if that fails."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar

from hlo_lab.backends.result import Execution, Plan
from hlo_lab.backends.xla import failures, inprocess, pool
from hlo_lab.backends.xla.devices import jax_platform
from hlo_lab.backends.xla.failures import detail_of, explain
from hlo_lab.backends.xla.program import Program, is_rejection, lower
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

    def in_time(self, work: Callable[[], _T]) -> _T:
        """Does this process's own work on the module, under the call's timeout."""
        return self._deadline.prepare(work, f"preparing {self._module.name} and its inputs")

    def reprint(self, text: str) -> str:
        """The text as XLA prints it, which spells out every shape."""
        worker = pool.worker("cpu" if self._xla.in_process else self.platform, self._xla.python)
        try:
            return worker.transform("reprint", text, self._deadline).decode()
        except BackendError as failure:
            culprit = self._named(failure, text)
            raise explain(failure, self._module, self._xla.platform, culprit) from None

    def execute(
        self, program: Program, rows: Sequence[list[Value]], plan: Plan | None
    ) -> Execution:
        """Runs the program: once, or by a plan and under the profiler."""
        with self._explaining(program):
            return self._runner(program).run(self._xla, program, rows, self._deadline, plan)

    def compile(self, program: Program) -> None:
        """Compiles the program, even if that was done before."""
        with self._explaining(program):
            self._runner(program).compile(self._xla, program, self._deadline, afresh=True)

    def _runner(self, program: Program) -> pool.Worker | inprocess.InProcess:
        return _runner_of(self._xla, self.platform, program.assignment.devices)

    @contextmanager
    def _explaining(self, program: Program) -> Iterator[None]:
        """Turns a worker's failure in the block into an error about the user's module."""
        try:
            yield
        except BackendError as failure:
            culprit = self._named(failure, program.text) or self._search(program, failure)
            error = explain(failure, self._module, self._xla.platform, culprit)
            assignment = program.assignment
            if assignment.is_global and assignment.rows < assignment.devices:
                error.args = (f"{error}\n{_UNPARTITIONED}",)
            raise error from None

    def _named(self, failure: BackendError, text: str) -> failures.Culprit | None:
        return failures.named_in(detail_of(failure), without_dead_computations(self._module), text)

    def _search(self, program: Program, failure: BackendError) -> failures.Culprit | None:
        """Where XLA names nothing, as its dynamic-shape passes often do, compiles part by part."""
        prepared = program.prepared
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

        if not is_rejection(failure) or self._xla.in_process or program.assignment.is_global:
            return None
        if not prepared.strategy and len(prepared.module.instructions) > _SEARCHED_UP_TO:
            return None
        try:
            return failures.first_failing(self._module, prepared.module, fails)
        except BackendError:
            return None  # Out of time or memory.


def _runner_of(xla: Xla, platform: str, devices: int = 1) -> pool.Worker | inprocess.InProcess:
    if xla.in_process:
        return inprocess.InProcess(platform)
    return pool.worker(platform, xla.python, devices)


def describe(xla: Xla) -> dict[str, str]:
    """The device and the versions of the process that runs modules for `xla`.

    The keys are `platform`, `device_kind`, `platform_version`, `jax`, `jaxlib` and `python`.
    """
    runner = _runner_of(xla, jax_platform(xla))
    try:
        return runner.details()
    except BackendError as failure:
        message = f"XLA on {xla.platform} did not start: {detail_of(failure)}"
        raise BackendError(message, **vars(failure)) from None
