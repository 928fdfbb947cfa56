"""Each function adds a random product, solver or piece of control flow."""

import math

import numpy as np

from support.builder_moves.elementwise import EXACT_BINARY
from support.builder_moves.inputs import foldable, indices, parts, sliding
from support.builder_programs import (
    COMPLEX,
    INTEGERS,
    NUMBERS,
)


def dot(p):
    kind = p.pick(NUMBERS)
    shared = {role: list(enumerate(p.sizes(0, 2))) for role in ("batch", "contracting")}
    operands, numbers = [], {}
    for side in ("lhs", "rhs"):
        axes = [(role, *dimension) for role, run in shared.items() for dimension in run]
        axes = p.shuffled(axes + [("free", 0, size) for size in p.sizes(0, min(4 - len(axes), 2))])
        operands.append(foldable(p, kind, [size for *_, size in axes], "add"))
        for role, run in shared.items():
            numbers[f"{side}_{role}_dims"] = [axes.index((role, *dimension)) for dimension in run]
    wider = {"s8": "s32", "u8": "u32", "s16": "s64", "f16": "f32", "bf16": "f32", "f32": "f64"}
    p.keep(p.b.dot(*operands, element_type=wider.get(kind) if p.chance() else None, **numbers))


def large_integer_dot(p):
    """The reference multiplies these as floats where it can."""
    kind, most = p.pick(INTEGERS), p.pick((100, 2**31))
    x, y = (p.whole(kind, sizes, -most, most) for sizes in ([40, 42], [42, 41]))
    p.keep(x @ y)


def narrow_types(p):
    """They go in and out as wider ones, so that the backends' own conversions are compared too."""
    x = p.operand(("f32", "s8"), 1)
    is_float = x.shape.element_type == "f32"
    kind = p.pick(("f8e4m3fn", "f8e5m2", "f8e4m3fnuz", "f8e5m2fnuz") if is_float else ("s4", "u4"))
    a, c = (p.b.convert(operand, kind) for operand in (x, p.edgy(*parts(x))))
    done = p.b.concatenate(
        [a[..., ::-1], getattr(p.b, p.pick(("add", "multiply", "maximum")))(a, c)], -1
    )
    p.keep(p.b.convert(p.b.opt_barrier(done), x.shape.element_type))


def convolution(p):
    kind, rank = p.pick(NUMBERS), p.pick((0, 1, 1, 2, 2, 3))
    features, batches = p.pick(((1, 1), (1, 1), (2, 1), (3, 1), (1, 2)))
    inputs, outputs = p.between(1, 2), p.between(1, 2) * features * batches
    digits = "012"[:rank]
    image = {"b": p.size() * batches, "f": inputs * features} | {n: p.size() for n in digits}
    kernel = {"o": outputs, "i": inputs} | {n: p.between(1, 3) for n in digits}
    labels = ["".join(p.shuffled(letters)) for letters in (image, kernel, image)]
    window = sliding(p, rank) | {"rhs_reversal": [p.chance(0.2) for _ in digits]}
    if p.chance(0.2):
        window["pad"] = [(-min(image[n], 1), p.between(0, 2)) for n in digits]
    done = p.b.convolution(
        foldable(p, kind, [image[label] for label in labels[0]], "add"),
        foldable(p, kind, [kernel[label] for label in labels[1]], "add"),
        dim_labels="{}_{}->{}".format(*labels),
        feature_group_count=features,
        batch_group_count=batches,
        **window,
    )
    p.keep(done)


def fft(p):
    fft_type, double = p.pick(("FFT", "IFFT", "RFFT", "IRFFT")), p.chance()
    lengths = [p.between(1, 6) for _ in range(p.between(1, 3))]
    sizes = p.sizes(0, 1) + lengths
    x = p.smooth((("f32", "f64") if "R" in fft_type else COMPLEX)[double], sizes)
    # What is no spectrum of real numbers has no promised inverse.
    x = p.b.fft(x, "RFFT", lengths) if fft_type == "IRFFT" else x
    p.keep(p.b.fft(x, fft_type, lengths), ulps=16, scale=3 * math.prod(lengths))


def solvers(p):
    kind, batch, side = p.pick(("f32", "f64", *COMPLEX)), p.sizes(0, 2), p.size()
    a = p.smooth(kind, [*batch, side, side], -0.4, 0.4) + 3 * np.eye(side)
    flags = {key: p.chance() for key in ("left_side", "lower", "unit_diagonal")}
    b = p.smooth(kind, batch + [side, p.size()][:: 1 if flags["left_side"] else -1])
    transpose = p.pick(("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"))
    p.keep(p.b.triangular_solve(a, b, transpose_a=transpose, **flags), ulps=32, scale=9)
    mirrored = p.b.transpose(a, [*range(len(batch)), -1, -2])
    if kind in COMPLEX:
        mirrored = p.b.complex(p.b.real(mirrored), -p.b.imag(mirrored))
    factor = p.b.cholesky(a + mirrored, lower=flags["lower"])
    # The other triangle has no promised value.
    triangle = (np.tril if flags["lower"] else np.triu)(np.ones((side, side), bool))
    p.keep(p.b.select(triangle, factor, 0), ulps=32, scale=1)


def batch_norm(p):
    kind, sizes = p.pick(("f32", "f64")), p.sizes(1, least=1)
    axis = p.between(0, len(sizes) - 1)
    x, gradient = (p.smooth(kind, sizes) for _ in range(2))
    scale, offset, variance = (p.smooth(kind, [sizes[axis]], 0.5, 2) for _ in range(3))
    for done in (
        p.b.batch_norm_training(x, scale, offset, 0.25, axis),
        p.b.batch_norm_inference(x, scale, offset, offset, variance, 0.25, axis),
        p.b.batch_norm_grad(x, scale, offset, variance, gradient, 0.25, axis),
    ):
        p.keep(done, ulps=64, scale=30 + x.shape.element_count)


def _formula(p):
    """A random function of two integers of one type."""
    steps = [(p.pick([*EXACT_BINARY]), p.pick((None, 1, 3, 100))) for _ in range(p.between(1, 3))]

    def formula(a, b):
        for name, number in steps:
            a = getattr(p.b, name)(a, b if number is None else number)
        return a

    return formula


def control_flow(p):
    x = p.operand(INTEGERS)
    y, f, g = p.edgy(*parts(x)), _formula(p), _formula(p)
    p.keep(p.b.map([x, y], f))
    p.keep(p.b.call(g, x, y))
    p.keep(p.b.conditional(p.edgy("pred", []), f, g, (x, y)))
    p.keep(p.b.conditional(indices(p, "s32", []), [f, g, lambda a, b: b], (x, y)))

    def body(i, a, b):
        return i + 1, b, p.b.conditional(i % 2 == 0, f, g, (a, b))

    # From a constant start past the limit, XLA gives the limit as the counter's last value.
    p.keep(p.b.while_(lambda i, a, b: i < 4, body, (p.whole("s32", [], 0, 4), x, y)))


MOVES = (dot, large_integer_dot, narrow_types, convolution, fft, solvers, batch_norm, control_flow)
