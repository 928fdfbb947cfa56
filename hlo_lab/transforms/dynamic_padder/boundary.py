"""Gives a module with bounded-dynamic shapes a static signature, the only kind that PJRT takes.

Inputs: each array at its bound, then one s32 for each dynamic dimension of each.
Outputs: each array at its bound, then one s32 for each dimension of each.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from hlo_lab.ir.cloning import fresh_names
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Module
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape
from hlo_lab.transforms.driver import S32, Emitter


def static_boundary(module: Module) -> Module:
    """The module with arrays at their bounds in its signature, and their sizes beside them."""
    entry, out = module.entry, Emitter(fresh_names(module))
    numbers = count(len(entry.parameters))
    # Sizes are numbered in the order of the parameters, which the text need not follow.
    for parameter in entry.parameters:
        _emit_parameter(out, parameter, numbers)
    out.instructions += (x for x in entry.instructions if x.opcode != "parameter")

    root = entry.root
    leaves = list(_leaves(out, root, root.name, root.shape))
    values, sizes = [], []
    for name, shape in leaves:
        if shape.rank:
            # StableHLO answers with the bound where a dimension is declared static, and folds any
            # identity but a copy.
            name = out.emit(root, "copy", replace(shape, dynamic=tuple(range(shape.rank))), name)
            sizes += [out.size(root, name, axis) for axis in range(shape.rank)]
        values.append(_at_bound(out, root, name, shape))

    result = TupleShape((*(leaf.static() for _, leaf in leaves), *[S32] * len(sizes)))
    root_name = out.emit(root, "tuple", result, *values, *sizes)
    entry = replace(entry, instructions=tuple(out.instructions), root_name=root_name)
    return module.with_computation(entry)


def _emit_parameter(out: Emitter, parameter: Instruction, numbers: Iterator[int]) -> None:
    def with_sizes(name: str, shape: Shape) -> str:
        if isinstance(shape, TupleShape) and shape.is_dynamic:
            elements = [
                with_sizes(out.emit(parameter, "get-tuple-element", e.static(), name, index=i), e)
                for i, e in enumerate(shape.elements)
            ]
            return out.emit(parameter, "tuple", shape, *elements)
        if isinstance(shape, ArrayShape):
            for done, axis in enumerate(shape.dynamic, 1):
                size = out.emit(parameter, "parameter", S32, literal=next(numbers))
                sized = replace(shape, dynamic=shape.dynamic[:done])
                name = out.resize(parameter, sized, name, axis, size)
        return name

    if not parameter.shape.is_dynamic:
        out.instructions.append(parameter)
        return
    padded = out.emit(parameter, "parameter", parameter.shape.static(), literal=parameter.literal)
    with_sizes(padded, parameter.shape)
    out.instructions[-1] = replace(out.instructions[-1], name=parameter.name)


def _leaves(
    out: Emitter, origin: Instruction, name: str, shape: Shape
) -> Iterator[tuple[str, ArrayShape]]:
    if isinstance(shape, TupleShape):
        for index, element in enumerate(shape.elements):
            part = out.emit(origin, "get-tuple-element", element, name, index=index)
            yield from _leaves(out, origin, part, element)
    else:
        yield from ((name, leaf) for leaf in shape.leaves())


def _at_bound(out: Emitter, origin: Instruction, name: str, shape: ArrayShape) -> str:
    for axis, bound in enumerate(shape.dimensions):
        size = out.emit(origin, "constant", S32, literal=bound)
        rest = replace(shape, dynamic=tuple(range(axis + 1, shape.rank)))
        name = out.resize(origin, rest, name, axis, size)
    return name
