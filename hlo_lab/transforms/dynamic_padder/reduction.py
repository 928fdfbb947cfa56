"""Rules for ops that reduce or sort. Where no value is neutral, each element carries a flag."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from hlo_lab.analysis.dataflow import small_constant
from hlo_lab.ir.attributes import braced
from hlo_lab.ir.shapes import ArrayShape, TupleShape, kind_of
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.dynamic_dimensions import label
from hlo_lab.ops.rules import PRED, S32
from hlo_lab.ops.windows import Span
from hlo_lab.transforms.dynamic_padder.movement import scattered
from hlo_lab.transforms.dynamic_padder.site import Part, Site
from hlo_lab.transforms.writer import Term, Writer

_IDEMPOTENT = ("maximum", "minimum", "and", "or")
"""Reducers for which the initial value, folded in again, changes nothing."""
_NEUTRAL = {"add": 0, "xor": 0, "multiply": 1}


def has_neutral_start(site: Site) -> bool:
    """Whether a fold stays the same when its initial value stands in for padding."""
    opcode = site.op.to_apply.binary_opcode
    if len(site.operands) > 2 or opcode not in _NEUTRAL:
        return opcode in _IDEMPOTENT
    start = small_constant(site.guard.owner, site.out.origin.operands[1])
    return start is not None and start.item() == _NEUTRAL[opcode]


def _reduce(site: Site) -> str:
    half, axes = len(site.operands) // 2, site.op.dimensions
    x = site.operands[0]
    if x.among(axes) and all(x.shape.dimensions[axis] == 1 for axis in axes):
        # XLA takes a lone element for the result, and never calls the reducer.
        longer = [_doubled(site.out, part, x.among(axes)[0]) for part in site.operands[:half]]
        site = replace(site, operands=[*longer, *site.operands[half:]])
    return _folded(site, axes)


def _doubled(out: Writer, x: Part, axis: int) -> Part:
    bounds = tuple(y * (1 + (n == axis)) for n, y in enumerate(x.shape.dimensions))
    shape = ArrayShape(x.shape.element_type, bounds)
    name = out.write("concatenate", shape, x.name, x.name, dimensions=braced([axis]))
    return Part(name, shape, x.sizes)


def _reduce_window(site: Site) -> str:
    return _folded(site, [n for n, span in enumerate(site.op.window.spans) if span != Span()])


def _folded(site: Site, axes: Sequence[int]) -> str:
    out, half = site.out, len(site.operands) // 2
    inputs, starts = site.operands[:half], [start.name for start in site.operands[half:]]
    if not inputs[0].among(axes):
        return site.restate()
    types = [out.array(start).element_type for start in starts]
    inputs = [replace(x, name=out.typed(x.name, y)) for x, y in zip(inputs, types, strict=True)]
    if has_neutral_start(site):
        return site.restate(inputs[0].masked(out, starts[0], axes))
    flags = ArrayShape("pred", site.results[0].shape.dimensions)
    folded = out.restate(
        TupleShape((*site.shape.leaves(), flags)),
        *(part.name for part in inputs),
        inputs[0].is_real(out, axes),
        *starts,
        out.typed(1, "pred"),
        to_apply=_skipping(out, site.op.to_apply, types),
    )
    return _as_declared(site, out.parts(folded)[:-1])


def _skipping(out: Writer, reducer: Callee, types: Sequence[str]) -> str:
    """A reducer that takes a flag after each set of values, and passes over those without it."""

    def body(out: Writer, *names: str) -> str:
        (*left, has_left), (*right, has_right) = names[: len(types) + 1], names[len(types) + 1 :]
        both = out.parts(out.write("call", reducer.result, *left, *right, to_apply=reducer.name))
        results = (
            out.select(has_right, out.select(has_left, joined, b), a)
            for joined, a, b in zip(both, left, right, strict=True)
        )
        return out.bundle(*results, out.apply("or", has_left, has_right))

    return out.define(f"{reducer.name}.real", [*map(ArrayShape, types), PRED] * 2, body)


def _select_and_scatter(site: Site) -> str:
    """Finds the place that each window picks among its real elements, and scatters there."""
    out, op, (x, source, start) = site.out, site.op, site.operands
    bounds, counts = x.shape.dimensions, source.shape.dimensions
    kind = x.shape.element_type

    def choose(out: Writer, a: str, at_a: str, b: str, at_b: str) -> str:
        is_better = out.write("call", PRED, a, b, to_apply=op.select.name)
        holds = out.all(is_better, out.compare(at_a, "GE", 0))
        stays = out.apply("or", holds, out.compare(at_b, "LT", 0))
        return out.bundle(out.select(stays, a, b), out.select(stays, at_a, at_b))

    numbered = replace(x, name=out.reshaped(out.iota([x.shape.element_count], 0), bounds))
    picked = out.write(
        "reduce-window",
        TupleShape((ArrayShape(kind, counts), ArrayShape("s32", counts))),
        *(x.name, numbered.masked(out, -1), out.typed(0, kind), out.typed(-1)),
        window=op.attributes.get("window", "{}"),
        to_apply=out.define(f"{op.select.name}.real", [ArrayShape(kind), S32] * 2, choose),
    )
    sizes = (
        out.calculate("minimum", given, _window_count(out, span, size))
        for given, span, size in zip(source.sizes, op.window.spans, x.sizes, strict=True)
    )
    places = Part(out.parts(picked)[1], source.shape, tuple(sizes)).masked(out, -1)
    base, types = out.broadcast_to(start.name, bounds), [start.shape.element_type]
    return scattered(out, [base], [source.name], places, op.scatter.name, types)


def _window_count(out: Writer, span: Span, size: Term) -> Term:
    count = span.real_count(label())
    return count.fold(lambda term: term if isinstance(term, int) else size, out.calculate)


def _sort(site: Site) -> str:
    (axis,), comparator = site.op.dimensions, site.op.to_apply.name
    sized = next((x for x in site.operands if axis in x.dynamic), None)
    if sized is None:
        return site.restate()

    def is_before(out: Writer, *names: str) -> str:
        return out.write("call", PRED, *names, to_apply=comparator)

    names = [operand.name for operand in site.operands]
    return _as_declared(site, _sorted(site.out, names, sized, axis, is_before))


def _topk(site: Site) -> str:
    """No value is below all others in a way that XLA's own top-k is known to respect."""
    out, x = site.out, site.operands[0]
    axis, k = x.shape.rank - 1, site.results[0].shape.dimensions[-1]
    if axis not in x.dynamic:
        return site.restate()
    how = {"direction": "GT" if site.op.largest else "LT"}
    if kind_of(x.shape.element_type) == "float":
        how["type"] = "TOTALORDER"

    def is_before(out: Writer, a: str, b: str, *_: str) -> str:
        return out.write("compare", PRED, a, b, **how)

    ranked = _sorted(out, [x.name, out.iota(x.shape.dimensions, axis)], x, axis, is_before)
    return out.bundle(*(out.cut(name, axis, 0, k) for name in ranked))


def _sorted(
    out: Writer, names: Sequence[str], part: Part, axis: int, is_before: Callable[..., str]
) -> list[str]:
    """Sorts arrays that have the sizes of `part`, and leaves their padding at the end."""

    def body(out: Writer, *parameters: str) -> str:
        *values, has_first, has_second = parameters
        is_last = out.apply("not", has_second)
        return out.all(has_first, out.apply("or", is_last, is_before(out, *values)))

    names = [*names, part.is_real(out, [axis])]
    shapes = tuple(map(out.array, names))
    scalars = [ArrayShape(shape.element_type) for shape in shapes for _ in range(2)]
    comparator = out.define(f"{out.origin.name}.real", scalars, body)
    how = {"dimensions": braced([axis]), "is_stable": "true", "to_apply": comparator}
    return out.parts(out.write("sort", TupleShape(shapes), *names, **how))[:-1]


def _as_declared(site: Site, results: Sequence[str]) -> str:
    return site.out.bundle(*results) if isinstance(site.shape, TupleShape) else results[0]


RULES = {
    "reduce": _reduce,
    "reduce-window": _reduce_window,
    "select-and-scatter": _select_and_scatter,
    "sort": _sort,
    "topk": _topk,
}
