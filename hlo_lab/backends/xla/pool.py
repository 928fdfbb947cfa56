"""Keeps one warm worker for each platform and interpreter, with its executables."""

import atexit
import json
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, count
from typing import TypeVar

import numpy as np

from hlo_lab.backends.result import Execution, Plan
from hlo_lab.backends.xla import activity
from hlo_lab.backends.xla.callbacks import Answers
from hlo_lab.backends.xla.failures import BEHIND_ANOTHER
from hlo_lab.backends.xla.process import Answer, WorkerProcess
from hlo_lab.backends.xla.program import Program
from hlo_lab.backends.xla.settings import Xla, compile_options, xla_flags
from hlo_lab.ir.deadlines import Deadline, OutOfTime
from hlo_lab.ir.errors import BackendError
from hlo_lab.values.dtypes import Value

_T = TypeVar("_T")
_KEPT_EXECUTABLES = 32
_LEAST_HOST_DEVICES = 8
_SETTINGS = ("XLA_", "JAX_", "TF_", "CUDA_", "HIP_", "ROCR_", "TPU_", "LIBTPU_")
"""Variables that are read once, at the start: when one changes, the worker is replaced."""
_NOT_PASSED_ON = ("JAX_PLATFORM_NAME", "JAX_USE_SHARDY_PARTITIONER")
"""The module says which partitioner it needs, and the worker has to see its jax's own default."""


class Worker:
    """A process, started when first asked and again after it dies. Calls wait for each other."""

    def __init__(self, python: str, platform: str) -> None:
        self._python, self._platform = python, platform
        self._host_devices = 1
        self._lock = threading.Lock()
        self._process: WorkerProcess | None = None
        self._settings: dict[str, str] = {}
        self._loaded: dict[str, float] = {}
        """The executables, the latest last, each with the seconds that its compile took."""
        self._answers: Answers | None = None

    @property
    def is_calling_back(self) -> bool:
        """Whether it waits for a function of the user's, which may itself need a worker."""
        answers = self._answers
        return answers is not None and answers.running is not None

    def transform(
        self, conversion: str, source: str | bytes, deadline: Deadline, seconds: float | None = None
    ) -> bytes:
        """Converts between formats. `seconds` counts from when the worker is free."""
        data = source.encode(errors="replace") if isinstance(source, str) else source
        rows: list[list[Value]] = [[np.frombuffer(data, np.uint8)]]
        with self._exclusive(deadline) as process, deadline.applied():
            process.subject = ""
            ((result,),) = process.call("transform", Deadline(seconds), rows, conversion=conversion)
        assert result is not None
        return result.tobytes()

    def details(self) -> dict[str, str]:
        """The device and the versions. After any run, this waits for nothing."""
        if (self._python, self._platform) not in _details:
            with self._exclusive(Deadline(None)):
                pass
        return dict(_details[self._python, self._platform])

    def lacks(self, deadline: Deadline) -> frozenset[str]:
        """What its jaxlib cannot take, as `worker/versions.py` names it."""
        if (self._python, self._platform) not in _lacks:
            with self._exclusive(deadline):
                pass
        return _lacks[self._python, self._platform]

    def compile(self, xla: Xla, program: Program, deadline: Deadline, afresh: bool = False) -> None:
        """Compiles a program. With `afresh`, even a second time: the options may ask for a dump."""
        with self._exclusive(deadline, program.assignment.devices) as process:
            self._load(process, xla, program, deadline, afresh)

    def run(
        self,
        xla: Xla,
        program: Program,
        rows: Sequence[list[Value]],
        deadline: Deadline,
        plan: Plan | None,
        answers: Answers,
    ) -> Execution:
        """Compiles unless it has already, and runs: once, or by a plan and under the profiler."""
        with self._exclusive(deadline, program.assignment.devices) as process:
            key = self._load(process, xla, program, deadline)
            call = partial(
                process.call,
                "execute",
                deadline,
                rows,
                key=key,
                outputs=program.dimensions,
                plan=plan,
                left_out=answers.left_out,
            )
            try:
                *outputs, (xspace, seconds) = (
                    self._calling_back(call, answers, deadline, program.assignment.devices)
                    if program.prepared.callbacks.sites
                    else call()
                )
            except BackendError:
                if self._platform != "cpu":
                    # After a fault, an accelerator's context fails every later call.
                    self.stop()
                raise
            assert xspace is not None
            assert seconds is not None
            transfer = process.stages.report_run(program.name, chain(*rows, *outputs), plan)
            profile = xspace.tobytes(), seconds.tolist()
            return Execution(outputs, process.device, self._loaded[key], transfer, *profile)

    def stop(self) -> None:
        """Ends the process, and forgets its executables."""
        if self._process:
            self._process.stop()
        self._process, self._loaded = None, {}

    def _calling_back(
        self, call: Callable[[Answer], _T], answers: Answers, deadline: Deadline, devices: int
    ) -> _T:
        """Makes a call that may wait for a function of the user's, which Python cannot stop."""

        def answer(index: int, launch: int, operands: list[Value]) -> list[Value] | None:
            results = answers(index, launch, operands)
            if answers.failure and devices > 1:
                # This ends the worker, whose other devices would wait for the one that failed.
                raise answers.failure
            return None if answers.failure else results

        self._answers = answers
        try:
            return deadline.call(partial(call, answer))
        except OutOfTime:
            self.stop()
            raise BackendError(deadline.verdict, stage="execute", signal="SIGKILL") from None
        except KeyboardInterrupt:
            self.stop()
            raise
        finally:
            self._answers = None

    @contextmanager
    def _exclusive(self, deadline: Deadline, devices: int = 1) -> Iterator[WorkerProcess]:
        """Waits for other threads' calls and for the start. Giving up disturbs neither."""
        if deadline.is_over:
            raise BackendError(deadline.verdict, stage="prepare")
        if not deadline.wait(lambda seconds: self._lock.acquire(timeout=seconds)):
            raise BackendError(f"{deadline.verdict} {BEHIND_ANOTHER}", stage="start")
        try:
            process = self._running(devices)
            with deadline.paused():
                process.await_start(deadline)
            _details[self._python, self._platform] = process.details
            _lacks[self._python, self._platform] = process.lacks
            yield process
        finally:
            self._lock.release()

    def _load(
        self,
        process: WorkerProcess,
        xla: Xla,
        program: Program,
        deadline: Deadline,
        afresh: bool = False,
    ) -> str:
        options, assignment = compile_options(xla)[0], program.assignment.for_pjrt
        process.subject = program.name
        key = json.dumps([program.digest, options, assignment], sort_keys=True)
        seconds = self._loaded.pop(key, None)
        if afresh or seconds is None:
            self._loaded = dict(list(self._loaded.items())[1 - _KEPT_EXECUTABLES :])
            request: dict[str, object] = {
                "text": program.text,
                "options": options,
                "assignment": assignment,
            }
            request |= {"callbacks": program.prepared.callbacks.count, "keep": list(self._loaded)}
            request["passes"] = list(_passes.get((self._python, self._platform), ()))
            process.call("load", deadline, (), None, key=key, **request)
            seconds = process.stages.seconds()
            activity.report(activity.Event("compile", seconds, program.name))
        self._loaded[key] = seconds
        return key

    def _running(self, devices: int) -> WorkerProcess:
        if self._platform == "cpu" and devices > self._host_devices:
            # JAX fixes their number when it starts.
            self.stop()
            self._host_devices = max(devices, _LEAST_HOST_DEVICES)
        settings = {name: os.environ[name] for name in os.environ if name.startswith(_SETTINGS)}
        settings["XLA_FLAGS"] = xla_flags()
        if self._process is None or not self._process.is_alive or settings != self._settings:
            self.stop()
            self._process = WorkerProcess(self._python, self._platform, self._environment())
            self._settings = settings
        return self._process

    def _environment(self) -> dict[str, str]:
        """The environment variables that the process starts with."""
        environment = {
            **{name: value for name, value in os.environ.items() if name not in _NOT_PASSED_ON},
            # Only this platform is opened, so a CPU worker never takes an accelerator.
            "JAX_PLATFORMS": self._platform,
            "XLA_FLAGS": xla_flags(),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        if self._host_devices > 1:
            environment["JAX_NUM_CPU_DEVICES"] = str(self._host_devices)
        return environment


_workers: dict[tuple[int, str, str, bool, int], Worker] = {}
_details: dict[tuple[str, str], dict[str, str]] = {}
"""Of the latest worker that was used, by interpreter and platform."""
_lacks: dict[tuple[str, str], frozenset[str]] = {}
_passes: dict[tuple[str, str], frozenset[str]] = {}


def worker(platform: str, python: str | os.PathLike[str] | None = None, devices: int = 1) -> Worker:
    """The worker for a platform and an interpreter.

    A forked process gets workers of its own. So do runs on several host devices, whose further
    threads could change the order of a sum in the other runs, and a run from within a callback.
    """
    interpreter = os.fspath(python or sys.executable)
    key = (os.getpid(), interpreter, platform, platform == "cpu" and devices > 1)
    workers = (
        _workers.setdefault((*key, depth), Worker(interpreter, platform)) for depth in count()
    )
    return next(found for found in workers if not found.is_calling_back)


def vouch_for(passes: Iterable[str], platform: str, python: str | os.PathLike[str] | None) -> None:
    """Notes passes that a dump has named. A worker would check a name by a compile that has it."""
    key = (os.fspath(python or sys.executable), platform)
    _passes[key] = _passes.get(key, frozenset()).union(passes)


def version_of(platform: str, python: str | os.PathLike[str]) -> str:
    """The version of an interpreter's jax. Empty if no worker of it has started."""
    return _details.get((os.fspath(python), platform), {}).get("jax", "")


@atexit.register
def stop_workers() -> None:
    """Ends the workers that this process started."""
    for (owner, *_), running in list(_workers.items()):
        if owner == os.getpid():
            running.stop()
