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
from pathlib import Path
from typing import Any

import numpy as np

from . import wire
from .wire import Arrays, Header

_PR_SET_PDEATHSIG = 1


def _transform(
    method: Callable[["Service", bytes], bytes | str],
) -> Callable[["Service", Arrays], Arrays]:
    """Makes a request of a function from one format to another."""

    def serve(service: "Service", arrays: Arrays) -> Arrays:
        service._announce("parse")
        result = method(service, b"".join(array.tobytes() for array in arrays if array is not None))
        return [np.frombuffer(result.encode() if isinstance(result, str) else result, np.uint8)]

    return serve


class Service:
    """What a worker does, with one method for each kind of request."""

    def __init__(self, platform: str, announce: Callable[[str], None]) -> None:
        # Imported only now: the import is slow, and can fail or print.
        from . import passes, pjrt

        self._pjrt, self._passes = pjrt, passes
        self._announce = announce
        self._executables: dict[str, Any] = {}
        self.device = pjrt.Device(platform)

    @_transform
    def reprint(self, text: bytes) -> str:
        """The text as XLA prints it, which spells out every shape."""
        return self._pjrt.printed(self._pjrt.parse(text.decode()))

    @_transform
    def convert(self, text: bytes) -> bytes:
        """HLO text as StableHLO bytecode."""
        return self._stablehlo(text.decode())

    @_transform
    def to_proto(self, text: bytes) -> bytes:
        """HLO text as a serialised `HloModuleProto`."""
        return self._pjrt.to_proto(self._pjrt.parse(text.decode()))

    @_transform
    def to_stablehlo(self, request: bytes) -> str:
        """HLO text as StableHLO text. A line of JSON before it says what to keep of the header."""
        header, _, text = request.decode().partition("\n")
        module = self._pjrt.parse(text)
        self._announce("convert")
        return self._pjrt.export_stablehlo(module, **json.loads(header))

    @_transform
    def from_proto(self, data: bytes) -> str:
        """A serialised `HloModuleProto` as HLO text."""
        return self._pjrt.printed(self._pjrt.from_proto(data))

    @_transform
    def from_stablehlo(self, code: bytes) -> str:
        """StableHLO as HLO text."""
        return self._pjrt.text_of_stablehlo(code)

    def load(
        self,
        _: Arrays,
        key: str,
        text: str,
        options: dict[str, object],
        disabled: list[str],
        keep: list[str],
        assignment: list[int],
    ) -> Arrays:
        """Compiles a text under `key`, and drops the other executables except `keep`."""
        self._executables = {kept: self._executables[kept] for kept in keep}
        code = self._stablehlo(text)
        self._announce("compile")
        self._passes.require_passes(self.device, disabled, code, options, assignment)
        self._executables[key] = self.device.compile(code, options, assignment)
        return []

    def execute(self, inputs: Arrays, key: str, outputs: list[list[int] | None]) -> Arrays:
        """Runs the executable that was loaded under `key`."""
        executable, given = self._executables[key], wire.in_rows(inputs)
        returned = self.device.execute(executable, given, outputs, self._announce)
        return wire.from_rows(returned)

    def sample(
        self, inputs: Arrays, key: str, outputs: list[list[int] | None], **plan: int
    ) -> Arrays:
        """Profiles a run. Returns the outputs, the profile and the seconds of each repeat."""
        executable, given = self._executables[key], wire.in_rows(inputs)
        returned, xspace, seconds = self.device.sample(
            executable, given, outputs, self._announce, **plan
        )
        more = [np.frombuffer(xspace, np.uint8), np.array(seconds)]
        return wire.from_rows(returned) + more

    def _stablehlo(self, text: str) -> bytes:
        self._announce("parse")
        module = self._pjrt.parse(text)
        self._announce("convert")
        return self._pjrt.to_stablehlo(module)


def main(platform: str, parent: int) -> None:
    """Answers requests from standard input until it closes."""
    _bind_to_parent(parent)
    _be_expendable()
    # Native code may print, so the pipe moves off standard output.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    replies.write(b"\n" + wire.GREETING)

    def reply(header: Header, arrays: Arrays | tuple[()] = ()) -> None:
        wire.send(replies, header, arrays)

    def fail(error: Exception) -> None:
        reply({"error": str(error) or type(error).__name__})

    reply({"stage": "start"})
    try:
        service = Service(platform, lambda stage: reply({"stage": stage}))
    except Exception as error:
        fail(error)
        return
    reply({"device": service.device.description, "details": service.device.details})

    while True:
        try:
            request, arrays = wire.receive(sys.stdin.buffer)
        except EOFError:
            # A clean exit would wait for XLA's threads.
            os._exit(0)
        try:
            arrays = getattr(service, request.pop("method"))(arrays, **request)
        except Exception as error:
            fail(error)
        else:
            reply({}, arrays)
        del arrays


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
