"""The notebooks and examples that come with the package."""

import os
from pathlib import Path
from typing import NamedTuple

from hlo_lab.ir.saving import write_bytes, write_folder

_PACKAGE = Path(__file__).parents[2]


class Copied(NamedTuple):
    written: list[str]
    same: list[str]
    kept: list[str]
    """Those that were there and differ."""


def copy_to(folder: Path) -> Copied:
    # A checkout, also when installed as editable, has them beside the package.
    packaged = _PACKAGE / "_notebooks"
    origin = packaged if packaged.is_dir() else _PACKAGE.parent / "notebooks"
    copied, new = Copied([], [], []), {}
    for source in sorted(origin.rglob("*")):
        name = source.relative_to(origin)
        if source.is_dir() or any(x.startswith(".") or x == "__pycache__" for x in name.parts):
            continue
        target, data = folder / name, source.read_bytes()
        if os.path.lexists(target):
            (copied.same if _holds(target, data) else copied.kept).append(name.as_posix())
        else:
            copied.written.append(name.as_posix())
            new[name.as_posix()] = data
    write_folder(folder, new)
    return copied


def create(path: Path, data: bytes) -> bool:
    """Writes a new file. False if something has that name already."""
    if os.path.lexists(path):
        return False
    write_bytes(path, data)
    return True


def _holds(path: Path, data: bytes) -> bool:
    try:
        return path.is_file() and path.read_bytes() == data
    except OSError:
        return False
