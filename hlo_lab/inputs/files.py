"""Gets bytes and text from files, within the limits on their size."""

import bz2
import gzip
import io
import json
import lzma
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hlo_lab.ir.diagnostics import Document
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import byte_size, shorten

MAX_BYTES = 2**30
"""For one file, also after decompression."""
MAX_LINES = 10_000_000

_CHUNK = 2**22
_KEPT_WHILE_MEASURING = 2**26
_MOST_COMPRESSIONS = 3
_COMPRESSIONS: dict[bytes, Callable[[io.BytesIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"BZh91AY&SY": bz2.open,
}


def read_file(path: str | os.PathLike[str], most: int | None = None) -> bytes:
    """The whole file, or its first `most` bytes."""
    shown = shorten(os.fspath(path), 200)
    hint = " If this is text, end it with a newline." if ": " in shown or " = " in shown else ""
    try:
        with open(os.path.expanduser(path), "rb") as file:  # noqa: PTH111, PTH123 (never raises)
            if most:
                return file.read(most)
            size = os.fstat(file.fileno()).st_size
            require_size(size, shown)
            # A pipe or a device has no size.
            data = file.read() if size else file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        message = f"No such file: {shown} (the current folder is {Path.cwd()}).{hint}"
        raise HloLabError(message) from None
    except (OSError, ValueError) as error:
        raise HloLabError(
            f"Cannot read {shown}: {getattr(error, 'strerror', error)}.{hint}"
        ) from None
    require_size(len(data), shown)
    return data


def require_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise HloLabError(
            f"{name} is over the limit of {byte_size(MAX_BYTES)} for one input. "
            "Cut out the part that you need, or dump without large constants."
        )


def is_compressed(data: bytes) -> bool:
    return data.startswith(tuple(_COMPRESSIONS))


def decompress(data: bytes, name: str) -> tuple[bytes, str | None]:
    """Also returns what is wrong with the stream, if only a part of it could be read."""
    fault = None
    for _ in range(_MOST_COMPRESSIONS):
        opener = next((f for magic, f in _COMPRESSIONS.items() if data.startswith(magic)), None)
        if opener is None:
            break
        # Much data is only counted at first, so that a refusal costs no memory.
        chunks, size, fault = _inflate(opener(io.BytesIO(data)), name, _KEPT_WHILE_MEASURING)
        if size > _KEPT_WHILE_MEASURING:
            chunks, size, fault = _inflate(opener(io.BytesIO(data)), name, MAX_BYTES)
        if fault and not size:
            raise HloLabError(f"{name} is compressed, and cannot be unpacked: {fault}.")
        data = b"".join(chunks)
    return data, fault


def _inflate(stream: Any, name: str, keep: int) -> tuple[list[bytes], int, str | None]:
    chunks, size = [], 0
    try:
        while chunk := stream.read1(_CHUNK):
            size += len(chunk)
            require_size(size, f"Unpacked, {name}")
            if size <= keep:
                chunks.append(chunk)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        return chunks, size, str(error)
    return chunks, size, None


def decode(data: bytes) -> str:
    # The function is no more about JSON than its name: it tells UTF-8, -16 and -32 apart.
    return data.decode(json.detect_encoding(data), errors="replace")


def to_document(name: str, text: str) -> Document:
    require_size(len(text), name)
    if len(text) > MAX_LINES and max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise HloLabError(f"{name} is over the limit of {MAX_LINES:,} lines for one input.")
    if "\r" in text:
        # Among other line ends, a lone CR is a progress bar that redraws itself.
        text = text.replace("\r\n" if "\n" in text else "\r", "\n")
    return Document(name, text.removeprefix("\ufeff"))
