"""Writes what the user asked to save."""

import os
from pathlib import Path

from hlo_lab.ir.errors import HloLabError


def write_text(path: str | os.PathLike[str], text: str) -> Path:
    target = Path(path).expanduser()
    try:
        target.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise HloLabError(f"Cannot write {target}: {error.strerror}.") from None
    return target
