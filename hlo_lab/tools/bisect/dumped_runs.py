"""Runs a module with a dump of each pass, which tells how far XLA got even if it then dies."""

import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from hlo_lab.backends.protocol import XlaBackend
from hlo_lab.backends.result import Run
from hlo_lab.backends.xla import pool
from hlo_lab.backends.xla.devices import jax_platform
from hlo_lab.backends.xla.failures import invalid_after, is_timeout
from hlo_lab.backends.xla.run import without_search
from hlo_lab.inputs.dumps.compiles import END, START, Compile, Stage, Step, compiles_in
from hlo_lab.inputs.dumps.folders import of_folder
from hlo_lab.ir import deadlines
from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.module import Module
from hlo_lab.tools.passes.result import Snapshot, of_stages

_EVERY_PASS: dict[str, bool | str] = {
    "xla_dump_hlo_module_re": ".*",
    "xla_dump_hlo_pass_re": ".+",
    "xla_dump_hlo_as_text": True,
}


@dataclass(frozen=True, eq=False)
class DumpedRun:
    """A run or its failure, with what XLA dumped on the way."""

    module: Module
    result: Run | BackendError
    steps: Sequence[Step] = ()
    stages: Sequence[Stage] = ()
    seconds: Sequence[float] = ()
    """From each step to the next, and from the last one to the end of the run."""

    @cached_property
    def passes(self) -> list[str]:
        """All that were started, by the names that disable them."""
        return list(dict.fromkeys(x.next_pass for x in self.steps if x.next_pass not in ("", END)))

    @cached_property
    def changes(self) -> list[Snapshot]:
        """The runs of passes that changed something."""
        if not self.stages:
            return []
        module = self.module
        found = of_stages(module.name, self.stages, (), module.document.path, module)
        return changes_in(found)

    def owner(self, change: Snapshot) -> str:
        """The pass to disable for a change. Some, such as `copy-insertion`, dump their parts."""
        return change.name if change.name in self.passes else change.pipeline

    @cached_property
    def changers(self) -> list[str]:
        """The passes that changed something, the latest first."""
        names = dict.fromkeys(map(self.owner, reversed(self.changes)))
        return [name for name in names if name in self.passes]

    @cached_property
    def stopped_in(self) -> str | None:
        """The pass that failed, or that took most of the time if that ran out."""
        error = self.result
        if not (isinstance(error, BackendError) and error.stage == "compile" and self.steps):
            return None
        if (rejected := invalid_after(error)) in self.passes:
            return rejected
        running = self._running
        if not is_timeout(error):
            # A pipeline checks its input before it starts, and dumps nothing if that is invalid.
            return None if rejected else running[-1]
        times = Counter[str | None]()
        for name, seconds in zip(running, self.seconds, strict=True):
            times[name] += seconds  # type: ignore[assignment]
        name, seconds = times.most_common(1)[0]
        return name if seconds > sum(self.seconds) / 2 else None

    @property
    def is_stuck(self) -> bool:
        """Whether it was at one place for most of its time."""
        return bool(self.seconds) and self.seconds[-1] > sum(self.seconds) / 2

    def progress(self, ignored: Sequence[str]) -> int:
        """How many passes other than these were finished."""
        return sum(step.last_pass not in (START, *ignored) for step in self.steps if step.next_pass)

    @property
    def _running(self) -> list[str | None]:
        """The innermost pass that is open after each step. A pass may run pipelines of its own."""
        open_passes: dict[str, str] = {}
        found = []
        for step in self.steps:
            if step.next_pass:
                open_passes.pop(step.pipeline, None)
            if step.next_pass not in ("", END):
                open_passes[step.pipeline] = step.next_pass
            found.append(next(reversed(open_passes.values()), None))
        return found


def changes_in(snapshots: Sequence[Snapshot]) -> list[Snapshot]:
    """The runs of passes that changed something.

    A pass such as `spmd-partitioning` does its work and then runs a pipeline of its own to clean
    up. Its diff is taken from before all that.
    """
    pipelines = {snapshot.pipeline for snapshot in snapshots}
    latest: dict[str, Snapshot] = {}
    found = []
    for snapshot in snapshots:
        before, whole = latest.get(snapshot.pipeline), snapshot
        if before and snapshot.name not in pipelines and snapshots[before.index + 1].name == START:
            whole = replace(snapshot, _previous=before)
        latest[snapshot.pipeline] = snapshot
        if whole.pipeline and whole.name != START and whole.changed:
            found.append(whole)
    return found


def without(backend: XlaBackend, passes: Sequence[str]) -> XlaBackend:
    """The backend with these passes disabled too. XLA may then crash, so it runs in a worker."""
    xla = backend.xla
    in_process = xla.in_process and xla.platform == "tpu"  # No other process can open it.
    disabled = (*xla.disable_passes, *passes)
    return replace(backend, xla=replace(xla, disable_passes=disabled, in_process=in_process))


def plain_run(backend: XlaBackend, module: Module, inputs: object) -> DumpedRun:
    """Runs with no dump. A run that the budget cuts short raises `OutOfTime`."""
    deadlines.check()
    try:
        with without_search():
            return DumpedRun(module, backend.run(module, inputs))
    except BackendError as error:
        deadlines.check()
        return DumpedRun(module, error)


def dumped_run(backend: XlaBackend, module: Module, inputs: object) -> DumpedRun:
    """As `plain_run`, with a dump."""
    xla = backend.xla
    with tempfile.TemporaryDirectory(prefix="hlo-lab-", ignore_cleanup_errors=True) as folder:
        options = {**xla.options, **_EVERY_PASS, "xla_dump_to": folder}
        done = plain_run(replace(backend, xla=replace(xla, options=options)), module, inputs)
        ended = time.time()
        if not (compiled := _last_compile(Path(folder))):
            return done
        steps = compiled.steps()
        times = [*(Path(step.file).stat().st_mtime for step in steps), ended]
        seconds = [max(0.0, later - earlier) for earlier, later in pairwise(times)]
        done = DumpedRun(module, done.result, steps, compiled.stages(in_memory=True)[0], seconds)
    pool.vouch_for(done.passes, jax_platform(xla), xla.python)
    return done


def _last_compile(folder: Path) -> Compile | None:
    """A dynamic module gets a second compile if XLA rejects it, and a GPU compiles helpers."""
    written = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    starts = sorted(folder.glob("*.before_optimizations.txt"), key=written.__getitem__)
    if not starts:
        return None
    name = starts[0].name.split(".", 1)[1]
    last = next(path for path in reversed(starts) if path.name.endswith(f".{name}"))
    prefix = last.name.partition(".")[0]
    for path, when in written.items():
        # After a crash, the new worker gives its first compile the old one's number.
        if path.is_file() and (when < written[last] or not path.name.startswith(f"{prefix}.")):
            path.unlink()
    return next(iter(compiles_in(of_folder(folder))), None)
