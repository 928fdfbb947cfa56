"""Windows whose padding depends on a real size, as plain ops on an array that is padded first."""

from dataclasses import replace

from hlo_lab.ir.attributes import braced
from hlo_lab.ops.library.same_padding import DynamicReduceWindow, DynamicWindow
from hlo_lab.ops.windows import Span
from hlo_lab.rewrites.dumps.expansion import Expansion, expands
from hlo_lab.rewrites.emitter import S32

_KEPT = ("dim_labels", "feature_group_count", "batch_group_count", "operand_precision")


@expands(DynamicWindow, opcodes=["custom-call"])
def dynamic_window(op: DynamicWindow, out: Expansion, x: str, y: str) -> str:
    """StableHLO drops the window of a custom-call, so it became a plain op."""
    op.checked()
    attributes = {key: op.attributes[key] for key in _KEPT if key in op.attributes}
    window = op.attributes.get("window", "{}")
    is_fold = isinstance(op, DynamicReduceWindow)
    if is_fold:
        attributes["to_apply"] = op.at_bounds.to_apply.name
    if op.is_same:
        for span, axis in zip(op.window.spans, op.windowed_axes, strict=True):
            x = _padded(out, x, y if is_fold else out.number(0, x), axis, span)
        fields = (field for field in window.strip("{}").split() if not field.startswith("pad="))
        window = f"{{{' '.join(fields)}}}"
    return out.add(op.plain_opcode, op.shape, x, y, window=window, **attributes)


def _padded(out: Expansion, x: str, fill: str, axis: int, span: Span) -> str:
    """With as much padding around the real elements as gives size / stride windows, rounded up."""
    shape, most = out.array(x), span.reach - 1
    if not most:
        return x

    def resized(length: int) -> tuple[int, ...]:
        return (*shape.dimensions[:axis], length, *shape.dimensions[axis + 1 :])

    size = out.write("get-dimension-size", S32, x, dimensions=braced([axis]))
    # The last window starts at the last multiple of the stride.
    beyond = out.apply("remainder", out.apply("add", size, span.stride - 1), span.stride)
    total = out.apply("maximum", out.apply("subtract", most, beyond), 0)
    before = out.apply("divide", total, 2)
    filler = out.spread(out.typed(fill, shape.element_type), resized(most))
    edge = replace(out.array(filler), dynamic=(axis,))
    low, high = (
        out.write("set-dimension-size", edge, filler, length, dimensions=braced([axis]))
        for length in (before, out.apply("subtract", total, before))
    )
    bound = shape.dimensions[axis]
    whole = replace(edge, dimensions=resized(bound + 2 * most))
    joined = out.write("concatenate", whole, low, x, high, dimensions=braced([axis]))
    windows = -(-bound // span.stride)
    return out.cut(joined, axis, 0, (windows - 1) * span.stride + span.reach)
