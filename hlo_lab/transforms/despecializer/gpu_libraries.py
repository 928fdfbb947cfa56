"""Rewrites calls to cuDNN as `convolution`, and calls to cuBLAS as `dot`."""

import math
from collections.abc import Callable, Mapping, Sequence

from hlo_lab.ir.attributes import braced
from hlo_lab.ir.shapes import ELEMENT_TYPES, ArrayShape, kind_of
from hlo_lab.ir.tiling import major_to_minor
from hlo_lab.ops.custom_calls import cudnn
from hlo_lab.ops.custom_calls.cublas import Factor, Gemm, ScaledGemm
from hlo_lab.ops.custom_calls.cudnn import Cudnn
from hlo_lab.ops.opcodes.convolution import Convolution, DimLabels, placed
from hlo_lab.ops.rules import INTEGER
from hlo_lab.ops.windows import Span
from hlo_lab.transforms.despecializer.expansion import Expansion, Parts, expands_call, unknown_form
from hlo_lab.values.dtypes import dtype_of, float_info, integer_range

_CONV_CONFIG = "cudnn_conv_backend_config"
_GEMM_CONFIG = "gemm_backend_config"


def accumulator(*kinds: str) -> str:
    """The type in which the libraries sum products of these."""
    widest = max(kinds, key=lambda kind: ELEMENT_TYPES[kind].bits)
    return widest if widest == "f64" or kind_of(widest) == "complex" else "f32"


def _where_positive(out: Expansion, x: str, otherwise: str) -> str:
    return out.select(out.compare(x, "GT", 0), x, otherwise)


def _gelu(out: Expansion, x: str) -> str:
    cube = out.apply("multiply", x, out.apply("multiply", x, x))
    inner = out.scaled(out.apply("add", x, out.scaled(cube, 0.044715)), math.sqrt(2 / math.pi))
    return out.apply("multiply", out.scaled(x, 0.5), out.apply("add", out.apply("tanh", inner), 1))


_ACTIVATIONS: Mapping[str, Callable[[Expansion, str], str]] = {
    "none": lambda out, x: x,
    "relu": lambda out, x: out.apply("maximum", x, 0),
    "relu6": lambda out, x: out.apply("clamp", 0, x, 6),
    "elu": lambda out, x: _where_positive(out, x, out.apply("exponential-minus-one", x)),
    "gelu": _gelu,
    "silu": lambda out, x: out.apply("multiply", x, out.apply("logistic", x)),
    "sigmoid": lambda out, x: out.apply("logistic", x),
    "tanh": lambda out, x: out.apply("tanh", x),
}
"""The functions that cuBLASLt and cuDNN can apply to a result."""


@expands_call(Cudnn)
def cudnn_convolution(op: Cudnn, out: Expansion, a: str, b: str, *rest: str) -> Parts:
    """A call to cuDNN became a `convolution`, with its scales, bias and activation."""
    if "?" in op.attributes.get("dim_labels", ""):
        raise unknown_form(op, "features that are packed into vectors")
    result = op.leaves[0]
    kind = accumulator(result.element_type, op.operands[0].element_type)
    a, b = out.typed(a, kind), out.typed(b, kind)
    if isinstance(op, cudnn.ConvBackwardInput):
        total = _input_gradient(op.forward, out, a, b)
    elif isinstance(op, cudnn.ConvBackwardFilter):
        total = _kernel_gradient(op.forward, out, a, b)
    else:
        forward = op.forward
        groups = forward.feature_group_count, forward.batch_group_count
        total = _convolved(out, a, b, forward.dim_labels, forward.window.spans, *groups)
    total = out.scaled(total, op.option(_CONV_CONFIG, "conv_result_scale", default=1.0))
    if isinstance(op, cudnn.ConvBiasActivation):
        total = _activated(op, out, _biased(op, out, total, *rest))
    if kind_of(result.element_type) in INTEGER:
        least, most = (out.number(x, total) for x in integer_range(result.element_type))
        total = out.apply("clamp", least, out.apply("round-nearest-even", total), most)
    return [total]


def _biased(op: Cudnn, out: Expansion, total: str, bias: str, side: str | None = None) -> str:
    shape, features = out.array(total), DimLabels.parse(op.attributes["dim_labels"]).output[1]
    bias = out.reshaped(bias, [shape.dimensions[features]])
    total = out.apply("add", total, out.broadcast_to(bias, shape.dimensions, [features]))
    if side is None:
        return total
    scale = op.option(_CONV_CONFIG, "side_input_scale", default=0.0)
    return out.apply("add", total, out.scaled(out.typed(side, shape.element_type), scale))


def _activated(op: Cudnn, out: Expansion, x: str) -> str:
    mode = op.option(_CONV_CONFIG, "activation_mode", default="kNone")
    name = {str(n): known for n, known in enumerate(cudnn.MODES)}.get(mode, mode[1:].lower())
    if name == "leakyrelu":
        slope = op.option(_CONV_CONFIG, "leakyrelu_alpha", default=0.0)
        return _where_positive(out, x, out.scaled(x, slope))
    if name not in _ACTIVATIONS:
        raise unknown_form(op, f"the activation {mode}")
    return _ACTIVATIONS[name](out, x)


def _input_gradient(forward: Convolution, out: Expansion, dy: str, kernel: str) -> str:
    labels, groups = forward.dim_labels, forward.feature_group_count
    kernel = out.transposed(kernel, labels.kernel)
    outputs, inputs, *taps = out.array(kernel).dimensions
    kernel = out.reshaped(kernel, [groups, outputs // groups, inputs, *taps])
    kernel = out.transposed(kernel, [0, 2, 1, *range(3, 3 + len(taps))])
    kernel = out.reshaped(kernel, [groups * inputs, outputs // groups, *taps])
    back = DimLabels(labels.output, tuple(range(2 + len(taps))), labels.input)
    spans = list(map(cudnn.transposed_span, forward.window.spans, *_extents(forward)))
    return _convolved(out, dy, kernel, back, spans, groups, 1)


def _kernel_gradient(forward: Convolution, out: Expansion, x: str, dy: str) -> str:
    labels, spans = forward.dim_labels, forward.window.spans
    back = DimLabels(*((z[1], z[0], *z[2:]) for z in (labels.input, labels.output, labels.kernel)))
    exchanged = list(map(cudnn.exchanged_span, spans, *_extents(forward)))
    result = _convolved(out, x, dy, back, exchanged, 1, forward.feature_group_count)
    return _flipped(out, result, labels.kernel, spans)


def _extents(forward: Convolution) -> tuple[list[int], list[int]]:
    """The spatial sizes of the input and of the result."""
    labels = forward.dim_labels
    sizes = [forward.operands[0].dimensions[axis] for axis in labels.input[2:]]
    return sizes, [forward.result.dimensions[axis] for axis in labels.output[2:]]


def _flipped(out: Expansion, kernel: str, axes: Sequence[int], spans: Sequence[Span]) -> str:
    flips = [axis for axis, span in zip(axes[2:], spans, strict=True) if span.is_reversed]
    if not flips:
        return kernel
    return out.write("reverse", out.array(kernel), kernel, dimensions=braced(sorted(flips)))


def _convolved(
    out: Expansion,
    x: str,
    kernel: str,
    labels: DimLabels,
    spans: Sequence[Span],
    feature_groups: int,
    batch_groups: int,
) -> str:
    batch, _, *sizes = (out.array(x).dimensions[axis] for axis in labels.input)
    features = out.array(kernel).dimensions[labels.kernel[0]]
    counts = [batch // batch_groups, features, *map(Span.count, spans, sizes)]
    digits = "0123456789"[: len(spans)]
    sides = zip(("bf", "oi", "bf"), (labels.input, labels.kernel, labels.output), strict=True)
    return out.write(
        "convolution",
        ArrayShape(out.array(x).element_type, tuple(placed(counts, labels.output))),
        x,
        _flipped(out, kernel, labels.kernel, spans),
        window=_window(spans),
        dim_labels="{}_{}->{}".format(*("".join(placed(a + digits, b)) for a, b in sides)),
        feature_group_count=feature_groups,
        batch_group_count=batch_groups,
    )


def _window(spans: Sequence[Span]) -> str:
    columns: dict[str, list[object]] = {
        "size": [span.size for span in spans],
        "stride": [span.stride for span in spans],
        "pad": [f"{span.edge.low}_{span.edge.high}" for span in spans],
        "lhs_dilate": [span.edge.interior + 1 for span in spans],
        "rhs_dilate": [span.dilation for span in spans],
    }
    parts = (f"{key}={'x'.join(map(str, column))}" for key, column in columns.items() if column)
    return f"{{{' '.join(parts)}}}"


@expands_call(Gemm)
def cublas_product(op: Gemm, out: Expansion, a: str, b: str, *rest: str) -> Parts:
    """A call to cuBLAS became a `dot`, with its scales, bias and activation."""
    product = _product(op, out, a, b)
    if not isinstance(op, ScaledGemm):
        return _finished(op, out, product, rest)
    scales = [operand for operand in rest if not out.array(operand).rank]
    if len(scales) < 2:
        raise unknown_form(op, "scales that are not scalars")
    product = out.apply("multiply", out.apply("multiply", product, scales[0]), scales[1])
    result, *others = _finished(op, out, product, [x for x in rest if out.array(x).rank])
    if any(not leaf.rank for leaf in op.leaves[1:]):
        axes = range(out.array(result).rank)
        others.append(out.fold_axes("maximum", out.apply("abs", result), axes))
    if ELEMENT_TYPES[kind := op.leaves[0].element_type].bits == 8:
        result = out.apply("multiply", result, scales[-1]) if len(scales) > 2 else result
        result = _saturated(out, result, kind)
    return [result, *others]


def _product(op: Gemm, out: Expansion, a: str, b: str) -> str:
    dot = op.dot
    (shape,) = dot.checked().leaves()
    kind = op.leaves[0].element_type
    if kind_of(kind) not in INTEGER:
        kind = accumulator(kind, op.operands[0].element_type)
    pairs = zip((a, b), op.factors, strict=True)
    operands = [_repeated(out, out.typed(x, kind), factor) for x, factor in pairs]
    product = out.write("dot", ArrayShape(kind, shape.dimensions), *operands, **dot.attributes)
    imaginary = op.option(_GEMM_CONFIG, "alpha_imag", default=0.0)
    real = op.option(_GEMM_CONFIG, "alpha", default=float(not imaginary))
    real = op.option(_GEMM_CONFIG, "alpha_real", default=real)
    return out.scaled(product, complex(real, imaginary) if imaginary else real)


def _repeated(out: Expansion, x: str, factor: Factor) -> str:
    if not factor.repeats:
        return x
    axes = range(len(factor.batch), factor.shape.rank)
    return out.broadcast_to(out.reshaped(x, factor.matrix_sizes), factor.shape.dimensions, axes)


def _finished(op: Gemm, out: Expansion, total: str, addends: Sequence[str]) -> list[str]:
    beta = op.option(_GEMM_CONFIG, "beta", default=0.0)
    epilogue = op.option(_GEMM_CONFIG, "epilogue", default="DEFAULT")
    steps = epilogue.lower().split("_")
    activation = "_".join(x for x in steps if x not in ("default", "bias", "aux")) or "none"
    if activation not in _ACTIVATIONS:
        raise unknown_form(op, f"the epilogue {epilogue}")
    if len(addends) < bool(beta) + ("bias" in steps):
        raise op.misfit(f"lacks an operand to add for beta={beta:g} and epilogue={epilogue}")
    shape = out.array(total)
    if beta:
        addend = out.typed(out.reshaped(addends[0], shape.dimensions), shape.element_type)
        total = out.apply("add", total, out.scaled(addend, beta))
    if "bias" in steps:
        total = out.apply("add", total, _bias(op, out, addends[-1]))
    activated = _ACTIVATIONS[activation](out, total)
    return [activated, total] if "aux" in steps else [activated]


def _bias(op: Gemm, out: Expansion, bias: str) -> str:
    own, sizes = out.array(bias), op.leaves[0].dimensions
    axes, missing = op.bias_axes(own)
    stored = out.transposed(bias, major_to_minor(own))
    if missing:
        longer = ArrayShape(own.element_type, (own.element_count + missing,))
        stored = out.write("pad", longer, stored, out.number(0, bias), padding=f"0_{missing}")
    return out.broadcast_to(out.reshaped(stored, [sizes[axis] for axis in axes]), sizes, axes)


def _saturated(out: Expansion, x: str, kind: str) -> str:
    largest = float(float_info(dtype_of(kind)).max)
    return out.apply("clamp", out.number(-largest, x), x, out.number(largest, x))
