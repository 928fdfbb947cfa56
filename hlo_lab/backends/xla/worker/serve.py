"""The worker's loop. It announces each stage, so that a death can be attributed to one."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from . import lifetime, wire
from .wire import Arrays, Header


def _transform(
    method: Callable[["Service", bytes], bytes | str],
) -> Callable[["Service", Arrays], Arrays]:
    """Makes a request of a function from one format to another."""

    def serve(service: "Service", arrays: Arrays) -> Arrays:
        service._announce("parse")
        result = method(service, b"".join(each.tobytes() for each in arrays if each is not None))
        return [np.frombuffer(result.encode() if isinstance(result, str) else result, np.uint8)]

    return serve


class Service:
    """One method for each kind of request."""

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
        return self._stablehlo(text.decode())

    @_transform
    def to_proto(self, text: bytes) -> bytes:
        return self._pjrt.to_proto(self._pjrt.parse(text.decode()))

    @_transform
    def to_stablehlo(self, request: bytes) -> str:
        """Takes a line of JSON with what to keep of the header, and then the text."""
        header, _, text = request.decode().partition("\n")
        module = self._pjrt.parse(text)
        self._announce("convert")
        return self._pjrt.export_stablehlo(module, **json.loads(header))

    @_transform
    def from_proto(self, data: bytes) -> str:
        return self._pjrt.printed(self._pjrt.from_proto(data))

    @_transform
    def from_stablehlo(self, code: bytes) -> str:
        return self._pjrt.text_of_stablehlo(code)

    def load(
        self,
        _: Arrays,
        key: str,
        text: str,
        options: dict[str, object],
        disabled: list[str],
        keep: list[str],
        grid: list[int],
    ) -> Arrays:
        self._executables = {kept: self._executables[kept] for kept in keep}
        code = self._stablehlo(text)
        self._announce("compile")
        self._passes.require_passes(self.device, disabled, code, options, grid)
        self._executables[key] = self.device.compile(code, options, grid)
        return []

    def execute(self, inputs: Arrays, key: str, outputs: list[list[int] | None]) -> Arrays:
        executable, given = self._executables[key], wire.in_rows(inputs)
        returned = self.device.execute(executable, given, outputs, self._announce)
        return wire.from_rows(returned)

    def sample(
        self, inputs: Arrays, key: str, outputs: list[list[int] | None], **plan: int
    ) -> Arrays:
        """The outputs, then the profile and the seconds of each repeat."""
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
    lifetime.bind_to_parent(parent)
    lifetime.be_expendable()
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
