"""Functions, and what JAX makes of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from hlo_lab.inputs.candidates import read_printed, with_findings
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.wording import listing, shorten


def is_jax_object(source: object) -> bool:
    """Whether this is a function or one of JAX's stages. Asking does not import jax."""
    return callable(source) or type(source).__module__.partition(".")[0] in ("jax", "jaxlib")


def read_jax_object(
    source: object, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
) -> Module:
    """Lowers a function or a stage. The module keeps `args` as its inputs."""
    from hlo_lab.inputs.frameworks import jax_lowering

    name = f"<{getattr(source, '__name__', type(source).__name__)}>"
    try:
        text, leaves, dropped = jax_lowering.read_program(source, args)
    except HloLabError:
        raise
    except Exception as error:
        lacks_arguments = args is None and callable(source)
        hint = " Pass its arguments with hl.load(function, args=...)." if lacks_arguments else ""
        reason = shorten(f"{type(error).__name__}: {error}", 1000)
        raise HloLabError(f"JAX could not lower {name}.{hint}\n{reason}") from error

    module, notes = read_printed(text, name), []
    if dropped:
        message = f"JAX dropped what the function does not use: {listing(dropped)}"
        notes.append(Finding("load.unused-arguments", "note", message, file=name))
    if leaves is not None:
        inputs = _inputs(module, leaves)
        module = replace(module, inputs=inputs)
        if inputs is None:
            message = "the arguments do not fit the parameters in shape or type, and were not kept"
            notes.append(Finding("load.inputs", "warning", message, file=name))
    return with_findings(replace(module, is_live=True), notes)


def _inputs(module: Module, leaves: list[Any]) -> tuple[object, ...] | None:
    """Copies, in the types that JAX narrowed them to. Effects add tokens to the parameters."""
    import numpy as np

    from hlo_lab.values.dtypes import dtype_of

    inputs: list[object] = []
    remaining = leaves[::-1]
    for shape in (parameter.shape for parameter in module.entry.parameters):
        if isinstance(shape, ArrayShape) and shape.is_token:
            inputs.append(None)
        elif isinstance(shape, ArrayShape) and remaining:
            array, dtype = np.array(remaining.pop()), dtype_of(shape.element_type)
            if array.shape != shape.dimensions or not np.can_cast(array.dtype, dtype, "same_kind"):
                return None
            inputs.append(array.astype(dtype, copy=False))
        else:
            return None
    return None if remaining else tuple(inputs)
