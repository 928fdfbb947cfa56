"""Changing the element type, or the precision within one."""

from typing import Any

import numpy as np

from hlo_lab.ir.shapes import ELEMENT_TYPES, ArrayShape, Shape
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions, labels
from hlo_lab.ops.faults import Invalid, Unsupported
from hlo_lab.ops.numerics import converted_to, native, reinterpreted, type_info, wide
from hlo_lab.ops.op import Example, Family, Machine, Op, Work, define, elements
from hlo_lab.ops.pointwise import Pointwise, common_dimensions
from hlo_lab.ops.rounding import Rounds
from hlo_lab.ops.rules import FLOAT, array, require_kind, require_shape, shown
from hlo_lab.values.dtypes import Array, dtype_of


@define("convert", family=Family.ELEMENTWISE)
class Convert(Pointwise):
    """Changes the type and keeps the value, as nearly as the new type allows.

    A float becomes an integer by dropping its fraction; NaN gives 0, and what is out of range
    gives the nearest end. An integer too large for its new type wraps around.
    """

    rounds = Rounds.ONCE
    examples = (
        Example("s8[4] convert(x)", x=("f32", [1.9, -1.9, 300, np.nan]), gives=[1, -1, 127, 0]),
    )

    def infer(self, x: ArrayShape) -> Shape:
        return array(self.result.element_type, x.dimensions)

    def evaluate(self, x: Array) -> Array:
        return converted_to(x, self.result.element_type)

    def describe(self, x: str) -> str:
        kinds = f"from {self.operands[0].element_type} to {self.result_type}"
        return f"Converts {x} {kinds}{self.everywhere}."


@define("bitcast-convert", family=Family.MOVEMENT)
class BitcastConvert(Op):
    """Reads the same bits as another type. A narrower type adds a last dimension for the pieces,
    lowest first, and a wider one takes it away."""

    reads_bits = True
    examples = (
        Example("u32[1] bitcast-convert(x)", x=("f32", [1]), gives=[0x3F800000]),
        Example("u8[1,2] bitcast-convert(x)", x=("u16", [0x0102]), gives=[[2, 1]]),
    )

    def infer(self, x: ArrayShape) -> Shape:
        kind = self.result.element_type
        old, new = ELEMENT_TYPES[x.element_type].bits, ELEMENT_TYPES[kind].bits
        if "pred" in (kind, x.element_type) and _is_packed(x, self.result):
            old, new = (
                1 if name == "pred" else n for name, n in ((x.element_type, old), (kind, new))
            )
        if max(old, new) % min(old, new):
            raise Invalid(f"cannot split {max(old, new)} bits into pieces of {min(old, new)}")
        if old >= new:
            return array(kind, x.dimensions + ((old // new,) if old > new else ()))
        if x.dimensions[-1:] != (new // old,):
            wanted = f"a last dimension of {new // old} to make each {kind} from"
            raise Invalid(f"needs {wanted}, but has {shown(x)}")
        return array(kind, x.dimensions[:-1])

    def dynamic_dimensions(self, x: ArrayShape) -> DynamicDimensions:
        axes = labels(min(x.rank, self.result.rank))
        return DynamicDimensions([axes], [axes])

    def evaluate(self, x: Array) -> Array:
        dtype, result = dtype_of(self.result.element_type), self.result
        if x.dtype == dtype:
            return x
        if self.operands[0].rank == result.rank:
            return reinterpreted(x, dtype).reshape(x.shape)
        is_packed = _is_packed(self.operands[0], result)
        return reinterpreted(x, dtype, packs_preds=is_packed).reshape(result.dimensions)

    def describe(self, x: str) -> str:
        old, new = shown(self.operands[0]), shown(self.checked())
        return f"Reads the bits of {x}, which is {old}, as {new}."

    def work(self) -> Work:
        return Work(elements(self.shape))

    def tells_nans_apart(self, machine: Machine) -> bool:
        return bool(self.result_type != self.operands[0].element_type)


def _is_packed(x: ArrayShape, result: ArrayShape) -> bool:
    """StableHLO takes one bit for a pred, and XLA eight. The pieces' dimension tells which."""
    whole, pieces = sorted((x, result), key=lambda shape: shape.rank)
    bits = ELEMENT_TYPES[whole.element_type].bits
    return pieces.element_type == "pred" and pieces.dimensions[whole.rank :] == (bits,)


@define("reduce-precision", family=Family.ELEMENTWISE)
class ReducePrecision(Pointwise):
    """Rounds as a narrower float would, and keeps the type. What is too small becomes 0."""

    exponent_bits: int
    mantissa_bits: int
    examples = (
        Example(
            "f32[3] reduce-precision(x), exponent_bits=5, mantissa_bits=2",
            x=[1.2, 1e6, 1e-6],
            gives=[1.25, np.inf, 0],
        ),
    )

    def infer(self, x: ArrayShape) -> Shape:
        require_kind(x, FLOAT)
        for key, least in (("exponent_bits", 1), ("mantissa_bits", 0)):
            if (found := getattr(self, key)) < least:
                raise Invalid(f"needs {key} of at least {least}, but has {found}", at=key)
        return array(x.element_type, x.dimensions)

    def evaluate(self, x: Array) -> Array:
        x = x if x.dtype == np.float16 else native(x)
        info = np.finfo(x.dtype)
        result = x
        if (dropped := info.nmant - self.mantissa_bits) > 0:
            bits = x.view(f"u{x.itemsize}")
            # Just under half of the last place kept, or half if that place is odd.
            bits = bits + ((bits >> dropped) & 1) + (2 ** (dropped - 1) - 1)
            result = np.asarray(bits >> dropped << dropped).view(x.dtype)
        if self.exponent_bits < info.nexp:
            bias, size = 2 ** (self.exponent_bits - 1) - 1, np.abs(wide(result))
            result = np.where(size >= 2.0 ** (bias + 1), np.copysign(np.inf, x), result)
            result = np.where(size < 2.0 ** (1 - bias), np.copysign(0, x), result)
        return np.where(np.isnan(x), x, result)

    def describe(self, x: str) -> str:
        bits = f"{self.exponent_bits} bits of exponent and {self.mantissa_bits} of mantissa"
        return f"Rounds {x} to {bits}{self.everywhere}. It stays {self.operands[0].element_type}."


@define("stochastic-convert", family=Family.ELEMENTWISE)
class StochasticConvert(Pointwise):
    """Converts a float to an integer, rounding away from 0 where the random operand, as a share of
    its range, is below the fraction."""

    reads_bits = True
    examples = (
        Example(
            "s8[2] stochastic-convert(x, random)",
            x=("f32", [1.25, 1.25]),
            random=("u32", [0, 2**31]),
            gives=[2, 1],
        ),
    )

    def infer(self, x: ArrayShape, random: ArrayShape) -> Shape:
        require_kind(x, FLOAT, "elements in its first operand")
        sizes = common_dimensions(x, random)
        require_shape(random, array(f"u{ELEMENT_TYPES[x.element_type].bits}", sizes), "random bits")
        return array(self.result.element_type, sizes)

    def evaluate(self, x: Array, random: Array) -> Any:
        if ELEMENT_TYPES[self.result.element_type].kind != "signed":
            raise Unsupported("rounds to a type other than a signed integer, as only a TPU does")
        fraction, whole = np.modf(np.abs(wide(x)))
        threshold = converted_to(np.ldexp(fraction, type_info(random.dtype).bits), "u64")
        rounded = np.copysign(whole + (wide(random) < threshold), wide(x))
        return converted_to(rounded, self.result.element_type)

    def describe(self, x: str, random: str) -> str:
        return f"Rounds {x} up or down to {self.result_type}{self.everywhere}, as {random} decides."
