"""Takes the text of the user's Python files, for findings to quote and the source pane to show."""

import linecache
import os
from dataclasses import replace

from hlo_lab.ir.module import Module


def with_source_texts(module: Module, root: str | os.PathLike[str] | None) -> Module:
    """The module with the text of its files: a live program's own, or those under `root`."""
    if module.source_texts or not module.is_live:
        return module
    files = {source.file for x in module.instructions if (source := x.source)}
    texts = {file: tuple(line.rstrip("\n") for line in linecache.getlines(file)) for file in files}
    return replace(module, source_texts={file: lines for file, lines in texts.items() if lines})
