"""Compiles a module into a temporary dump folder, to read what XLA dumps."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.xla.run import compile_module
from hlo_lab.backends.xla.settings import Xla
from hlo_lab.inputs.dumps.compiles import Compile, Stages, compiles_in
from hlo_lab.inputs.dumps.folders import of_folder
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module

_EVERY_PASS_UP_TO = 10_000
"""Some 250 copies of a larger module would fill a disk."""


class Dumped(NamedTuple):
    """A compile in its temporary folder, with notes on what was adapted for it."""

    folder: Path
    compile: Compile
    notes: tuple[str, ...]


def stages_of(module: Module, xla: Xla, options: RunOptions) -> Stages:
    """Compiles a module, and gives its stage after each pass."""
    pattern = ".+" if len(module.instructions) <= _EVERY_PASS_UP_TO else ".*"
    xla = replace(xla, options={"xla_dump_hlo_pass_re": pattern, **xla.options})
    with dumped(module, xla, options) as dump:
        stages, gaps = dump.compile.stages(in_memory=True)
    return Stages(module.name, stages, [*dump.notes, *gaps])


@contextmanager
def dumped(module: Module, xla: Xla, options: RunOptions) -> Iterator[Dumped]:
    """Compiles into a folder that lasts as long as the block."""
    if xla.executor is not None:
        raise HloLabError(
            "An executor would dump on its own machine. Dump there, and pass the folder instead."
        )
    with tempfile.TemporaryDirectory(prefix="hlo-lab-", ignore_cleanup_errors=True) as folder:
        flags = {"xla_dump_hlo_module_re": ".*", **xla.options}
        flags |= {"xla_dump_to": folder, "xla_dump_hlo_as_text": True}
        dumping = replace(xla, options=flags)
        notes = compile_module(module, dumping, options)
        found = compiles_in(of_folder(Path(folder)))
        # A first try may have failed, and a GPU compiles small modules of its own to tune them.
        ours = [compiled for compiled in found if compiled.name == found[0].name]
        if not ours:
            raise HloLabError(f"XLA compiled {module.name} on {xla.platform} but dumped nothing.")
        yield Dumped(Path(folder), ours[-1], notes)
