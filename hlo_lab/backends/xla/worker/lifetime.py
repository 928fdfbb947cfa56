"""Makes the worker the one that dies: with its parent, and when memory runs out."""

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
from pathlib import Path

_PR_SET_PDEATHSIG = 1


def bind_to_parent(parent: int) -> None:
    if sys.platform == "linux":
        # Unlike the thread below, this works while native code hangs with the GIL held.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.name == "posix":
        threading.Thread(target=_exit_after, args=(parent,), daemon=True).start()


def be_expendable() -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    if sys.platform != "win32":
        import resource

        # Crashes are routine here, and each would leave a core file in the user's folder.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _exit_after(parent: int) -> None:
    with contextlib.suppress(OSError):
        while True:
            os.kill(parent, 0)
            time.sleep(0.5)
    os._exit(1)
