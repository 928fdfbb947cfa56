"""A failure, shrunk."""

import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar, Literal

from hlo_lab.backends.xla.settings import using_xla_flags, xla_flags
from hlo_lab.ir import deadlines
from hlo_lab.ir.deadlines import GRACE_SECONDS, Deadline, OutOfTime
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.saving import PathLike, as_path
from hlo_lab.legacy.display import Presented
from hlo_lab.report.progress import progress
from hlo_lab.tools.locate.pair import Step
from hlo_lab.tools.reduce import bug_report
from hlo_lab.tools.reduce.moves import shrink
from hlo_lab.tools.reduce.reproducer import reproducer_of
from hlo_lab.tools.reduce.shrinker import Found, Shrinker
from hlo_lab.tools.reduce.starts import Start

Ending = Literal["finished", "out of time", "interrupted"]


@dataclass(frozen=True, repr=False, eq=False)
class Reduction(Presented):
    """The result of `hl.reduce`. Its table has a row for each instruction that is left."""

    _shown_by: ClassVar[str] = "reductions"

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
        return self.module.name

    def save(self, path: PathLike) -> Path:
        """Writes a folder for a bug report: the module, the inputs, and `repro.py`, which needs
        only jax and NumPy. A path that ends in .html gets the page that a notebook shows.

        The folder has no local path, and only the flags and options that the failure needs. To
        find those, the case is run again without them.
        """
        if is_page(path):
            return super().save(path)
        bug_report.require_folder(path, self._input_paths())
        with using_xla_flags(self._xla_flags), progress("flags", unit="try") as step:
            found = self._found.prepare() if isinstance(self._found, Start) else self._found
            return bug_report.write(path, reproducer_of(*found, self._xla_flags, step))


def is_page(path: PathLike) -> bool:
    """Whether a reduction is saved there as HTML, and not as a folder."""
    return as_path(path).suffix.lower() in (".html", ".htm")


def reduce(start: Start, deadline: Deadline, step: Step, began: float) -> Reduction:
    """`began` is when the deadline was set, by `time.monotonic`."""
    shrinker: Shrinker | None = None
    ending: Ending = "finished"
    try:
        # However small the budget, a small case is made ready, and a wrong start is refused.
        lenient = Deadline(deadline.left + GRACE_SECONDS, is_budget=True)
        shrinker = lenient.call(partial(_shrinker, start, step))
        deadline.call(partial(shrink, shrinker))
    except OutOfTime:
        ending = "out of time"
    except KeyboardInterrupt:
        ending = "interrupted"
    found = shrinker.found if shrinker else start
    if isinstance(found, Found):
        inputs, words = found.case.inputs, found.failure.describe()
        module = replace(found.case.module, inputs=tuple(inputs))
    else:
        module, words = start.original, start.description
        given = module.inputs if start.inputs is None else start.inputs
        inputs = list(given) if isinstance(given, list | tuple) else []
        module = replace(module, inputs=tuple(inputs) or None)
    tries, seconds = shrinker.tries if shrinker else 0, time.monotonic() - began
    return Reduction(
        module, inputs, start.original, words, ending, tries, seconds, found, xla_flags()
    )


def _shrinker(start: Start, step: Step) -> Shrinker:
    try:
        return Shrinker(*start.prepare(), step)
    except HloLabError:
        deadlines.check()  # A run that the deadline cut short has not failed.
        raise
