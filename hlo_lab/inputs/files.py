"""Gets bytes and text from files and folders, within the limits on their size."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from hlo_lab.ir.diagnostics import Document
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import byte_size, shorten

MAX_BYTES = 2**30
"""For one file, also after decompression."""
MAX_LINES = 10_000_000
MAX_FILES = 500_000

_SAMPLED_BYTES = 2**16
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


def read_plain(path: str | os.PathLike[str]) -> bytes:
    """The whole file, decompressed as far as it can be."""
    return decompress(read_file(path), os.fspath(path))[0]


def read_text(path: str | os.PathLike[str]) -> str:
    """The whole file, decompressed and decoded."""
    return decode(read_plain(path))


def require_size(size: int, name: str) -> None:
    """Raises if an input is over the limit."""
    if size > MAX_BYTES:
        raise HloLabError(
            f"{name} is over the limit of {byte_size(MAX_BYTES)} for one input. "
            "Cut out the part that you need, or dump without large constants."
        )


def is_compressed(data: bytes) -> bool:
    """Whether the data starts as gzip, xz or bzip2 does."""
    return data.startswith(tuple(_COMPRESSIONS))


def decompress(data: bytes, name: str) -> tuple[bytes, str | None]:
    """The data without its compression, and the fault if only a part of it could be read."""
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
    """The text of a user's bytes, in UTF-8, UTF-16 or UTF-32. No other place decodes them."""
    return data.decode(json.detect_encoding(data), "replace")


def is_binary(data: bytes) -> bool:
    """Whether the data starts as no text does. A log may have a few control characters."""
    start = decode(data[:_SAMPLED_BYTES])
    return sum(map(start.count, "\x00\x01\x02\x03\x04\x10\x12\x1a\ufffd")) * 10 > len(start)


def to_document(name: str, text: str) -> Document:
    """The text as a document, with plain line ends. Raises if it is over the limits."""
    require_size(len(text), name)
    if len(text) > MAX_LINES and any(end in text and text.count(end) > MAX_LINES for end in "\n\r"):
        raise HloLabError(f"{name} is over the limit of {MAX_LINES:,} lines for one input.")
    if "\r" in text:
        # Among other line ends, a lone CR is a progress bar that redraws itself.
        text = text.replace("\r\n" if "\n" in text else "\r", "\n")
    return Document(name, text.removeprefix("\ufeff"))


def file_at(source: object) -> Path | None:
    """The regular file that `source` names, if any. Unlike `Path.is_file`, it never raises."""
    return _path_if(os.path.isfile, source)


def folder_at(source: object) -> Path | None:
    """The folder that `source` names, if any. Unlike `Path.is_dir`, it never raises."""
    return _path_if(os.path.isdir, source)


def _path_if(test: Callable[[str], bool], source: object) -> Path | None:
    if not isinstance(source, str | os.PathLike):
        return None
    path = os.path.expanduser(source)  # noqa: PTH111 (never raises)
    return Path(path) if test(path) else None


def files_in(folder: Path) -> list[Path]:
    """The files in a folder and its subfolders, but for hidden ones and links that lead out."""
    return list_folder(folder)[0]


def list_folder(folder: Path) -> tuple[list[Path], list[Path]]:
    """The files in a folder, and the links that lead out of it."""
    paths = list(islice(_walk(folder), MAX_FILES + 1))
    if len(paths) > MAX_FILES:
        raise HloLabError(f"{folder} is over the limit of {MAX_FILES:,} files. Name a part of it.")
    outside = dict.fromkeys(path for path in paths if not is_inside(path, folder))
    return [path for path in paths if path not in outside], list(outside)


def is_inside(path: Path, folder: Path) -> bool:
    """False for a link that leads out: someone else's folder may link to any file of the user's."""
    return not path.is_symlink() or path.resolve().is_relative_to(folder.resolve())


def natural_key(name: str) -> str:
    """A sort key under which `9` comes before `10`."""
    return re.sub(r"\d++", lambda digits: digits[0].zfill(20), name)


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(parent, name) for name in sorted(names, key=natural_key))
        yield from (path for path in paths if not path.name.startswith(".") and path.is_file())
