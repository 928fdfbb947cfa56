"""Library calls that work on each element alone."""

from typing import Any

import numpy as np

from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ops.custom_calls.library_call import LibraryCall
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions, labels
from hlo_lab.ops.example import Example
from hlo_lab.ops.numerics import wide
from hlo_lab.ops.op import Machine, target
from hlo_lab.ops.opcodes.randomness import threefry
from hlo_lab.ops.rules import shown
from hlo_lab.values.dtypes import Array

_FUNCTIONS = {
    "mhlo.erf": "erf",
    "mhlo.tan": "tan",
    **{f"{platform}_lgamma_ffi": "gammaln" for platform in ("cpu", "cu", "hip")},
    **{f"{platform}_digamma_ffi": "digamma" for platform in ("cpu", "cu", "hip")},
}


@target(*_FUNCTIONS)
class Function(LibraryCall):
    """The function in the target's name, of each element."""

    examples = (
        Example(
            'f32[2] custom-call(x), custom_call_target="mhlo.erf"',
            x=[0, 1],
            gives=[0, 0.8427008],
            not_on_xla="jaxlib crashes when it converts it. The result is that of the opcode erf.",
        ),
    )

    def dynamic_dimensions(self, *operands: ArrayShape) -> DynamicDimensions:
        axes = [labels(operand.rank) for operand in operands[:1]]
        return DynamicDimensions(axes, axes)

    def compute(self, machine: Machine, x: Array) -> list[Array]:
        from scipy import special

        name = _FUNCTIONS[self.custom_call_target]
        return [np.asarray(getattr(np if name == "tan" else special, name)(wide(x)))]


@target("cu_threefry2x32_ffi", "hip_threefry2x32_ffi", "cu_threefry2x32", "cuda_threefry2x32")
class Threefry(LibraryCall):
    """JAX's hash for random numbers, of two words of a key and two of a counter."""

    examples = (
        Example(
            '(u32[1], u32[1]) custom-call(k, k, k, k), custom_call_target="cu_threefry2x32_ffi"',
            k=[0],
            gives=([0x6B200159], [0x99BA4EFE]),
            not_on_xla="It needs a GPU. The result is the one that Random123 publishes.",
        ),
    )

    def compute(
        self, machine: Machine, k0: Array, k1: Array, x: Array, y: Array, length: object = None
    ) -> list[Array]:
        if {(z.shape, z.dtype.name) for z in (k0, k1, x, y)} != {(x.shape, "uint32")}:
            raise self.misfit(f"takes u32 arrays of one shape, but has {shown(*self.operands)}")
        key: Any = wide(k0), wide(k1)
        return list(map(np.asarray, threefry(key, x, y)))
