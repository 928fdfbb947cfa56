"""Runs each step in a process of its own, so that a hang or a crash costs only that step.

The results are a few flat files, which are easy to copy off a host. They are brought up to date
after each step, so a check that is cut short leaves what it had.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import hlo_lab as hl
from gpu_check.child import SKIPPED
from gpu_check.registry import Step
from hlo_lab.backends.xla.devices import jax_platform

CHECKOUT = Path(__file__).resolve().parents[2]
TOTAL_SECONDS = 540
SUMMARY, ARCHIVE, LOG = "summary.txt", "steps.zip", "log.txt"
_MOST_AT_ONCE = 4
_GRACE_SECONDS = 2
_LINES_OF_A_FAILURE = 25


@dataclass(frozen=True)
class Outcome:
    status: str = "not run"
    seconds: float = 0
    log: str = ""

    @property
    def is_fine(self) -> bool:
        return self.status in ("passed", "skipped")


class Running:
    """A step's process. It leads a process group, so that stopping it stops what it started."""

    def __init__(self, step: Step, on: str, folder: Path, deadline: float) -> None:
        self.step, self.folder, self._start = step, folder, time.monotonic()
        self._deadline = min(deadline, self._start + step.seconds)
        folder.mkdir()
        with (folder / LOG).open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-m", "gpu_check.child", step.module, step.name, on],
                cwd=folder,
                env=_environment(step, on),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def is_over(self) -> bool:
        return self._process.poll() is not None or time.monotonic() > self._deadline

    def finish(self) -> Outcome:
        """Stops whatever still runs, and says how the step ended."""
        code = self._process.poll()
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(self._process.pid, ending)
                self._process.wait(_GRACE_SECONDS)
        if code is None:
            status = "timed out" if time.monotonic() > self._deadline else "interrupted"
        elif code < 0:
            status = f"crashed ({signal.strsignal(-code)})"
        else:
            status = {0: "passed", SKIPPED: "skipped"}.get(code, "failed")
        log = (self.folder / LOG).read_text(errors="replace")
        return Outcome(status, time.monotonic() - self._start, log)


class Results:
    """The folder of results."""

    def __init__(self, folder: Path, heading: str, steps: Sequence[Step]) -> None:
        self._folder, self._heading = folder, heading
        self.outcomes = {step.name: Outcome() for step in steps}
        folder.mkdir(parents=True, exist_ok=True)
        for stale in filter(None, [ARCHIVE, *(step.leaves for step in steps)]):
            (folder / stale).unlink(missing_ok=True)
        self._write_summary()

    def add(self, run: Running) -> None:
        name = run.step.name
        self.outcomes[name] = run.finish()
        print(self._row(name), flush=True)
        with zipfile.ZipFile(self._folder / ARCHIVE, "a", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(filter(Path.is_file, run.folder.rglob("*"))):
                if path.name == run.step.leaves:
                    shutil.copy(path, self._folder)
                else:
                    archive.write(path, path.relative_to(run.folder.parent))
        self._write_summary()

    def verdict(self) -> str:
        """The end of each failure's log, and a last line that counts them."""
        bad = {name: outcome for name, outcome in self.outcomes.items() if not outcome.is_fine}
        lines = []
        for name, outcome in bad.items():
            if tail := outcome.log.splitlines()[-_LINES_OF_A_FAILURE:]:
                lines += ["", f"--- {name}: {outcome.status}", *(line[:300] for line in tail)]
        if bad:
            last = f"FAILED: {len(bad)} of {len(self.outcomes)} steps: {', '.join(bad)}"
        else:
            last = f"OK: none of {len(self.outcomes)} steps failed"
        return "\n".join([*lines, "", last])

    def _row(self, name: str) -> str:
        outcome = self.outcomes[name]
        reason = outcome.log.splitlines()[-1:] if outcome.status == "skipped" else []
        return "  ".join([f"{name:28} {outcome.seconds:4.0f} s", outcome.status, *reason])

    def _write_summary(self) -> None:
        rows = map(self._row, self.outcomes)
        text = "\n".join([self._heading, *rows, self.verdict(), ""])
        (self._folder / SUMMARY).write_text(text, encoding="utf-8")


def run_steps(steps: Sequence[Step], on: str, folder: Path, seconds: float = TOTAL_SECONDS) -> bool:
    """Runs the steps within `seconds` in all, and returns whether none failed.

    Raises:
        BackendError: This machine has no such device.
    """
    deadline = time.monotonic() + seconds
    try:
        jax_platform(hl.Xla(on))
    except hl.BackendError as error:
        Results(folder, f"{error}\n", steps)
        raise
    heading = _heading(on)
    print(heading, flush=True)
    results = Results(folder, heading, steps)
    waiting = sorted(steps, key=lambda step: step.preallocates)
    running: list[Running] = []
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as scratch:
        try:
            while running or (waiting and time.monotonic() < deadline):
                if waiting and time.monotonic() < deadline and _has_room(waiting[0], running):
                    step = waiting.pop(0)
                    running.append(Running(step, on, Path(scratch, step.name), deadline))
                for run in [run for run in running if run.is_over()]:
                    running.remove(run)
                    results.add(run)
                time.sleep(0.05)
        finally:
            for run in running:
                results.add(run)
    print(f"{results.verdict()}\nThe results are in {folder}.")
    return all(outcome.is_fine for outcome in results.outcomes.values())


def _has_room(step: Step, running: Sequence[Running]) -> bool:
    if step.preallocates:
        return not running
    return len(running) < min(_MOST_AT_ONCE, os.cpu_count() or 1)


def _heading(on: str) -> str:
    device = hl.backends()[on]
    if on == "cpu":
        device += ", standing in for a GPU"
    versions = f"jax {metadata.version('jax')}, Python {sys.version.split()[0]}"
    return f"hlo-lab {hl.__version__} on {device}; {versions}\n"


def _environment(step: Step, on: str) -> dict[str, str]:
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    folders = [CHECKOUT, CHECKOUT / "tools", *(Path(folder).resolve() for folder in inherited)]
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
        # Once a platform is named, JAX fails without it, and does not fall back to the CPU.
        "JAX_PLATFORMS": ",".join(dict.fromkeys([jax_platform(hl.Xla(on)), "cpu"])),
        "JAX_NUM_CPU_DEVICES": "2",
        # The steps and their workers share the GPU's memory.
        "XLA_PYTHON_CLIENT_PREALLOCATE": str(step.preallocates).lower(),
    }
