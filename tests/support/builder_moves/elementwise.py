"""Each function adds a random elementwise op to a program."""

from importlib.metadata import version

from support.builder_moves.inputs import parts
from support.builder_programs import (
    ALL,
    COMPLEX,
    FLOATS,
    INTEGERS,
    NUMBERS,
    ORDERED,
    REAL,
    SIGNED,
)

BITS = ("pred", *INTEGERS)
EXACT_UNARY = {
    "negate": NUMBERS,
    "abs": SIGNED + FLOATS,
    "sign": SIGNED + FLOATS,
    "not_": BITS,
    **dict.fromkeys(("popcnt", "count_leading_zeros"), INTEGERS),
    **dict.fromkeys(("floor", "ceil", "round_nearest_even", "round_nearest_afz"), FLOATS),
    "is_finite": FLOATS,
    **dict.fromkeys(("real", "imag"), FLOATS + COMPLEX),
}
EXACT_BINARY = {
    **dict.fromkeys(("add", "subtract"), NUMBERS),
    **dict.fromkeys(("multiply", "remainder"), REAL),
    **dict.fromkeys(("maximum", "minimum"), ORDERED),
    **dict.fromkeys(("and_", "or_", "xor"), BITS),
    **dict.fromkeys(("shift_left", "shift_right_logical", "shift_right_arithmetic"), INTEGERS),
    "divide": INTEGERS,
}
COMPLEX_TOO = (
    *("sqrt", "rsqrt", "exponential", "exponential_minus_one", "log", "log_plus_one"),
    *("logistic", "sine", "cosine", "tan", "tanh"),
)
REAL_ONLY = ("cbrt", "erf")
# XLA on CPU has no code for these in jaxlib 0.10.
if not version("jaxlib").startswith("0.10."):
    REAL_ONLY += ("asin", "acos", "sinh", "cosh", "asinh", "acosh", "atanh")
DIRECTIONS = ("EQ", "NE", "LT", "LE", "GT", "GE")


def partner(p, x):
    """An operand that broadcasts against x."""
    kind, sizes = parts(x)
    if p.chance(0.3):
        sizes = [p.pick((size, 1)) for size in sizes[p.between(0, len(sizes)) :]]
    return p.edgy(kind, sizes)


def exact_unary(p):
    name = p.pick(list(EXACT_UNARY))
    p.keep(getattr(p.b, name)(p.operand(EXACT_UNARY[name])), signs_zeros=True)


def exact_binary(p):
    name = p.pick(list(EXACT_BINARY))
    x = p.operand(EXACT_BINARY[name])
    p.keep(getattr(p.b, name)(*p.shuffled([x, partner(p, x)])), signs_zeros=True)


def integer_power(p):
    kind, sizes = p.pick(INTEGERS), p.sizes()
    # XLA looks at only the lowest six bits of an exponent.
    p.keep(p.edgy(kind, sizes) ** p.whole(kind, sizes, -3 if kind in SIGNED else 0, 63))


def real_function(p):
    name = p.pick(COMPLEX_TOO + REAL_ONLY)
    p.keep(getattr(p.b, name)(p.operand(FLOATS)), ulps=16, scale=1e-3)


def real_binary(p):
    x = p.operand(FLOATS)
    p.keep(getattr(p.b, p.pick(("divide", "power", "atan2")))(x, partner(p, x)), ulps=8)


def complex_function(p):
    kind, sizes = p.pick(COMPLEX), p.sizes()
    name = p.pick((*COMPLEX_TOO, "abs", "sign", "multiply", "divide", "power", "atan2"))
    many = 2 if name in ("multiply", "divide", "power", "atan2") else 1
    p.keep(getattr(p.b, name)(*(p.smooth(kind, sizes) for _ in range(many))), ulps=500, scale=1)


def make_complex(p):
    x = p.operand(("f32", "f64"))
    z = p.b.complex(x, partner(p, x))
    p.keep(p.b.tuple(p.b.real(z), p.b.imag(z)), signs_zeros=True)


def compare(p):
    x = p.operand()
    kind = x.shape.element_type
    direction = p.pick(DIRECTIONS[:2] if kind in COMPLEX else DIRECTIONS)
    order = "TOTALORDER" if kind in FLOATS and p.chance() else None
    p.keep(p.b.compare(x, partner(p, x), direction, type=order))


def select(p):
    x = p.operand()
    chooser = p.edgy("pred", p.pick(([], parts(x)[1])))
    p.keep(p.b.select(chooser, x, partner(p, x)), signs_zeros=True)


def clamp(p):
    x = p.operand(REAL)
    p.keep(p.b.clamp(partner(p, x), x, partner(p, x)))


def convert(p):
    x = p.operand()
    # The route through StableHLO crashes on a complex number that becomes a pred.
    kinds = NUMBERS if x.shape.element_type in COMPLEX else ALL
    p.keep(p.b.convert(x, p.pick(kinds)), signs_zeros=True)


def bitcast_convert(p):
    old, new = p.pick(REAL), p.pick(INTEGERS)
    ratio = int(new[1:]) // int(old.lstrip("subf"))
    p.keep(p.b.bitcast_convert(p.edgy(old, p.sizes(0, 3) + [ratio] * (ratio > 1)), new))


def reduce_precision(p):
    x = p.operand(FLOATS)
    p.keep(p.b.reduce_precision(x, p.between(2, 11), p.between(1, 24)), signs_zeros=True)


MOVES = (
    exact_unary,
    exact_binary,
    integer_power,
    real_function,
    real_binary,
    complex_function,
    make_complex,
    compare,
    select,
    clamp,
    convert,
    bitcast_convert,
    reduce_precision,
)
