"""The family of each opcode. An opcode that is not listed is opaque."""

from enum import StrEnum


class Family(StrEnum):
    PARAMETER = "parameter"
    CONSTANT = "constant"
    ELEMENTWISE = "elementwise"
    MOVEMENT = "data movement"
    REDUCTION = "reduction"
    ALGEBRA = "linear algebra"
    CONTROL = "control flow"
    TUPLE = "tuple"
    SIZE = "dynamic size"
    COLLECTIVE = "collective"
    TRANSFER = "transfer"
    OTHER = "other"


_MEMBERS = {
    Family.PARAMETER: "parameter",
    Family.CONSTANT: "constant iota",
    Family.ELEMENTWISE: """
        abs acos acosh add and asin asinh atan2 atanh cbrt ceil clamp compare complex convert cosh
        cosine count-leading-zeros divide erf exponential exponential-minus-one floor imag
        is-finite log log-plus-one logistic map maximum minimum mulhi multiply negate not or popcnt
        power real reduce-precision remainder round-nearest-afz round-nearest-even rsqrt select
        shift-left shift-right-arithmetic shift-right-logical sign sine sinh sqrt
        stochastic-convert subtract tan tanh xor""",
    Family.MOVEMENT: """
        bitcast bitcast-convert broadcast concatenate copy dynamic-slice dynamic-update-slice
        gather pad reshape reverse scatter slice transpose""",
    Family.REDUCTION: """
        batch-norm-grad batch-norm-inference batch-norm-training reduce reduce-window
        select-and-scatter sort topk""",
    Family.ALGEBRA: "cholesky convolution dot fft ragged-dot scaled-dot triangular-solve",
    Family.CONTROL: "async call conditional fusion scan while",
    Family.TUPLE: "add-dependency after-all get-tuple-element opt-barrier tuple",
    Family.SIZE: "dynamic-reshape get-dimension-size set-dimension-size",
    Family.COLLECTIVE: """
        all-gather all-reduce all-to-all collective-broadcast collective-permute collective-reduce
        ragged-all-to-all reduce-scatter""",
    Family.TRANSFER: "infeed outfeed recv send",
}
_FAMILIES = {opcode: family for family, names in _MEMBERS.items() for opcode in names.split()}


def family_of(opcode: str) -> Family:
    """The halves of an asynchronous op, such as `all-reduce-start`, belong with the whole."""
    stem, _, phase = opcode.rpartition("-")
    if opcode not in _FAMILIES and phase in ("start", "update", "done"):
        opcode = stem
    return _FAMILIES.get(opcode, Family.OTHER)
