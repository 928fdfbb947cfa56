"""Writes what the user asked to save."""

from pathlib import Path

from hlo_lab.ir.saving import PathLike, as_path
from hlo_lab.ir.saving import write_bytes as write_bytes


def suffix_of(path: PathLike) -> str:
    return as_path(path).suffix.lower()


def write_text(path: PathLike, text: str) -> Path:
    return write_bytes(path, text.encode(errors="replace"))
