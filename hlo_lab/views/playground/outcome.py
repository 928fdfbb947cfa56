"""What XLA makes of a module on the CPU: its result, and its optimised form."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from hlo_lab.debugging.backends import Settings, XlaBackend
from hlo_lab.debugging.dumping import passes_of
from hlo_lab.ir.errors import BackendError, HloLabError
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.wording import byte_size, shorten
from hlo_lab.ops.work import data_bytes
from hlo_lab.runtime.xla import Xla
from hlo_lab.values.convert import leaves_of
from hlo_lab.values.result import Run
from hlo_lab.views.markup import printable
from hlo_lab.views.text import MOST_OUTPUTS, output_lines, preview

_MOST_BYTES = 2**28
_MOST_SHOWN = 200_000
_NO_PASS = Xla(options={"xla_dump_hlo_pass_re": "^$"})


class Pane(NamedTuple):
    text: str
    has_failed: bool


def pane_of(make: Callable[[], str]) -> Pane:
    """Any error goes in the pane, since there may be no cell to show it."""
    try:
        text, has_failed = make(), False
    except Exception as error:
        text, has_failed = str(error) if isinstance(error, HloLabError) else repr(error), True
    return Pane(printable(shorten(text, _MOST_SHOWN)), has_failed)


def result_of(module: Module, inputs: object, timeout: float) -> str:
    """Inputs that no longer fit give way to generated ones, and it says so."""
    _require_small(module, with_ends=True)
    backend, notes = XlaBackend(Xla(), Settings(timeout).with_constants(module, "random")), []
    try:
        run = backend.run(module, inputs)
    except HloLabError as error:
        if inputs is None or isinstance(error, BackendError):
            raise
        run = backend.run(module, None)
        notes.append(f"Your inputs do not fit, so others were generated. {error}")
    outputs = (x.replace("\n  ", "\n").lstrip() for x in output_lines(run.shapes, run.outputs))
    given = islice(_input_lines(module, run), MOST_OUTPUTS)
    blocks = notes, outputs, given, (f"note: {each}" for each in run.notes)
    return "\n\n".join(filter(None, map("\n".join, blocks)))


def optimised(module: Module, timeout: float) -> str:
    _require_small(module, with_ends=False)
    last = passes_of(module, _NO_PASS, timeout=timeout, constants="random")[-1].module
    return text_without_metadata(last)


def text_without_metadata(module: Module) -> str:
    """The module's computations as text, with no source lines and a bare header."""
    return Module(module.name, tuple(map(_bare, module.definitions)), module.entry_name).to_text()


def _require_small(module: Module, *, with_ends: bool) -> None:
    """One digit too many would have the kernel itself make these arrays."""
    made = [each for each in module.instructions if each.is_elided]
    made += [*module.entry.parameters, module.entry.root] if with_ends else []
    if (size := sum(data_bytes(each.shape) for each in made)) > _MOST_BYTES:
        raise HloLabError(
            f"Its values take {byte_size(size)}, which is too much for each edit. "
            "hl.run and hl.passes take the playground's .module."
        )


def _bare(owner: Computation) -> Computation:
    kept = (replace(x, attributes=x.attributes.without("metadata")) for x in owner.instructions)
    return replace(owner, instructions=tuple(kept))


def _input_lines(module: Module, run: Run) -> Iterator[str]:
    for each, value in zip(module.entry.parameters, run.inputs, strict=False):
        arrays = [x for x in leaves_of(value) if isinstance(x, np.ndarray)]
        if shown := "\n".join(map(preview, arrays[:MOST_OUTPUTS])):
            joint = "\n  " if "\n" in shown else " "
            yield f"input {each.name} ={joint}" + shown.replace("\n", joint)
