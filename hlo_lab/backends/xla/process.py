"""One worker process, as its parent sees it."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

from hlo_lab.backends.xla import activity
from hlo_lab.backends.xla.activity import Stages
from hlo_lab.backends.xla.worker import wire
from hlo_lab.ir.deadlines import POLL_SECONDS, Deadline
from hlo_lab.ir.errors import BackendError
from hlo_lab.values import memory
from hlo_lab.values.dtypes import Value

_MAIN = Path(__file__).with_name("worker") / "__main__.py"
_START_SECONDS = 180
_STDERR_BYTES = 8000
_PIPE_BYTES = 2**20
_RESERVE = 2**29
"""Memory that is kept for the user's kernel. The system's own killer may pick any process, and in
some containers it takes them all."""

Answer = Callable[[int, int, list[Value]], list[Value] | None]
"""As `relay.Answer`. None makes the callback fail in the worker."""


class Watchdog:
    """Kills a worker that takes too long, or that is about to exhaust the machine's memory."""

    def __init__(self, deadline: Deadline, kill: Callable[[], None]) -> None:
        self.verdict: str | None = None
        """Why it killed, if it did."""
        self._deadline, self._kill = deadline, kill
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        floor = None
        while not self._done.wait(POLL_SECONDS):
            room = memory.available_bytes()
            if floor is None and room is not None:
                # A machine that was short of memory before the call is no reason to stop it.
                floor = min(_RESERVE, room // 2)
            if self._deadline.is_over:
                self.verdict = self._deadline.verdict
            elif floor is not None and room is not None and room < floor:
                self.verdict = "ran out of memory"
            else:
                continue
            self._kill()
            return


class WorkerProcess:
    """A worker's process and its pipes.

    It starts in the background, so that a call which cannot wait leaves it for the next.
    """

    def __init__(self, python: str, platform: str, environment: dict[str, str]) -> None:
        self.stages = Stages("start")
        """Those of the latest call."""
        self.subject = ""
        """The name of the module that it is working on."""
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (closed in stop)
        command = [python, str(_MAIN), platform, str(os.getpid())]
        try:
            self._process = (
                _launcher(os.getpid()).submit(self._spawn, command, environment).result()
            )
        except OSError as error:
            self._stderr.close()
            raise BackendError(f"could not run {python}: {error.strerror}", stage="start") from None
        assert self._process.stdin
        assert self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self.device = ""
        self.details: dict[str, str] = {}
        self.lacks: frozenset[str] = frozenset()
        self._is_stopped = False
        self._started = threading.Event()
        self._start_failure: BackendError | None = None
        threading.Thread(target=self._start, name="hlo-lab-start", daemon=True).start()

    def await_start(self, deadline: Deadline) -> None:
        """Waits for the start. Raises, as `call` does, if that fails or the time runs out."""
        if not (self._started.is_set() or deadline.wait(self._started.wait)):
            raise BackendError(deadline.verdict, stage="start")
        if self._start_failure:
            raise self._start_failure

    @property
    def is_alive(self) -> bool:
        """Whether the process has not ended."""
        return self._process.poll() is None

    def call(
        self,
        method: str,
        deadline: Deadline,
        rows: Sequence[list[Value]] = (),
        answer: Answer | None = None,
        **arguments: object,
    ) -> list[list[Value]]:
        """Sends a request. A BackendError from here is a phrase for `failures.explain`.

        `answer` is asked for the results of each Python callback that the worker passes on.
        """
        if deadline.is_over:
            # The watchdog would kill the worker for nothing.
            raise BackendError(deadline.verdict, stage="prepare")
        request = {"method": method, **arguments}
        stage = "transfer" if rows else "parse"
        send = partial(wire.send, self._requests, request, rows)
        return self._exchange(send, stage, deadline, answer)[1]

    def stop(self) -> None:
        """Kills the process, which is not reported as a crash."""
        self._is_stopped = True
        self._kill()
        self._started.wait()
        self._close()

    def _start(self) -> None:
        try:
            greeting, _ = self._exchange(self._await_greeting, "start", Deadline(_START_SECONDS))
            self.device, self.details = greeting["device"], greeting["details"]
            self.lacks = frozenset(greeting["lacks"])
        except BackendError as failure:
            self._close()
            self._start_failure = failure
        finally:
            self._started.set()

    def _close(self) -> None:
        self._kill()
        self._process.wait()
        for stream in (self._requests, self._replies, self._stderr):
            with contextlib.suppress(OSError):
                stream.close()

    def _spawn(self, command: list[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            env=environment,
            # Jupyter interrupts the kernel's whole process group, idle workers included.
            start_new_session=True,
        )

    def _await_greeting(self) -> None:
        if sys.platform == "linux":
            import fcntl

            for pipe in (self._requests, self._replies):
                with contextlib.suppress(OSError):
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        while self._replies.readline() not in (wire.GREETING, b""):
            pass

    def _kill(self) -> None:
        if self.is_alive and os.name == "posix":
            # The group includes what XLA has started, such as ptxas.
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()

    def _exchange(
        self,
        begin: Callable[[], None],
        stage: str,
        deadline: Deadline,
        answer: Answer | None = None,
    ) -> tuple[wire.Header, list[list[Value]]]:
        logged = os.fstat(self._stderr.fileno()).st_size
        watchdog = Watchdog(deadline, self._kill)
        stages = self.stages = Stages(stage)
        try:
            with watchdog:
                begin()
                while True:
                    header, rows = wire.receive(self._replies)
                    if "stage" in header:
                        stages.enter(header["stage"])
                    elif answer and "callback" in header:
                        results = answer(header["callback"], header["launch"], rows[0])
                        wire.send(self._requests, {}, () if results is None else [results])
                    else:
                        break
            verdict, answered = watchdog.verdict, not watchdog.verdict
        except (EOFError, OSError):
            verdict, answered = watchdog.verdict, False
        except MemoryError:
            self._kill()
            verdict, answered = "ran out of memory", False
        except BaseException:
            # An interrupt. Native code would not notice a signal, and the pipes are mid-frame.
            self._close()
            raise
        # Raised out here, so that the error does not keep half-received arrays alive.
        if not answered:
            raise self._death(stages.current, verdict, logged)
        if "error" in header:
            message = f"failed: {header['error']}"
            raise BackendError(message, stage=stages.current, stderr=self._logged_since(logged))
        return header, rows

    def _death(self, stage: str, verdict: str | None, logged: int) -> BackendError:
        if not (self._is_stopped or (verdict or "").startswith("timed out")):
            activity.report(activity.Event("crash", self.stages.seconds(), self.subject))
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        stderr = self._logged_since(logged)
        self._close()
        code = self._process.returncode
        name = {known.value: known.name for known in signal.Signals}.get(-code)
        what = {
            None: f"exited with status {code}",
            "SIGABRT": "aborted (SIGABRT)",
            "SIGSEGV": "crashed with a segmentation fault (SIGSEGV)",
            "SIGKILL": "was killed (SIGKILL), as happens when the system runs out of memory,",
        }.get(name, f"died of {name}")
        status = None if name else code
        return BackendError(verdict or what, stage=stage, signal=name, status=status, stderr=stderr)

    def _logged_since(self, offset: int) -> str:
        size = os.fstat(self._stderr.fileno()).st_size
        self._stderr.seek(max(offset, size - _STDERR_BYTES))
        return self._stderr.read().decode(errors="replace")


@cache
def _launcher(pid: int) -> ThreadPoolExecutor:
    """The one lasting thread that starts all workers.

    Linux tells a child when the *thread* that started it ends. A forked process has another `pid`,
    and needs a thread of its own.
    """
    return ThreadPoolExecutor(1, thread_name_prefix="hlo-lab-launcher")
