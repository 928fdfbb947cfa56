"""Calls to cuBLAS, as `dot`."""

from collections.abc import Sequence

from hlo_lab.ir.element_types import ELEMENT_TYPES, kind_of
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ops.library.cublas import Factor, Gemm, ScaledGemm
from hlo_lab.ops.rules import INTEGER
from hlo_lab.ops.tiling import major_to_minor
from hlo_lab.rewrites.dumps.activations import ACTIVATIONS, accumulator
from hlo_lab.rewrites.dumps.expansion import Expansion, Parts, expands_call, unknown_form
from hlo_lab.values.dtypes import dtype_of

_SECTION = "gemm_backend_config"


@expands_call(Gemm)
def cublas_product(op: Gemm, out: Expansion, a: str, b: str, *rest: str) -> Parts:
    """A call to cuBLAS became a `dot`, with its scales, bias and activation."""
    product = _product(op, out, a, b)
    if not isinstance(op, ScaledGemm):
        return _finished(op, out, product, rest)
    scales = [each for each in rest if not out.array(each).rank]
    if len(scales) < 2:
        raise unknown_form(op, "scales that are not scalars")
    product = out.apply("multiply", out.apply("multiply", product, scales[0]), scales[1])
    result, *others = _finished(op, out, product, [x for x in rest if out.array(x).rank])
    if any(not leaf.rank for leaf in op.leaves[1:]):
        axes = range(out.array(result).rank)
        others.append(out.fold_axes("maximum", out.apply("abs", result), axes))
    if ELEMENT_TYPES[kind := op.leaves[0].element_type].bits == 8:
        result = out.apply("multiply", result, scales[-1]) if scales[2:] else result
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
    imaginary = op.option(_SECTION, "alpha_imag", default=0.0)
    real = op.option(_SECTION, "alpha", default=float(not imaginary))
    real = op.option(_SECTION, "alpha_real", default=real)
    return out.scaled(product, complex(real, imaginary) if imaginary else real)


def _repeated(out: Expansion, x: str, factor: Factor) -> str:
    if not factor.repeats:
        return x
    axes = range(len(factor.batch), factor.shape.rank)
    return out.spread(out.reshaped(x, factor.matrix_sizes), factor.shape.dimensions, axes)


def _finished(op: Gemm, out: Expansion, total: str, addends: Sequence[str]) -> list[str]:
    beta = op.option(_SECTION, "beta", default=0.0)
    epilogue = op.option(_SECTION, "epilogue", default="DEFAULT")
    steps = epilogue.lower().split("_")
    activation = "_".join(x for x in steps if x not in ("default", "bias", "aux")) or "none"
    if activation not in ACTIVATIONS:
        raise unknown_form(op, f"the epilogue {epilogue}")
    if len(addends) < bool(beta) + ("bias" in steps):
        raise op.misfit(f"lacks an operand to add for beta={beta:g} and epilogue={epilogue}")
    shape = out.array(total)
    if beta:
        addend = out.typed(out.reshaped(addends[0], shape.dimensions), shape.element_type)
        total = out.apply("add", total, out.scaled(addend, beta))
    if "bias" in steps:
        total = out.apply("add", total, _bias(op, out, addends[-1]))
    return [ACTIVATIONS[activation](out, total), *[total] * ("aux" in steps)]


def _bias(op: Gemm, out: Expansion, bias: str) -> str:
    own, sizes = out.array(bias), op.leaves[0].dimensions
    axes, missing = op.bias_axes(own)
    stored = out.transposed(bias, major_to_minor(own))
    if missing:
        longer = ArrayShape(own.element_type, (own.element_count + missing,))
        stored = out.write("pad", longer, stored, out.number(0, bias), padding=f"0_{missing}")
    return out.spread(out.reshaped(stored, [sizes[axis] for axis in axes]), sizes, axes)


def _saturated(out: Expansion, x: str, kind: str) -> str:
    import ml_dtypes

    largest = float(ml_dtypes.finfo(dtype_of(kind)).max)  # type: ignore[no-untyped-call]
    return out.apply("clamp", out.number(-largest, x), x, out.number(largest, x))
