"""Frames: a length, a JSON header, then the raw bytes of the arrays that the header lists."""

import json
import math
import struct
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

GREETING = b"hlo-lab worker\n"
"""Frames start after this line. Start-up scripts may print before it."""

Header = dict[str, Any]
Arrays = list[NDArray[Any] | None]

_LENGTH = struct.Struct("<Q")
# PJRT's CPU client uses a buffer in place only if it is aligned like this.
_ALIGNMENT = 64


def send(stream: IO[bytes], header: Header, arrays: Sequence[NDArray[Any] | None] = ()) -> None:
    """Writes one frame. None stands for a token."""
    described = [None if a is None else (a.dtype.name, a.shape) for a in arrays]
    encoded = json.dumps({**header, "arrays": described}).encode()
    stream.write(_LENGTH.pack(len(encoded)) + encoded)
    for array in arrays:
        if array is not None:
            stream.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    stream.flush()


def receive(stream: IO[bytes]) -> tuple[Header, Arrays]:
    """Reads one frame. Raises EOFError if the other side has gone."""
    (length,) = _LENGTH.unpack(_read(stream, _LENGTH.size).tobytes())
    header = json.loads(_read(stream, length).tobytes())
    arrays: Arrays = []
    for described in header.pop("arrays"):
        if described is None:
            arrays.append(None)
            continue
        name, shape = described
        dtype = _dtype(name)
        arrays.append(_read(stream, math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape))
    return header, arrays


def from_rows(rows: Sequence[Arrays]) -> Arrays:
    """Joins the arrays of several devices into one list, after the number of rows."""
    return [np.array(len(rows)), *(array for row in rows for array in row)]


def in_rows(arrays: Arrays) -> list[Arrays]:
    """Splits what `from_rows` joined."""
    number, *rest = arrays
    assert number is not None
    length = len(rest) // int(number)
    return [rest[n * length : (n + 1) * length] for n in range(int(number))]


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
