"""The values inside a run, for saving with it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from hlo_lab.backends.result import Run
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.traversal import backward_slice
from hlo_lab.ops import traits
from hlo_lab.transforms.extractor import with_outputs
from hlo_lab.transforms.runnable import runnable
from hlo_lab.values.tolerance import are_identical

DISTURBED = (
    "The intermediate values are from a second run, whose outputs were not the same: "
    "exposing a value can change what XLA fuses."
)


def with_values(
    runner: Callable[[Module, object], Run], run: Run, names: Sequence[str] | None
) -> Run:
    """Runs again with these instructions, or all that the result depends on, as outputs too."""
    original = run.ir_module
    assert original
    module = runnable(original, check=False).module
    entry = module.entry
    if names is None:
        live = backward_slice(entry, [entry.root_name])
        kept = [x for x in live if _is_computed_array(x) and x.name in original.entry.by_name]
    else:
        kept = [_chosen(original, entry, name) for name in names]
    exposed = with_outputs(module, [entry.root_name, *(x.name for x in kept)])
    again = runner(exposed, run.inputs).outputs

    pairs = zip(kept, again[len(run.outputs) :], strict=True)
    values = {original.label(entry, x.name): value for x, value in pairs if value is not None}
    is_same = are_identical(run.outputs, again[: len(run.outputs)])
    return replace(run, values=values, notes=run.notes if is_same else (*run.notes, DISTURBED))


def _is_computed_array(instruction: Instruction) -> bool:
    if instruction.opcode in ("parameter", "constant") or instruction.opcode in traits.ASYNC_STARTS:
        return False
    return isinstance(instruction.shape, ArrayShape) and not instruction.shape.is_token


def _chosen(original: Module, entry: Computation, name: str) -> Instruction:
    owner, found = original.find(name)
    chosen = entry.by_name.get(found.name) if owner.name == entry.name else None
    if chosen is None or not isinstance(chosen.shape, ArrayShape):
        raise HloLabError(
            f"Only arrays of the entry computation can be saved, but {name} is "
            f"{found.shape.text(layout=False)} in {owner.name}."
        )
    return chosen
