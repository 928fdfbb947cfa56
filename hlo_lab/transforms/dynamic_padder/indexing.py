"""Ops that read or write at computed places. Padding must neither be written nor say where."""

import math
from collections.abc import Sequence

from hlo_lab.ir.attributes import braced
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ops.rules import one_or_tuple, others
from hlo_lab.transforms.dynamic_padder.site import Part, Site
from hlo_lab.transforms.dynamic_padder.writer import Term, Writer


def _gather(site: Site) -> str:
    return site.restate(indices_are_sorted=None)


def _dynamic_update_slice(site: Site) -> str:
    out, (x, update, *starts) = site.out, site.operands
    if not update.dynamic:
        return site.restate()
    shape = ArrayShape(x.shape.element_type, update.shape.dimensions)
    corner, sizes = (each.name for each in starts), braced(shape.dimensions)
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
    old, new = ([each.name for each in parts] for parts in (inputs, updates))
    types = [each.shape.element_type for each in site.results]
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
            one_or_tuple([out.array(each) for each in results]),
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
    results = [out.reshaped(each, bounds) for each in results]
    return results[0] if len(results) == 1 else out.bundle(*results)


RULES = {"gather": _gather, "dynamic-update-slice": _dynamic_update_slice, "scatter": _scatter}
