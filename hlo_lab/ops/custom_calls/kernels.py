"""Library calls that sort, find the largest elements, or work on each element alone."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hlo_lab.ir.attributes import split_commas
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ops.choices import Choice, Draw, differs, epsilon
from hlo_lab.ops.custom_calls.library_call import ON_GPU, LibraryCall
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions, labels
from hlo_lab.ops.numerics import native, total_order, wide
from hlo_lab.ops.op import Example, Machine, target
from hlo_lab.ops.opcodes.randomness import threefry
from hlo_lab.ops.opcodes.sorting import Sort, top
from hlo_lab.ops.rounding import Decides, Rounds
from hlo_lab.ops.rules import shown
from hlo_lab.values.dtypes import Array

_GREATER = """greater {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  i = s32[] parameter(2)
  j = s32[] parameter(3)
  ROOT c = pred[] compare(a, b), direction=GT
}"""


@target("TopK", "__gpu$TopK", "mhlo.topk")
class TopKCall(LibraryCall):
    """The largest elements along the last dimension, and where they were. The declared shape says
    how many."""

    decides = Decides.BY_RANK
    examples = (
        Example(
            '(f32[1,2], s32[1,2]) custom-call(x), custom_call_target="TopK", '
            "called_computations={greater}",
            uses=_GREATER,
            x=[[3, 9, 1, 7]],
            gives=([[9, 7]], [[1, 3]]),
        ),
    )

    def compute(self, machine: Machine, x: Array) -> tuple[Array, Array]:
        if not (x.ndim and self.leaves[0].rank) or x.dtype.kind == "c":
            raise self.misfit(f"cannot rank {shown(*self.operands)} into {shown(self.leaves[0])}")
        largest = self.option("largest", default=True)
        return top(x, self.leaves[0].dimensions[-1], largest=largest)

    def tells_nans_apart(self, machine: Machine) -> bool:
        return True


@target("PartialReduce", "ApproxTopK")
class ApproxTopK(LibraryCall):
    """Candidates for the first elements in the order of a comparator. The operands are the arrays,
    and then an initial value for each.

    A TPU may miss some. The reference gives the exact first ones, as XLA does on CPU.
    """

    decides = Decides.BY_RANK
    examples = (
        Example(
            '(f32[2], s32[2]) custom-call(x, i, a, b), custom_call_target="PartialReduce", '
            'called_computations={greater}, backend_config={"reduction_dim": 0, "top_k": 2}',
            uses=_GREATER,
            x=[3, 9, 1, 7],
            i=("s32", [0, 1, 2, 3]),
            a=-np.inf,
            b=("s32", -1),
            gives=([9, 7], [1, 3]),
            not_on_xla="It needs a TPU. The result is that of jax.lax.approx_max_k on CPU.",
        ),
    )

    def compute(self, machine: Machine, x: Array, *rest: Array) -> list[Array]:
        arrays = [x, *rest][: len(self.leaves)]
        kept = tuple(map(slice, self.leaves[0].dimensions[: x.ndim]))
        return [ordered[kept] for ordered in self._sort.evaluate(machine, *arrays)]

    @property
    def _sort(self) -> Sort:
        called = split_commas(self.attributes.get("called_computations", "").strip("{}"))
        comparator = called[0] if called else self.attributes.get("to_apply", "")
        axis = self.option("reduction_dim", default=-1)
        axis = axis + self.operands[0].rank if axis < 0 else axis
        attributes = {"dimensions": f"{{{axis}}}", "to_apply": comparator}
        return self.like(Sort, self.shape, self.operands[: len(self.leaves)], attributes)

    def choices(
        self, machine: Machine, arrays: Sequence[Array], results: Sequence[Array], draw: Draw
    ) -> Iterator[Choice]:
        (axis,) = self._sort.dimensions

        def permits(leaf: int, value: Array) -> Any:
            """Each candidate is an element of its row, or the initial value."""
            row, found = (np.moveaxis(x, axis, -1) for x in (arrays[leaf], value))
            slack = np.sqrt(epsilon(value.dtype)) * np.abs(wide(found))[..., None]
            is_missing = differs(found[..., None], row[..., None, :], slack).all(-1)
            for start in arrays[len(results) + leaf :][:1]:
                is_missing &= differs(found, start)
            return np.moveaxis(np.asarray(~is_missing), -1, axis)

        what = (
            "is approximate, so it may miss some of the first elements, and ties are in any order"
        )
        advice = "Use an exact top-k, such as jax.lax.top_k."
        yield Choice("approximate", what, advice, [True] * len(results), permits=permits)


@target(
    "__cub$DeviceRadixSort",
    "__cub$DeviceRadixSortUnassignedScratchSize",
    "xla.gpu.ext.cub_sort_keys",
    "xla.gpu.ext.cub_sort_pairs",
    "xla.gpu.ext.cub_sort_unassigned_scratch_size",
)
class RadixSort(LibraryCall):
    """Sorts keys along the last dimension, and moves any values alike. Ties keep their order, and
    the two zeros are a tie. The last result is scratch space."""

    decides = Decides.BY_RANK
    examples = (
        Example(
            "(f32[3], s32[3], u8[8]) custom-call(x, i), "
            'custom_call_target="__cub$DeviceRadixSort", backend_config={"descending":true}',
            x=[1, 3, 1],
            i=("s32", [0, 1, 2]),
            gives=([3, 1, 1], [1, 0, 2], ...),
            not_on_xla=ON_GPU,
        ),
    )

    def compute(self, machine: Machine, keys: Array, values: Array | None = None) -> list[Array]:
        arrays = [keys] if values is None else [keys, values]
        if not keys.ndim or keys.dtype.kind == "c" or arrays[-1].shape != keys.shape:
            raise self.misfit(f"cannot sort {shown(*self.operands)}")
        ranks = total_order(keys)
        ranks = np.where(native(keys) == 0, np.zeros_like(ranks), ranks)
        is_descending = self.option("descending", default=False)
        order = np.argsort(~ranks if is_descending else ranks, kind="stable")
        return [np.take_along_axis(array, order, -1) for array in arrays]

    def tells_nans_apart(self, machine: Machine) -> bool:
        return True


_FUNCTIONS = {
    "mhlo.erf": "erf",
    "mhlo.tan": "tan",
    **{f"{platform}_lgamma_ffi": "gammaln" for platform in ("cpu", "cu", "hip")},
    **{f"{platform}_digamma_ffi": "digamma" for platform in ("cpu", "cu", "hip")},
}


@target(*_FUNCTIONS)
class Function(LibraryCall):
    """The function in the target's name, of each element."""

    rounds = Rounds.APPROXIMATELY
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
