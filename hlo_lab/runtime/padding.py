"""The host's half of `rewrites.boundary`: pads inputs to their bounds, and cuts outputs back."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.module import Module
from hlo_lab.rewrites.boundary import Watch
from hlo_lab.runtime.program import Program
from hlo_lab.values.dtypes import Value
from hlo_lab.values.memory import require_memory


def pad_inputs(program: Program, inputs: Sequence[Value]) -> list[Value]:
    padded, sizes = list(inputs), []
    for position, (value, shape) in enumerate(zip(inputs, program.inputs, strict=True)):
        if value is not None and shape.dynamic:
            require_memory(shape.byte_count, f"an input of {shape}")
            padded[position] = full = np.zeros(shape.dimensions, value.dtype)
            full[tuple(map(slice, value.shape))] = value
            sizes += [np.array(value.shape[axis], np.int32) for axis in shape.dynamic]
    return [*padded, *sizes]


def trim_outputs(module: Module, program: Program, returned: list[Value]) -> list[Value]:
    if program.watches is None:
        return returned
    values = returned[: len(program.outputs)]
    sizes = (int(size) for size in returned[len(values) :] if size is not None)
    real = [tuple(islice(sizes, shape.rank)) for shape in program.outputs]
    for watch in program.watches:
        _check(module, watch, sizes)
    outputs = []
    for position, (value, shape) in enumerate(zip(values, real, strict=True)):
        if value is not None and value.shape != shape:
            if not all(0 <= size <= bound for size, bound in zip(shape, value.shape, strict=True)):
                raise BackendError(
                    f"Output {position} has the real size {shape}, outside {value.shape}.",
                    stage="execute",
                )
            # A view would keep the padding within reach.
            value = value[tuple(map(slice, shape))].copy()
        outputs.append(value)
    return outputs


def _check(module: Module, watch: Watch, sizes: Iterator[int]) -> None:
    name, size = watch.instruction.name, next(sizes)
    operands = dict(zip(watch.operands, sizes, strict=False))
    smaller = set(operands.values()) - {watch.bound}
    if not 0 <= size <= watch.bound:
        message = f"{name} sets dimension {watch.axis} to size {size}, outside 0 to {watch.bound}"
    # An operand at its bound may be static in all but name, and XLA lets that meet any size.
    elif smaller - {size}:
        found = " and ".join(f"{operand} has {n}" for operand, n in operands.items())
        message = f"{name} has the real size {size} in dimension {watch.axis}, but {found}"
    else:
        return
    finding = module.finding(module.entry, watch.instruction, "run.size", message)
    raise BackendError(str(finding), stage="execute", instruction=finding.instruction)
