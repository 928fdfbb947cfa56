"""Frames: a length, a JSON header, then the raw bytes of the arrays that the header lists.

The arrays come in rows, such as one for each device.
"""

import json
import math
import struct
from collections.abc import Sequence
from itertools import chain
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

GREETING = b"hlo-lab worker\n"
"""Frames start after this line. Start-up scripts may print before it."""

Header = dict[str, Any]
Arrays = list[NDArray[Any] | None]
"""One row. None stands for a token."""

_LENGTH = struct.Struct("<Q")
# PJRT's CPU client uses a buffer in place only if it is aligned like this.
_ALIGNMENT = 64


def send(stream: IO[bytes], header: Header, rows: Sequence[Arrays] = ()) -> None:
    """Writes one frame."""
    described = [[None if x is None else (x.dtype.name, x.shape) for x in row] for row in rows]
    encoded = json.dumps({**header, "rows": described}).encode()
    stream.write(_LENGTH.pack(len(encoded)) + encoded)
    for array in chain(*rows):
        if array is not None:
            stream.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    stream.flush()


def receive(stream: IO[bytes]) -> tuple[Header, list[Arrays]]:
    """Reads one frame. Raises EOFError if the other side has gone."""
    (length,) = _LENGTH.unpack(_read(stream, _LENGTH.size).tobytes())
    header = json.loads(_read(stream, length).tobytes())
    rows = [[None if x is None else _array(stream, *x) for x in row] for row in header.pop("rows")]
    return header, rows


def _array(stream: IO[bytes], type_name: str, shape: Sequence[int]) -> NDArray[Any]:
    dtype = _dtype(type_name)
    return _read(stream, math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def _dtype(name: str) -> np.dtype[Any]:
    if hasattr(np, name):
        return np.dtype(getattr(np, name))  # type: ignore[no-any-return]
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name))  # type: ignore[no-any-return]


def _read(stream: IO[bytes], size: int) -> NDArray[np.uint8]:
    spare = np.empty(size + _ALIGNMENT, np.uint8)
    start = -spare.ctypes.data % _ALIGNMENT
    buffer = spare[start : start + size]
    if stream.readinto(buffer.data) != size:  # type: ignore[attr-defined]
        raise EOFError
    return buffer
