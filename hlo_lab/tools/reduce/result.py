"""`Reduction`, the result of `hl.reduce`, and its report."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hlo_lab.backends.xla.settings import using_xla_flags
from hlo_lab.ir.saving import PathLike, suffix_of
from hlo_lab.ir.wording import count, shorten
from hlo_lab.module import Module
from hlo_lab.report.arrays import preview
from hlo_lab.report.blocks import Block, Code, Data, Heading, Notes, and_more
from hlo_lab.report.progress import progress
from hlo_lab.report.result import Result
from hlo_lab.tools.locate.budget import ENDINGS, Ending
from hlo_lab.tools.reduce import bug_report
from hlo_lab.tools.reduce.failures import Found, Start
from hlo_lab.tools.reduce.reproducer import reproducer_of
from hlo_lab.values.convert import leaves_of

if TYPE_CHECKING:
    import pandas as pd

_MOST_LINES, _MOST_INPUTS, _WIDTH = 40, 8, 200
_ENDINGS = {"finished": "No move shrinks it further.", **ENDINGS}


@dataclass(frozen=True, repr=False, eq=False)
class Reduction(Result):
    """The result of `hl.reduce`. Its table has a row for each instruction that is left."""

    module: Module
    """It brings its inputs, so `hl.run` and `hl.compare` need none."""
    inputs: list[object]
    original: Module
    failure: str
    """How it fails."""
    ending: Ending
    tries: int
    seconds: float
    _found: Found | Start
    """The start, if the time ran out before there was a case."""
    _xla_flags: str
    """Those under which it failed."""

    @property
    def name(self) -> str:
        """The name of the module."""
        return self.module.name

    def save(self, path: PathLike) -> Path:
        """Writes a folder for a bug report: the module, the inputs and `repro.py`.

        The script needs only jax and NumPy. A path that ends in .html gets the page that a
        notebook shows instead.

        The folder has no local path, and only the flags and options that the failure needs. To
        find those, the case is run again without them.
        """
        if is_page(path):
            return super().save(path)
        bug_report.require_folder(path, self._input_paths())
        with using_xla_flags(self._xla_flags), progress("flags", unit="try") as step:
            found = self._found.prepare() if isinstance(self._found, Start) else self._found
            return bug_report.write(path, reproducer_of(*found, self._xla_flags, step))

    def _blocks(self) -> Iterable[Block]:
        before, after = (len(module.ir.instructions) for module in (self.original, self.module))
        yield Heading(f"{self.name}: {count(after, 'instruction')}, from {before:,}")
        yield Code(self.failure, indent=2, key="failure")
        text = self.module.to_text()
        lines = list(filter(None, text.splitlines()))
        shown = [shorten(line, _WIDTH) for line in lines[:_MOST_LINES]]
        yield _listed(shown, and_more(len(lines), _MOST_LINES, ".module"))
        pairs = list(zip(self.module.entry.parameters, self.inputs, strict=False))
        shown = [f"{x.name} = {_preview(value)}" for x, value in pairs[:_MOST_INPUTS]]
        yield _listed(shown, and_more(len(pairs), _MOST_INPUTS, ".inputs"))
        tries = "1 try" if self.tries == 1 else f"{self.tries:,} tries"
        yield Notes([f"{_ENDINGS[self.ending]} It took {tries} and {self.seconds:.1f} s."], "  ")
        fields = {"ending": self.ending, "tries": self.tries, "seconds": self.seconds}
        yield Data(lambda: {**fields, "instructions": after, "text": text})

    def _table(self) -> pd.DataFrame:
        return self.module.to_frame()

    def _input_paths(self) -> Iterable[str]:
        return [self.original.ir.document.path]


def is_page(path: PathLike) -> bool:
    """Whether a reduction is saved there as HTML, and not as a folder."""
    return suffix_of(path) in (".html", ".htm")


def _listed(lines: list[str], more: str) -> Code:
    return Code("\n".join([*lines, more] if more else lines), indent=2)


def _preview(value: object) -> str:
    """If time ran out at once, the inputs are still as they were given, such as lists."""
    leaves = (
        preview(leaf) if leaf is None or isinstance(leaf, np.ndarray) else str(leaf)
        for leaf in leaves_of(value)
    )
    return shorten(", ".join(leaves), 4 * _WIDTH)
