"""Decides whether an argument is a path or content, and gets its text."""

import json
import os
from pathlib import Path

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.findings import Document
from hlo_lab.ir.wording import shorten

TextSource = str | bytes | os.PathLike[str]


def read_document(source: TextSource) -> Document:
    if isinstance(source, str) and any(sign in source for sign in ("\n", "{", "HloModule")):
        return _document("<text>", source)
    if isinstance(source, bytes | bytearray):
        return _document("<bytes>", _decode(source))
    if isinstance(source, str | os.PathLike):
        return _document(os.fspath(source), _decode(_read(source)))
    raise HloLabError(f"Expected a path, HLO text or bytes, but got {type(source).__name__}.")


def _read(path: str | os.PathLike[str]) -> bytes:
    shown = shorten(os.fspath(path), 200)
    try:
        return Path(os.path.expanduser(path)).read_bytes()  # noqa: PTH111 (it never raises)
    except FileNotFoundError:
        raise HloLabError(f"No such file: {shown} (the current folder is {Path.cwd()}).") from None
    except IsADirectoryError:
        raise HloLabError(f"{shown!r} is a folder. Name one of the files in it.") from None
    except (OSError, ValueError) as error:
        raise HloLabError(f"Cannot read {shown}: {getattr(error, 'strerror', error)}.") from None


def _decode(data: bytes) -> str:
    # The function is no more about JSON than its name: it tells UTF-8, -16 and -32 apart.
    return data.decode(json.detect_encoding(data), errors="replace")


def _document(name: str, text: str) -> Document:
    # A lone CR is a progress bar redrawing itself, and editors do not agree that it ends a line.
    ending = "\r\n" if "\n" in text else "\r"
    return Document(name, text.removeprefix("\ufeff").replace(ending, "\n"))
