"""`load` and `upgrade`. They import no NumPy, jax, pandas or widget package."""

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.rewrites import upgrade as rules
from hlo_lab.rewrites.driver import Rewritten
from hlo_lab.sources.documents import TextSource, read_document
from hlo_lab.sources.modules import load_module

Loadable = Module | TextSource


def load(source: Loadable, *, name: str | None = None, index: int | None = None) -> Module:
    """Reads one module from a path, from text or from bytes, such as a dump or a crash log.

    A `str` is text if it has a newline, a `{` or `HloModule` in it, and a path otherwise. This
    raises only if no instruction can be read; other faults are in the module's `findings`.

    Args:
        source: Where the module is.
        name: Among several modules, the name of the one to read.
        index: Among several modules, its place in the file, from 0.
    """
    if not isinstance(source, Module):
        return load_module(read_document(source), name, index)
    if name not in (None, source.name) or index not in (None, 0, -1):
        raise HloLabError(
            f"name= and index= choose within a file, and this is {source.name} alone."
        )
    return source


def upgrade(source: Loadable) -> Rewritten:
    """Rewrites HLO of earlier years as today's. The result has `.module` and `.changes`."""
    return rules.upgrade(load(source))
