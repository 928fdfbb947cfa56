"""Rules for ops that reduce along an axis: reductions, sorts, products, solvers and batch norm.

Padding becomes a neutral value, such as zeros or an identity matrix. Where no value is neutral,
each element carries a flag.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from hlo_lab.analysis.dataflow import small_constant
from hlo_lab.ir.shapes import ArrayShape, TupleShape, kind_of
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.dynamic_dimensions import label
from hlo_lab.ops.rules import PRED, S32, others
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
    name = out.concatenated(axis, x.name, x.name)
    return Part(name, out.array(name), x.sizes)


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
    return out.stably_sorted(names, axis, out.comparator(names, body))[:-1]


def _as_declared(site: Site, results: Sequence[str]) -> str:
    return site.out.bundle(*results) if isinstance(site.shape, TupleShape) else results[0]


def _dot(site: Site) -> str:
    pairs = zip(site.operands, site.op.contracting, strict=True)
    return site.restate(*(x.masked(site.out, 0, axes) for x, axes in pairs))


def _convolution(site: Site) -> str:
    # The first label of each is that of the batch, or of the output features.
    pairs = zip(site.operands, (site.op.dim_labels.input, site.op.dim_labels.kernel), strict=False)
    return site.restate(*(x.masked(site.out, 0, axes[1:]) for x, axes in pairs))


def _cholesky(site: Site) -> str:
    return site.restate(_beside_identity(site.out, site.operands[0]))


def _triangular_solve(site: Site) -> str:
    a, b = site.operands
    side = b.shape.rank - (2 if site.op.left_side else 1)
    return site.restate(_beside_identity(site.out, a), b.masked(site.out, 0, [side]))


def _beside_identity(out: Writer, a: Part) -> str:
    axes = range(a.shape.rank)[-2:]
    rows, columns = (out.iota(a.shape.dimensions, axis) for axis in axes)
    return a.masked(out, out.compare(rows, "EQ", columns), axes)


class _Batch:
    """Sums over the real part of a batch, in 32 bits at least."""

    def __init__(self, site: Site) -> None:
        self._site, self._out, self._x = site, site.out, site.operands[0]
        self._feature = site.op.feature_index
        self._axes = others(self._x.shape.rank, [self._feature])
        self._kind = "f64" if self._x.shape.element_type == "f64" else "f32"
        self.operands = [site.out.typed(operand.name, self._kind) for operand in site.operands]

    def broadcast_to(self, vector: str) -> str:
        return self._out.broadcast_to(vector, self._x.shape.dimensions, [self._feature])

    def sum(self, name: str) -> str:
        real = replace(self._x, name=name).masked(self._out, 0)
        return self._out.reduced("add", real, self._out.typed(0, self._kind), self._axes)

    def per_element(self, total: str) -> str:
        count = self._out.fold("multiply", [self._x.sizes[axis] for axis in self._axes], 1)
        return self._out.apply("divide", total, count)

    def centred(self, name: str, mean: str) -> str:
        return self._out.apply("subtract", name, self.broadcast_to(mean))

    def scaled(self, name: str, vector: str) -> str:
        return self._out.apply("multiply", name, self.broadcast_to(vector))

    def precision(self, variance: str) -> str:
        out = self._out
        epsilon = out.write("constant", ArrayShape(self._kind), literal=self._site.op.epsilon)
        return out.apply("rsqrt", out.apply("add", variance, epsilon))

    def results(self, *names: str) -> str:
        pairs = zip(names, self._site.results, strict=True)
        return self._out.bundle(*(self._out.typed(x, y.shape.element_type) for x, y in pairs))


def _batch_norm_training(site: Site) -> str:
    out, batch = site.out, _Batch(site)
    x, scale, offset = batch.operands
    mean = batch.per_element(batch.sum(x))
    centred = batch.centred(x, mean)
    variance = batch.per_element(batch.sum(out.apply("multiply", centred, centred)))
    scaled = batch.scaled(batch.scaled(centred, batch.precision(variance)), scale)
    return batch.results(out.apply("add", scaled, batch.broadcast_to(offset)), mean, variance)


def _batch_norm_grad(site: Site) -> str:
    out, batch = site.out, _Batch(site)
    x, scale, mean, variance, gradient = batch.operands
    precision = batch.precision(variance)
    normal = batch.scaled(batch.centred(x, mean), precision)
    of_scale, of_offset = batch.sum(out.apply("multiply", gradient, normal)), batch.sum(gradient)
    centred = batch.centred(gradient, batch.per_element(of_offset))
    rest = out.apply("subtract", centred, batch.scaled(normal, batch.per_element(of_scale)))
    return batch.results(batch.scaled(batch.scaled(rest, precision), scale), of_scale, of_offset)


RULES = {
    "reduce": _reduce,
    "reduce-window": _reduce_window,
    "select-and-scatter": _select_and_scatter,
    "sort": _sort,
    "topk": _topk,
    "dot": _dot,
    "convolution": _convolution,
    "cholesky": _cholesky,
    "triangular-solve": _triangular_solve,
    "batch-norm-training": _batch_norm_training,
    "batch-norm-grad": _batch_norm_grad,
}
