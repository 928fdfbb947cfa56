"""Gives a module with bounded-dynamic shapes a static signature, the only kind that PJRT takes.

Inputs: each array at its bound, then one s32 for each dynamic dimension of each.
Outputs: each array at its bound, then one s32 for each dimension of each.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from hlo_lab.ir.cloning import fresh_names
from hlo_lab.ir.module import Module
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape
from hlo_lab.transforms.driver import S32
from hlo_lab.transforms.writer import Writer


def static_boundary(module: Module) -> Module:
    """The module with arrays at their bounds in its signature, and their sizes beside them."""
    entry, root = module.entry, module.entry.root
    out, numbers = Writer(fresh_names(module), root, []), count(len(entry.parameters))
    # Sizes are numbered in the order of the parameters, which the text need not follow.
    for parameter in entry.parameters:
        if parameter.shape.is_dynamic:
            out.origin = parameter
            padded = out.add("parameter", parameter.shape.static(), literal=parameter.literal)
            _with_size_parameters(out, padded, parameter.shape, numbers)
            parameter = replace(out.instructions.pop(), name=parameter.name)
        out.instructions.append(parameter)
    out.instructions += (x for x in entry.instructions if x.opcode != "parameter")

    out.origin, out.shapes[root.name] = root, root.shape
    values, sizes = [], []
    for name, shape in _leaves(out, root.name):
        if shape.rank:
            # StableHLO answers with the bound where a dimension is declared static, and folds any
            # identity but a copy.
            name = out.add("copy", replace(shape, dynamic=tuple(range(shape.rank))), name)
            sizes += [out.size(name, axis) for axis in range(shape.rank)]
        for axis, bound in enumerate(shape.dimensions):
            name = out.resized(name, axis, bound, is_dynamic=False)
        values.append(name)

    result = TupleShape((*(leaf.static() for leaf in root.shape.leaves()), *[S32] * len(sizes)))
    root_name = out.add("tuple", result, *values, *sizes)
    entry = replace(entry, instructions=tuple(out.instructions), root_name=root_name)
    return module.with_computation(entry)


def _with_size_parameters(out: Writer, name: str, shape: Shape, numbers: Iterator[int]) -> str:
    """A value at its bounds as `shape`, with a new parameter for each size."""
    if isinstance(shape, TupleShape) and shape.is_dynamic:
        pairs = zip(out.parts(name), shape.elements, strict=True)
        return out.bundle(*(_with_size_parameters(out, *pair, numbers) for pair in pairs))
    if isinstance(shape, ArrayShape):
        for axis in shape.dynamic:
            name = out.resized(name, axis, out.add("parameter", S32, literal=next(numbers)))
    return name


def _leaves(out: Writer, name: str) -> list[tuple[str, ArrayShape]]:
    if isinstance(shape := out.shapes[name], TupleShape):
        return [leaf for part in out.parts(name) for leaf in _leaves(out, part)]
    return [(name, leaf) for leaf in shape.leaves()]
