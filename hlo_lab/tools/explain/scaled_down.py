"""Scales an instruction down until it can be drawn.

A scaled-down example has the same opcode, ranks and dimension numbers, and passes the same shape
rule. A size of 1 stays 1, and any other stays above 1, except for a convolution's batch.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from hlo_lab.ir.attributes import Attributes, braced
from hlo_lab.ir.diagnostics import Document
from hlo_lab.ir.module import Instruction, Module
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.tiling import major_to_minor, tile_steps
from hlo_lab.ops.op import OPCODES, Op, attributes_of
from hlo_lab.ops.opcodes.convolution import placed
from hlo_lab.ops.windows import Edge, Span
from hlo_lab.syntax.parser import parse
from hlo_lab.tools.explain.pictures import MOST_CELLS, is_comfortable

DRAWN = (
    *("broadcast", "reshape", "bitcast", "transpose", "reverse", "shuffle", "concatenate", "pad"),
    *("slice", "dynamic-slice", "dynamic-update-slice", "gather", "scatter"),
    *("reduce", "reduce-window", "select-and-scatter", "dot", "convolution"),
)
_MOST_OPERANDS = 6
_CALLEES = {"to_apply": "sum", "scatter": "sum", "select": "larger"}
_SCALARS = """HloModule scalars
larger { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = pred[] compare(a, b), direction=GE }
sum { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }"""


@cache
def scalar_computations() -> Module:
    """The reducer and the `select` that every drawn example calls."""
    module = parse(Document("<scalars>", _SCALARS)).module
    assert module is not None
    return module


@dataclass(frozen=True)
class DrawnExample:
    """An instruction that moves or folds elements, reduced to what decides where they go.

    It is static, has one result, and folds by adding.
    """

    opcode: str
    names: tuple[str, ...]
    operands: tuple[ArrayShape, ...]
    result: ArrayShape
    attributes: Attributes

    @cached_property
    def steering(self) -> Sequence[int]:
        """The operands whose values decide where the elements of the others go."""
        if (moves := OPCODES[self.opcode].moves) > 0:
            return range(moves, len(self.operands))
        return {"scatter": [1], "select-and-scatter": [0]}.get(self.opcode, [])

    @cached_property
    def op(self) -> Any:
        """The bound op, with f32 for its data."""
        indices = () if self.opcode == "select-and-scatter" else self.steering
        operands = [
            x if number in indices else replace(x, element_type="f32")
            for number, x in enumerate(self.operands)
        ]
        definition = OPCODES[self.opcode]
        callees = {key: name for key, name in _CALLEES.items() if key in attributes_of(definition)}
        shape, attributes = replace(self.result, element_type="f32"), self.attributes
        instruction = Instruction("", self.opcode, shape, self.names, attributes.updated(**callees))
        return definition(instruction, operands, scalar_computations().computations)

    def changed(
        self, operands: Sequence[Sequence[int]], result: Sequence[int] = (), **attributes: str
    ) -> "DrawnExample":
        """A copy with operands of these sizes. `result` is for an op that leaves its own open."""
        pairs = zip(self.operands, operands, strict=False)
        new = DrawnExample(
            self.opcode,
            self.names[: len(operands)],
            tuple(replace(x, dimensions=tuple(sizes)) for x, sizes in pairs),
            replace(self.result, dimensions=tuple(result)),
            self.attributes.updated(**attributes),
        )
        return replace(new, result=replace(new.result, dimensions=new.op.checked().dimensions))

    def __str__(self) -> str:
        operands = (f"{x} {name}" for x, name in zip(self.operands, self.names, strict=True))
        call = f"{self.result} {self.opcode}({', '.join(operands)})"
        return ", ".join(filter(None, [call, self.attributes.text]))


def simplified(op: Op, names: Sequence[str]) -> tuple[DrawnExample, Sequence[int]]:
    """An op as an example of its real size, and the numbers of the operands that it keeps.

    Of arrays that are folded together, it keeps the first.
    """
    kept: Sequence[int] = range(len(names))
    half = len(names) // 2
    if op.opcode in ("reduce", "reduce-window"):
        kept = [0, half]
    elif op.opcode == "scatter":
        kept = [0, half, half + 1]

    def plain(x: ArrayShape) -> ArrayShape:
        layout = x.layout if op.opcode == "bitcast" else None
        if layout and _tiles_cancel(op.operands[0], op.result):
            layout = replace(layout, details="")
        return replace(x, dynamic=(), layout=layout)

    read = [key for key in attributes_of(type(op)) if key not in _CALLEES]
    example = DrawnExample(
        op.opcode,
        tuple(names[n] for n in kept),
        tuple(plain(op.operands[n]) for n in kept),
        plain(next(op.shape.leaves())),
        Attributes.of({key: value for key, value in op.attributes.items() if key in read}),
    )
    return example, kept


def _tiles_cancel(x: ArrayShape, y: ArrayShape) -> bool:
    """Whether a bitcast from one to the other would move elements alike with no tiles."""
    steps = list(tile_steps(x)), list(tile_steps(y))
    if [tile for _, tile in steps[0]] != [tile for _, tile in steps[1]]:
        return False
    if not steps[0] or not (tile := steps[0][0][1]):
        return not steps[0]
    (a, *inner), (b, *others) = (side[0][0][-len(tile) :] for side in steps)
    is_nested = all(len(later) <= len(tile) for _, later in steps[0])
    return is_nested and inner == others and (a == b or a % tile[0] == b % tile[0] == 0)


def drawable(real: DrawnExample) -> DrawnExample | None:
    """The example if it is small, or else a scaled-down one. None if even that is too large."""
    if _fits(real, is_comfortable):
        return real
    for most in (6, 5, 4, 3, 2):
        example = _SCALINGS.get(real.opcode, _by_size)(real, most)
        if _fits(example, is_comfortable):
            return example
    return example if _fits(example, lambda sizes: math.prod(sizes) <= MOST_CELLS) else None


def _fits(example: DrawnExample, test: Callable[[Sequence[int]], bool]) -> bool:
    is_few = example.opcode != "concatenate" or len(example.operands) <= _MOST_OPERANDS
    return is_few and all(test(x.dimensions) for x in (*example.operands, example.result))


def small_sizes(sizes: Iterable[int], most: int) -> dict[int, int]:
    """Maps sizes to small ones. They keep their order, and stay apart as far as there is room."""
    falling = sorted(set(sizes), reverse=True)
    return {size: min(size, max(most - place, 2)) for place, size in enumerate(falling)}


def _by_size(real: DrawnExample, most: int) -> DrawnExample:
    op, shapes = real.op, real.operands
    shapes = shapes[:_MOST_OPERANDS] if real.opcode == "concatenate" else shapes
    boxes = {x: getattr(op, x) for x in ("slice_sizes", "dynamic_slice_sizes") if hasattr(op, x)}
    result = real.result.dimensions if real.opcode == "broadcast" else ()
    rows = [*(x.dimensions for x in shapes), *boxes.values(), result]
    small = small_sizes((size for row in rows for size in row), most)
    operands = [[small[size] for size in x.dimensions] for x in shapes]
    if hasattr(op, "index_vector_dim"):
        vector = slice(op.index_vector_dim, op.index_vector_dim + 1)
        operands[1][vector] = shapes[1].dimensions[vector]
    attributes = {key: braced(small[size] for size in box) for key, box in boxes.items()}
    return real.changed(operands, [small[size] for size in result], **attributes)


def _reshape(real: DrawnExample, most: int) -> DrawnExample:
    """Scales the factors that the dimensions before and after have in common."""
    shapes = real.operands[0], real.result
    before, after = (list(x.dimensions) for x in shapes)
    factors = {}
    for old in major_to_minor(shapes[0]):
        for new in major_to_minor(shapes[1]):
            factors[old, new] = factor = math.gcd(before[old], after[new])
            before[old] //= factor
            after[new] //= factor
    small = small_sizes(factors.values(), most)
    for (old, new), factor in factors.items():
        before[old] *= small[factor]
        after[new] *= small[factor]
    return real.changed([before], after)


def _slice(real: DrawnExample, most: int) -> DrawnExample:
    small, margin = small_sizes(real.result.dimensions, most), most // 2
    sizes, ranges = [], []
    rows = zip(
        real.op.slice.parts, real.operands[0].dimensions, real.result.dimensions, strict=True
    )
    for (start, limit, stride), size, taken in rows:
        first, step = min(start, margin), min(stride, margin + 1)
        end = first + (small[taken] - 1) * step + 1
        sizes.append(end + min(size - limit, margin))
        ranges.append(f"[{first}:{end}{f':{step}' if step > 1 else ''}]")
    return real.changed([sizes], slice=f"{{{', '.join(ranges)}}}")


def _pad(real: DrawnExample, most: int) -> DrawnExample:
    small, margin = small_sizes(real.operands[0].dimensions, most), most // 2
    sizes, edges = [], []
    for edge, size in zip(real.op.padding.edges, real.operands[0].dimensions, strict=True):
        low, high, interior = (_within(amount, margin) for amount in edge)
        sizes.append(small[size] - min(low, 0) - min(high, 0))
        edges.append(f"{low}_{high}_{interior}" if interior else f"{low}_{high}")
    return real.changed([sizes, ()], padding="x".join(edges))


def _within(amount: int, most: int) -> int:
    return max(-most, min(amount, most))


def _window(spans: Sequence[Span], sizes: Sequence[int], most: int) -> tuple[list[Span], list[int]]:
    scaled = [_span(span, size, most) for span, size in zip(spans, sizes, strict=True)]
    return [span for span, _ in scaled], [size for _, size in scaled]


def _span(span: Span, size: int, most: int) -> tuple[Span, int]:
    """One dimension of a window, and the size that it slides over."""
    is_whole = span.size == size
    taps = min(span.size, most if is_whole else min(most, 3))
    new = span._replace(size=taps, dilation=min(span.dilation, 2))
    # Padding keeps its share of the window, which is what makes a sum a running one.
    share = (new.reach - 1) / (span.reach - 1) if taps > 1 else 1
    low, high = (_within(round(x * share) or _within(x, 1), new.reach) for x in span.edge[:2])
    # Windows that overlap, touch or leave gaps still do.
    room = max(new.reach + _within(span.stride - span.reach, 1), 2)
    stride = new.reach if span.stride == span.reach else min(span.stride, room)
    new = new._replace(stride=stride, edge=Edge(low, high, min(span.edge.interior, 2)))
    positions = most if is_whole else max(most - stride, 2)
    wanted = min(span.count(size), 2 if span == Span() else positions)
    least = taps if is_whole else min(size, taps + 1 if span != Span() else 2)
    return new, next(n for n in range(least, MOST_CELLS) if new.count(n) >= wanted)


def _window_text(spans: Sequence[Span]) -> str:
    def entries(span: Span) -> dict[str, object]:
        return {
            "size": span.size,
            "stride": span.stride,
            "pad": f"{span.edge.low}_{span.edge.high}",
            "lhs_dilate": span.edge.interior + 1,
            "rhs_dilate": span.dilation,
            "rhs_reversal": int(span.is_reversed),
        }

    parts = (
        f"{key}={'x'.join(str(entries(span)[key]) for span in spans)}"
        for key, usual in entries(Span()).items()
        if any(key == "size" or entries(span)[key] != usual for span in spans)
    )
    return f"{{{' '.join(parts)}}}"


def _pooling(real: DrawnExample, most: int) -> DrawnExample:
    spans, sizes = _window(real.op.window.spans, real.operands[0].dimensions, most)
    source = [list(map(Span.count, spans, sizes))] * (len(real.operands) - 2)
    return real.changed([sizes, *source, ()], window=_window_text(spans))


def _convolution(real: DrawnExample, most: int) -> DrawnExample:
    op, (x, kernel) = real.op, real.operands
    batch, _, *space = (x.dimensions[axis] for axis in op.dim_labels.input)
    outputs, inputs, *_ = (kernel.dimensions[axis] for axis in op.dim_labels.kernel)
    spans, space = _window(op.window.spans, space, most)
    groups = {x: min(getattr(op, x), 2) for x in ("feature_group_count", "batch_group_count")}
    by_feature, by_batch = groups.values()
    batch = by_batch if space else min(batch // op.batch_group_count, 2) * by_batch
    outputs = min(outputs // op.feature_group_count // op.batch_group_count, 2)
    inputs, taps = min(inputs, 2), [span.size for span in spans]
    operands = [
        placed([batch, inputs * by_feature, *space], op.dim_labels.input),
        placed([outputs * by_feature * by_batch, inputs, *taps], op.dim_labels.kernel),
    ]
    attributes = {key: str(number) for key, number in groups.items() if number > 1}
    return real.changed(operands, (), window=_window_text(spans), **attributes)


_SCALINGS = {
    "reshape": _reshape,
    "bitcast": _reshape,
    "slice": _slice,
    "pad": _pad,
    "reduce-window": _pooling,
    "select-and-scatter": _pooling,
    "convolution": _convolution,
}
