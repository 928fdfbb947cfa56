"""The worker's loop. It announces each stage, so that a death can be attributed to one."""

import contextlib
import ctypes
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from . import wire
from .relay import Answer
from .wire import Arrays

_PR_SET_PDEATHSIG = 1


class Service:
    """What a worker does, with one method for each kind of request and each conversion."""

    def __init__(self, platform: str, announce: Callable[[str], None], ask: Answer) -> None:
        # Imported only now: the import is slow, and can fail or print.
        from . import pjrt, versions

        versions.ask_for_host_devices()
        self._pjrt = pjrt
        self._announce, self._ask = announce, ask
        self._executables: dict[str, Any] = {}
        self.device = pjrt.Device(platform)

    def transform(self, rows: list[Arrays], conversion: str) -> list[Arrays]:
        """Converts the bytes of one array from one format to another, with the method named."""
        ((data,),) = rows
        assert data is not None
        self._announce("parse")
        result = getattr(self, conversion)(data.tobytes())
        return [[np.frombuffer(result.encode() if isinstance(result, str) else result, np.uint8)]]

    def reprint(self, text: bytes) -> str:
        """The text as XLA prints it, which spells out every shape."""
        return self._pjrt.printed(self._pjrt.parse(text.decode()))

    def convert(self, text: bytes) -> bytes:
        """HLO text as StableHLO bytecode."""
        module = self._pjrt.parse(text.decode())
        self._announce("convert")
        return self._pjrt.with_donors(self._pjrt.to_stablehlo(module), text.decode())

    def to_proto(self, text: bytes) -> bytes:
        """HLO text as a serialised `HloModuleProto`."""
        return self._pjrt.to_proto(self._pjrt.parse(text.decode()))

    def to_stablehlo(self, request: bytes) -> str:
        """HLO text as StableHLO text. A line of JSON before it says what to keep of the header."""
        header, _, text = request.decode().partition("\n")
        module = self._pjrt.parse(text)
        self._announce("convert")
        return self._pjrt.export_stablehlo(module, **json.loads(header))

    def from_proto(self, data: bytes) -> str:
        """A serialised `HloModuleProto` as HLO text."""
        return self._pjrt.printed(self._pjrt.from_proto(data))

    def from_stablehlo(self, code: bytes) -> str:
        """StableHLO as HLO text."""
        return self._pjrt.text_of_stablehlo(code)

    def load(
        self,
        _: list[Arrays],
        key: str,
        text: str,
        options: dict[str, object],
        assignment: list[int],
        callbacks: int,
        keep: list[str],
        passes: list[str],
    ) -> list[Arrays]:
        """Compiles a text under `key`, and drops the other executables except `keep`."""
        self._executables = {kept: self._executables[kept] for kept in keep}
        code = self.convert(text.encode(errors="replace"))
        self._announce("compile")
        self._executables[key] = self.device.compile(code, options, assignment, callbacks, passes)
        return []

    def execute(
        self,
        rows: list[Arrays],
        key: str,
        outputs: list[list[int] | None],
        plan: list[int] | None,
        left_out: list[tuple[int, int]],
    ) -> list[Arrays]:
        """Runs what was loaded under `key`. A last row has the profile and the repeats' seconds.

        `left_out` has the callbacks that the parent is not asked about, with their tokens' number.
        """
        executable, tokens = self._executables[key], dict(left_out)

        def answer(index: int, launch: int, operands: Arrays) -> Arrays:
            return [None] * tokens[index] if index in tokens else self._ask(index, launch, operands)

        with executable.relay.answered_by(answer):
            returned, xspace, seconds = executable.run(rows, outputs, self._announce, plan)
        return [*returned, [np.frombuffer(xspace, np.uint8), np.array(seconds)]]


def main(platform: str, parent: int) -> None:
    """Answers requests from standard input until it closes."""
    _bind_to_parent(parent)
    _be_expendable()
    # Native code may print, so the pipe moves off standard output.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    replies.write(b"\n" + wire.GREETING)

    reply = partial(wire.send, replies)

    def fail(error: Exception) -> None:
        reply({"error": str(error) or type(error).__name__})

    def ask(index: int, launch: int, operands: Arrays) -> Arrays:
        reply({"callback": index, "launch": launch}, [operands])
        _, rows = wire.receive(sys.stdin.buffer)
        if not rows:
            raise RuntimeError("The callback failed.")
        return rows[0]

    reply({"stage": "start"})
    try:
        service = Service(platform, lambda stage: reply({"stage": stage}), ask)
    except Exception as error:
        fail(error)
        return
    device = service.device
    reply({"device": device.description, "details": device.details, "lacks": device.lacks})

    while True:
        try:
            request, rows = wire.receive(sys.stdin.buffer)
        except EOFError:
            # A clean exit would wait for XLA's threads.
            os._exit(0)
        try:
            rows = getattr(service, request.pop("method"))(rows, **request)
        except Exception as error:
            fail(error)
        else:
            reply({}, rows)
        del rows


def _bind_to_parent(parent: int) -> None:
    """Makes this process end when its parent does."""
    if sys.platform == "linux":
        # Unlike the thread below, this works while native code hangs with the GIL held.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.name == "posix":
        threading.Thread(target=_exit_after, args=(parent,), daemon=True).start()


def _be_expendable() -> None:
    """Makes this process the one that the system kills when memory runs out."""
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
