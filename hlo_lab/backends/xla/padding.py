"""The host's side of a static signature: pads inputs to their bounds, and cuts outputs back."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from hlo_lab.backends.xla.program import Program
from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.module import Module
from hlo_lab.ir.shapes import ArrayShape, compatible
from hlo_lab.values.dtypes import Value, element_type_of
from hlo_lab.values.memory import require_memory


def pad_inputs(program: Program, inputs: Sequence[Value]) -> list[Value]:
    """The inputs at their bounds, and then their real sizes."""
    padded, sizes = list(inputs), []
    for position, (value, shape) in enumerate(zip(inputs, program.inputs, strict=True)):
        if value is not None and shape.dynamic:
            require_memory(shape.byte_count, f"an input of {shape}")
            padded[position] = full = np.zeros(shape.dimensions, value.dtype)
            full[tuple(map(slice, value.shape))] = value
            sizes += [np.array(value.shape[axis], np.int32) for axis in shape.dynamic]
    return [*padded, *sizes]


def trim_outputs(module: Module, program: Program, returned: list[Value]) -> list[Value]:
    """What XLA returned, cut to the real sizes. Raises if the run met a wrong size."""
    values = returned[: len(program.outputs)]
    for position, (value, declared) in enumerate(zip(values, program.outputs, strict=True)):
        found = declared if value is None else ArrayShape(element_type_of(value.dtype), value.shape)
        if not compatible(found, declared):
            message = f"Output {position} is declared {declared}, but XLA gave {found}."
            raise BackendError(message, stage="execute")
    if program.lowered is None:
        return values
    sizes = (int(size) for size in returned[len(values) :] if size is not None)
    real = [tuple(islice(sizes, shape.rank)) for shape in program.outputs]
    number, *wrong = [*sizes] or [0]
    if number:
        owner, instruction, message = program.lowered.watches[number - 1]
        finding = module.finding(
            owner, instruction, "run.size", f"{instruction.name} {message.format(*wrong)}"
        )
        raise BackendError(str(finding), stage="execute", instruction=finding.instruction)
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
