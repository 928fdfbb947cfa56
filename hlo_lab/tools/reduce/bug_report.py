"""Writes a case as a folder that anyone with jax can run."""

import io
import os
import pprint
from collections.abc import Iterable, Sequence
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from hlo_lab.backends.arguments import devices_in, resolve_arguments
from hlo_lab.backends.callbacks import sites_of
from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.protocol import ReferenceBackend, XlaBackend
from hlo_lab.backends.reference.settings import Reference
from hlo_lab.backends.result import Run
from hlo_lab.backends.xla.program import DeviceAssignment, Program, pad_inputs
from hlo_lab.backends.xla.run import program_of
from hlo_lab.backends.xla.settings import Xla, compile_options, using_xla_flags
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.saving import PathLike, as_path, require_not_input, write_folder
from hlo_lab.ir.wording import listing
from hlo_lab.syntax.printer import to_text
from hlo_lab.tools.locate.pair import run_case
from hlo_lab.tools.locate.symptom import excess
from hlo_lab.tools.reduce.mismatch import Mismatch
from hlo_lab.tools.reduce.reproducer import Reproducer, environment_of
from hlo_lab.transforms.trim import strip_metadata
from hlo_lab.values.dtypes import Value
from hlo_lab.values.memory import require_memory
from hlo_lab.values.tolerance import Tolerance

_SECONDS = 600.0
_FILES = (
    *("module.hlo", "adapted.hlo", "repro.py"),
    *("inputs.npz", "padded.npz", "expected.npz", "actual.npz", "noise.npz"),
)
"""All that a reproducer can have."""

Rows = Sequence[Sequence[Value]]
"""For each device."""


class _Folder:
    """The files of a reproducer, before they are written."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self.arrays: dict[str, list[list[tuple[str, str]]]] = {}

    def add_text(self, name: str, text: str) -> str:
        self.files[name] = text.encode(errors="replace")
        return name

    def add_arrays(self, name: str, rows: Rows) -> str:
        """The first row has the keys that `np.savez` would give it."""
        require_memory(2 * sum(x.nbytes for row in rows for x in row if x is not None), name)
        stored: dict[str, Any] = {}
        self.arrays[name] = [[] for _ in rows]
        for device, row in enumerate(rows):
            for number, leaf in enumerate(row):
                key = f"device{device}_{number}" if device else f"arr_{number}"
                array = np.zeros(0, bool) if leaf is None else leaf
                is_narrow = not hasattr(np, array.dtype.name)
                stored[key] = array.view(f"V{array.itemsize}") if is_narrow else array
                self.arrays[name][device].append((key, array.dtype.name))
        np.savez(data := io.BytesIO(), **stored)
        self.files[name] = data.getvalue()
        return name


def require_folder(path: PathLike, inputs: Iterable[PathLike]) -> None:
    """Refuses a folder where a reproducer would replace an input, or a file of the user's."""
    folder = as_path(path)
    require_not_input([folder / name for name in _FILES], inputs)
    nearest = next(filter(os.path.lexists, (folder, *folder.parents)), folder)
    if not os.path.isdir(nearest):  # noqa: PTH112 (never raises)
        raise HloLabError(f"Cannot write {folder}: {nearest} is not a folder.")
    if not os.access(nearest, os.W_OK):
        raise HloLabError(f"Cannot write {folder}: Permission denied in {nearest}.")
    taken = [name for name in _FILES if os.path.lexists(folder / name)]
    if taken and not _has_reproducer(folder):
        raise HloLabError(
            f"Will not write over {folder / taken[0]}: it is no part of an earlier reproducer. "
            "Choose another folder."
        )


def write(path: PathLike, reproducer: Reproducer) -> Path:
    """Writes the folder whole, in place of any earlier reproducer in it."""
    module = reproducer.case.module
    if names := [site.instruction.name for site in sites_of(module) if site.op.results]:
        raise HloLabError(
            f"Cannot write a script that stands alone: the failure needs the Python callback "
            f"{listing(names)}, whose function is in your program. Report `.module` and `.inputs` "
            "with that function, or save the page as .html."
        )
    folder = _Folder()
    case = _described(folder, reproducer)
    literal = pprint.pformat(case, width=92, compact=True, sort_dicts=False)
    folder.add_text("repro.py", _template().replace("CASE = {}", f"CASE = {literal}"))
    return write_folder(path, {name: folder.files.get(name) for name in _FILES})


def _template() -> str:
    return (files(__package__) / "repro.py.in").read_text()


def _has_reproducer(folder: Path) -> bool:
    try:
        with (folder / "repro.py").open(errors="replace") as script:
            return script.readline() == _template().splitlines(keepends=True)[0]
    except OSError:
        return False


def _described(folder: _Folder, reproducer: Reproducer) -> dict[str, Any]:
    module, inputs, failure = reproducer.case.module, reproducer.case.inputs, reproducer.failure
    recorded = _recorded_side(reproducer)
    runnable = [x for side, x in enumerate(failure.backends) if side != recorded]
    live = next((x for x in reversed(runnable) if isinstance(x, XlaBackend)), None)
    options = RunOptions(_SECONDS, check=live.options.check if live else True)
    program = program_of(module, inputs, live.xla if live else Xla(), options)
    assignment = program.assignment if program else DeviceAssignment()
    replicas, partitions, has_shardy = assignment.for_pjrt
    rows = resolve_arguments(module, module, inputs, [], None, 0, devices_in(inputs) or 1).leaves
    source = folder.add_text("module.hlo", to_text(module))
    data = folder.add_arrays("inputs.npz", rows)
    if program and program.text != to_text(strip_metadata(module)):
        source = folder.add_text("adapted.hlo", program.text)
    if program and any(shape.dynamic for shape in program.inputs):
        data = folder.add_arrays("padded.npz", [pad_inputs(program, row) for row in rows])

    runs = failure.runs if isinstance(failure, Mismatch) else ()
    arrays = [(n, x) for n, x in enumerate(module.entry.root.shape.leaves()) if not x.is_token]
    versions = "; ".join(run.backend for run in runs)
    return {
        "recorded": reproducer.recorded + (f" ({versions})" if versions else ""),
        "module": source,
        "inputs": data,
        "sides": _sides(folder, reproducer, runs, partitions, recorded),
        **(_bounds(folder, failure, partitions) if isinstance(failure, Mismatch) else {}),
        "outputs": [(n, x.dimensions, _sizes_at(program, n)) for n, x in arrays],
        "arrays": folder.arrays,
        "replicas": replicas,
        "partitions": partitions,
        "shardy": has_shardy,
        "xla_flags": environment_of(reproducer.flags),
    }


def _bounds(folder: _Folder, failure: Mismatch, partitions: int) -> dict[str, Any]:
    """How far apart the outputs may be: by their noise, if they are beyond it."""
    cells = [cell for cell in failure.cells if cell.element_type != "token"]
    rows = [list(row) for _, row in groupby(cells, lambda cell: cell.device)][::partitions]
    if not failure.pair.symptom.is_beyond_noise:
        bounds = [[x.tolerance.of(x.element_type) for x in row] for row in rows]
        return {"tolerances": bounds, "noise": None}
    # An output that was identical has no measure, and is not what the report is about.
    noise = [[np.array(np.inf) if x.noise is None else x.noise for x in row] for row in rows]
    return {"tolerances": None, "noise": folder.add_arrays("noise.npz", noise)}


def _recorded_side(reproducer: Reproducer) -> int | None:
    """Of two environments, the one whose outputs the script expects: the nearer to the reference.

    The script then fails wherever the fault is, and passes in the other environment.
    """
    failure = reproducer.failure
    pythons = [x.xla.python for x in failure.backends if isinstance(x, XlaBackend)]
    if not isinstance(failure, Mismatch) or len(set(pythons)) < 2:
        return None
    usual = 0 if pythons[0] else 1
    try:
        exact = run_case(ReferenceBackend(Reference(), RunOptions(_SECONDS)), reproducer.case)
    except HloLabError:
        return usual
    sizes = [
        excess(tuple(exact.outputs), tuple(run.outputs), Tolerance(0, 1)) for run in failure.runs
    ]
    return min((usual, 1 - usual), key=sizes.__getitem__)


def _sizes_at(program: Program | None, output: int) -> list[int]:
    """The positions at which a dynamic module returns this output's real sizes."""
    if not (program and program.lowered):
        return []
    first = len(program.outputs) + sum(shape.rank for shape in program.outputs[:output])
    return list(range(first, first + program.outputs[output].rank))


def _sides(
    folder: _Folder,
    reproducer: Reproducer,
    runs: Sequence[Run],
    partitions: int,
    recorded: int | None,
) -> list[dict[str, Any]]:
    """A side that the script cannot run, such as the reference, is there as its outputs."""
    backends = reproducer.backends
    xlas = [backend.xla if isinstance(backend, XlaBackend) else None for backend in backends]
    if not runs:
        return [_live(next(filter(None, xlas), Xla()))]
    if recorded is not None:
        xlas[recorded] = None
    sides = []
    for number, (xla, run) in enumerate(zip(xlas, runs, strict=True)):
        if xla:
            # The script runs on whichever jax starts it.
            is_elsewhere = xla.python is not None
            sides.append(_live(xla) | ({} if is_elsewhere else {"name": backends[number].name}))
        else:
            rows = [[x for x in row if x is not None] for row in run.per_device[::partitions]]
            file = folder.add_arrays("expected.npz" if number == 0 else "actual.npz", rows)
            sides.append({"name": f"{run.backend}, recorded", "file": file})
    return sides


def _live(xla: Xla) -> dict[str, Any]:
    with using_xla_flags(""):  # The passes that they disable are among the backend's own by now.
        options, _ = compile_options(xla)
    return {"name": xla.platform, "platform": xla.platform, "options": options}
