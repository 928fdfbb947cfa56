"""What `jax.export` makes: the names of its arguments, and its symbolic shapes with sizes."""

import re
from collections.abc import Iterator
from typing import Any

import jax
from jaxlib.mlir import ir

from hlo_lab.backends.xla.worker import pjrt
from hlo_lab.ir.errors import HloLabError

_MAIN = re.compile('"(?:_wrapped_jax_export_)?main"')
_MLIR = "jax._src.interpreters.mlir"


def exported_of(source: object) -> Any:
    """The `Exported` that a program is, or is the `call` of. None for any other."""
    owner = getattr(source, "__self__", source)
    return owner if isinstance(owner, jax.export.Exported) else None


def is_deserialised(source: object) -> bool:
    """Whether this is an `Exported` that was read from bytes, and so may name any file."""
    exported = exported_of(source)
    maker = exported and getattr(exported._get_vjp, "__module__", "")
    return exported is not None and maker != "jax._src.export._export"


def stands_alone(exported: Any) -> bool:
    """Whether its module takes only its arguments, and no sizes or choice of platform."""
    return len(exported.platforms) == 1 and not exported.uses_global_constants


def abstract_arguments(exported: Any) -> Any:
    """The positional and the keyword arguments that it was exported for."""
    if not all(isinstance(size, int) for aval in exported.in_avals for size in aval.shape):
        types = ", ".join(aval.str_short() for aval in exported.in_avals[:8])
        raise HloLabError(
            f"{exported.fun_name} was exported with symbolic shapes ({types}). "
            "Pass args= to give them sizes."
        )
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in exported.in_avals]  # type: ignore[no-untyped-call]
    return exported.in_tree.unflatten(shapes)


def argument_names(exported: Any) -> list[str]:
    """JAX's name for each flat argument, or nothing for one that it dropped."""
    with pjrt.probe("make_ir_context", _MLIR)():
        module = ir.Module.parse(exported.mlir_module_serialized)
        # With symbolic shapes or tokens, `main` only calls the function that has the names.
        *_, main = (
            x for x in module.body.operations if _MAIN.search(str(x.attributes["sym_name"]))
        )
        names = [getattr(x.location, "name_str", "") for x in main.regions[0].blocks[0].arguments]
    kept = dict(zip(reversed(exported.module_kept_var_idx), reversed(names), strict=False))
    return [kept.get(number, "") for number in range(len(exported.in_avals))]


def refined(module: Any) -> Any:
    """A copy of an MLIR module with a size for each symbolic one. JAX does this as it compiles."""
    module = pjrt.probe("refine_polymorphic_shapes", _MLIR)(module)
    # That inlines every call, and XLA finds no frame in the locations that inlining makes.
    pending = [module.operation]
    for op in pending:
        pending += (x.operation for region in op.regions for block in region for x in block)
        op.location = next(_with_frames(op.location), op.location)
    return module


def _with_frames(location: Any) -> Iterator[Any]:
    if hasattr(location, "callee"):
        yield from _with_frames(location.callee)
        yield from _with_frames(location.caller)
    elif hasattr(location, "child_loc") and str(location.child_loc) != "loc(unknown)":
        yield location
