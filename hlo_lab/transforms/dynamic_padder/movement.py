"""Rules for ops that move elements, where the place that one goes to depends on a real size.

Where the places are computed, as in a `scatter`, padding must neither be written nor say where.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from hlo_lab.ir.attributes import braced
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ops.opcodes.reshaping import groups
from hlo_lab.ops.rules import one_or_tuple, others
from hlo_lab.transforms.dynamic_padder.site import Part, Site
from hlo_lab.transforms.writer import Term, Writer


def _first_operand(site: Site) -> str:
    return site.operands[0].name


def _get_dimension_size(site: Site) -> str:
    return site.out.typed(site.operands[0].sizes[site.op.dimensions[0]])


def _pad_to_static(site: Site) -> str:
    out, x = site.out, site.operands[0]
    return out.bundle(x.masked(out, 0), *map(out.typed, x.sizes))


def _pad(site: Site) -> str:
    x, value = site.operands
    axes = [axis for axis, edge in enumerate(site.op.padding.edges) if any(edge)]
    return site.restate(x.masked(site.out, value.name, axes))


def _concatenate(site: Site) -> str:
    """Each operand is written where the real part of the one before it ends."""
    out, (axis,), shape = site.out, site.op.dimensions, site.results[0].shape
    if not any(axis in x.dynamic for x in site.operands[:-1]):
        return site.restate()
    result = out.broadcast_to(out.typed(0, shape.element_type), shape.dimensions)
    offset: Term = 0
    for x in site.operands:
        starts = (out.typed(offset if n == axis else 0) for n in range(shape.rank))
        part = out.typed(x.name, shape.element_type)
        result = out.write("dynamic-update-slice", shape, result, part, *starts)
        offset = out.calculate("add", offset, x.sizes[axis])
    return result


def _reverse(site: Site) -> str:
    out, (x,) = site.out, site.operands
    result = site.restate()
    for axis in x.among(site.op.dimensions):
        bound = x.shape.dimensions[axis]
        padding = out.apply("subtract", bound, x.sizes[axis])
        result = _taken(out, result, axis, out.apply("add", out.iota([bound], 0), padding))
    return result


def _shuffle(site: Site) -> str:
    out, (x,) = site.out, site.operands
    result = x.name
    for axis, shift in zip(site.op.dimensions, site.op.shifts, strict=True):
        size = out.calculate("maximum", x.sizes[axis], 1)
        ahead = out.apply("add", out.apply("remainder", shift, size), size)
        places = out.apply("add", out.iota([x.shape.dimensions[axis]], 0), ahead)
        result = _taken(out, result, axis, out.apply("remainder", places, size))
    return result


def _reshape(site: Site) -> str:
    (x,), (result,) = site.operands, site.results
    _require_count(site)
    runs = groups(*(replace(y.shape, dynamic=tuple(y.dynamic)) for y in (x, result)))
    if all(_is_prefix(x, sources) and _is_prefix(result, places) for sources, places in runs):
        return site.restate()
    return _repacked(site.out, x, result)


def _dynamic_reshape(site: Site) -> str:
    _require_count(site)
    return _repacked(site.out, site.operands[0], site.results[0])


def _require_count(site: Site) -> None:
    """A reshape needs all the real elements of its operand, and a dynamic-reshape enough."""
    out, direction = site.out, "NE" if site.op.opcode == "reshape" else "LT"
    have, need = (out.fold("multiply", x.sizes, 1) for x in (site.operands[0], site.results[0]))
    if have != need:
        message = "cannot arrange {} real elements in a result that holds {}"
        site.guard.forbid(out.compare(have, direction, need), message, have, need)


def _is_prefix(x: Part, run: Sequence[int]) -> bool:
    """Whether the real elements of a run of axes all come before its padding."""
    return not x.among(run[1:])


def _repacked(out: Writer, x: Part, result: Part) -> str:
    """Each real element of the result counts those before it, and fetches that one."""
    count = result.shape.element_count
    if not count:
        return out.reshaped(x.name, result.shape.dimensions)
    rank = _renumbered(out, out.iota([count], 0), result.shape.dimensions, result.sizes)
    places = _renumbered(out, rank, x.sizes, x.shape.dimensions)
    flat = _taken(out, out.reshaped(x.name, [math.prod(x.shape.dimensions)]), 0, places)
    return out.reshaped(flat, result.shape.dimensions)


def _renumbered(out: Writer, places: str, old: Sequence[Term], new: Sequence[Term]) -> str:
    """From flat positions in a box of the `old` sizes to those in one of the `new`."""
    if old[1:] == new[1:]:
        return places
    total: Term = 0
    stride: Term = 1
    for before, after in zip(old[:0:-1], new[:0:-1], strict=True):
        length = out.calculate("maximum", before, 1)
        step = out.calculate("multiply", out.apply("remainder", places, length), stride)
        total, stride = out.calculate("add", step, total), out.calculate("multiply", stride, after)
        places = out.apply("divide", places, length)
    return out.apply("add", out.apply("multiply", places, stride), total)


def _taken(out: Writer, x: str, axis: int, places: str) -> str:
    """`places` is as long as the axis. One that is out of range is clamped."""
    shape = out.array(x)
    if not shape.element_count:
        return x
    return out.write(
        "gather",
        ArrayShape(shape.element_type, shape.dimensions),
        x,
        places,
        offset_dims=braced(others(shape.rank, [axis])),
        collapsed_slice_dims=braced([axis]),
        start_index_map=braced([axis]),
        index_vector_dim=1,
        slice_sizes=braced(1 if n == axis else y for n, y in enumerate(shape.dimensions)),
    )


def _gather(site: Site) -> str:
    return site.restate(indices_are_sorted=None)


def _dynamic_update_slice(site: Site) -> str:
    out, (x, update, *starts) = site.out, site.operands
    if not update.dynamic:
        return site.restate()
    shape = ArrayShape(x.shape.element_type, update.shape.dimensions)
    corner, sizes = (start.name for start in starts), braced(shape.dimensions)
    old = out.write("dynamic-slice", shape, x.name, *corner, dynamic_slice_sizes=sizes)
    return site.restate(x.name, update.masked(out, old))


def _scatter(site: Site) -> str:
    """A window that fits at the real sizes may not at the bounds, so each element goes alone."""
    out, op, half = site.out, site.op, len(site.operands) // 2
    inputs, indices, updates = site.operands[:half], site.operands[half], site.operands[half + 1 :]
    x, update, bounds = inputs[0], updates[0], updates[0].shape.dimensions
    batch = others(len(bounds), op.update_window_dims)
    kept = others(x.shape.rank, op.inserted_window_dims, op.input_batching_dims)
    window = dict(zip(kept, op.update_window_dims, strict=True))
    along = window | {
        axis: batch[partner - (partner > op.index_vector_dim)]
        for axis, partner in zip(
            op.input_batching_dims, op.scatter_indices_batching_dims, strict=True
        )
    }
    counts, places = update.is_real(out), out.broadcast_to(out.typed(0, "s64"), bounds)
    for axis, bound in enumerate(x.shape.dimensions):
        start = out.typed(0, "s64")
        if axis in op.scatter_dims_to_operand_dims:
            entry = op.scatter_dims_to_operand_dims.index(axis)
            start = out.broadcast_to(
                _entry(out, indices, op.index_vector_dim, entry), bounds, batch
            )
        last = out.apply(
            "subtract", x.sizes[axis], update.sizes[window[axis]] if axis in window else 1
        )
        counts = out.all(counts, out.compare(start, "GE", 0), out.compare(start, "LE", last))
        offset: Term = out.iota(bounds, along[axis]) if axis in along else 0
        places = out.apply("add", out.apply("multiply", places, bound), start)
        places = out.apply("add", places, offset)
    old, new = ([part.name for part in parts] for parts in (inputs, updates))
    types = [result.shape.element_type for result in site.results]
    return scattered(out, old, new, out.select(counts, places, -1), op.to_apply.name, types)


def _entry(out: Writer, indices: Part, vector: int, entry: int) -> str:
    """One entry of each index vector, as s64."""
    name, bounds = out.typed(indices.name, "s64"), indices.shape.dimensions
    if vector == len(bounds):
        return name
    column = out.cut(name, vector, entry, entry + 1)
    return out.reshaped(column, bounds[:vector] + bounds[vector + 1 :])


def scattered(
    out: Writer,
    inputs: Sequence[str],
    updates: Sequence[str],
    places: str,
    callee: str,
    types: Sequence[str],
) -> str:
    """Folds each update in at its flat place, in these types. At -1 it is dropped."""
    bounds = out.array(inputs[0]).dimensions

    def flat(name: str) -> str:
        return out.reshaped(name, [out.array(name).element_count])

    results = [flat(out.typed(*pair)) for pair in zip(inputs, types, strict=True)]
    if math.prod(bounds):
        folded = out.write(
            "scatter",
            one_or_tuple([out.array(name) for name in results]),
            *results,
            flat(places),
            *(flat(out.typed(*pair)) for pair in zip(updates, types, strict=True)),
            update_window_dims="{}",
            inserted_window_dims="{0}",
            scatter_dims_to_operand_dims="{0}",
            index_vector_dim=1,
            to_apply=callee,
        )
        results = out.parts(folded)
    results = [out.reshaped(name, bounds) for name in results]
    return results[0] if len(results) == 1 else out.bundle(*results)


RULES: dict[str, Callable[[Site], str]] = {
    "set-dimension-size": _first_operand,
    "get-dimension-size": _get_dimension_size,
    "SliceToDynamic": _first_operand,
    "PadToStatic": _pad_to_static,
    "slice": Site.restate,
    "pad": _pad,
    "concatenate": _concatenate,
    "reverse": _reverse,
    "shuffle": _shuffle,
    "reshape": _reshape,
    "dynamic-reshape": _dynamic_reshape,
    "gather": _gather,
    "dynamic-update-slice": _dynamic_update_slice,
    "scatter": _scatter,
}
