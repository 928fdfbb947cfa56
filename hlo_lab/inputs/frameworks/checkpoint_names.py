"""Keeps the names that `jax.ad_checkpoint.checkpoint_name` gives, which JAX lowers to nothing.

Each is lowered to a marker, and the markers are then taken out of the HLO.
"""

from dataclasses import replace
from typing import Any

from jaxlib.mlir.dialects import stablehlo

from hlo_lab.backends.xla.worker import pjrt
from hlo_lab.ir.cloning import clone_computation
from hlo_lab.ir.module import Module

_MARKER = "hlo_lab.checkpoint_name."


def lowered_with_names(traced: Any) -> Any:
    """A `Traced` lowered with markers, to print and never to compile. None if it names no value."""
    primitive = pjrt.probe("name_p", "jax._src.ad_checkpoint")
    if traced is None or not _uses(traced.jaxpr.jaxpr, primitive):
        return None
    parameters = pjrt.probe("LoweringParameters", "jax._src.interpreters.mlir")
    rules = ((primitive, _marker),)
    return traced.lower(_private_parameters=parameters(override_lowering_rules=rules))


def _uses(jaxpr: Any, primitive: object) -> bool:
    subjaxprs = pjrt.probe("subjaxprs", "jax._src.core")
    pending, seen = [jaxpr], {id(jaxpr)}
    for found in pending:
        if any(equation.primitive is primitive for equation in found.eqns):
            return True
        fresh = {id(inner): inner for inner in subjaxprs(found) if id(inner) not in seen}
        seen.update(fresh)
        pending += fresh.values()
    return False


def _marker(_: object, value: Any, *, name: object) -> list[Any]:
    target = _MARKER + str(name).encode(errors="replace").hex()
    return list(stablehlo.CustomCallOp([value.type], [value], target).results)


def with_checkpoint_names(module: Module) -> Module:
    """The module without its markers, and with the instructions that they named."""
    definitions, names = [], dict[str, list[tuple[str, str]]]()
    for owner in module.definitions:
        marked: dict[str, str] = {}
        for op in owner.instructions:
            if op.opcode == "custom-call" and op.custom_call_target.startswith(_MARKER):
                marked[op.name] = marked.get(op.operands[0], op.operands[0])
                name = bytes.fromhex(op.custom_call_target.removeprefix(_MARKER)).decode()
                names.setdefault(name, []).append((owner.name, marked[op.name]))
        kept = tuple(op for op in owner.instructions if op.name not in marked)
        unmarked = replace(owner, instructions=kept)
        definitions.append(clone_computation(unmarked, marked) if marked else owner)
    if not names:
        return module
    return replace(module, definitions=tuple(definitions), checkpoint_names=names)
