"""What the calls to LAPACK, and to its counterparts on GPUs, share."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from hlo_lab.ops.choices import Choice, Draw, Permits
from hlo_lab.ops.custom_calls import bases
from hlo_lab.ops.custom_calls.library_call import LibraryCall
from hlo_lab.ops.numerics import converted, converted_to, native, wide
from hlo_lab.ops.op import Machine
from hlo_lab.ops.rounding import Rounds
from hlo_lab.ops.rules import shown
from hlo_lab.values.dtypes import Array

Parts = Sequence[Any]
"""The results for one matrix. None, or one left out, is scratch space."""

FFI = "api_version=API_VERSION_TYPED_FFI"
SQUARE = f"operand_layout_constraints={{f32[2,2]{{0,1}}}}, {FFI}"
"""For examples. LAPACK keeps a matrix column by column."""

# What LAPACK answers for an argument that it rejects.
_REJECTED = -4


def on_cpu(real: str, complex: str = "") -> list[str]:
    """The names of a routine for the four types. Those without `_ffi` are from before 2025."""
    stems = [f"s{real}", f"d{real}", f"c{complex or real}", f"z{complex or real}"]
    return [f"lapack_{stem}{end}" for stem in stems for end in ("_ffi", "")]


def on_gpu(*routines: str) -> list[str]:
    """The targets of these routines in cuSOLVER and hipSOLVER."""
    forms = ("cusolver_{}_ffi", "hipsolver_{}_ffi", "cusolver_{}")
    return [form.format(routine) for routine in routines for form in forms]


def lapack(name: str, *arrays: Any, **options: Any) -> Any:
    """Calls a LAPACK routine through SciPy, which turns or- into un- for complex numbers.

    It runs in the type of the arrays: a wider one could choose other pivots and signs than XLA.
    """
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, arrays[:1])(*arrays, **options)


def _part(whole: Array, index: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    """A view of one matrix's share of a result. Scratch space may have no batch dimensions."""
    at: Any = (*index, ...)
    return whole[at] if whole.shape[: len(index)] == shape[:-2] else whole


class MatrixCall(LibraryCall):
    """Applies `solve` to each matrix of a batch.

    The older calls on CPU have their options as scalar operands, which come to `solve` as `flags`.
    """

    is_square: ClassVar[bool] = False
    iterates: ClassVar[bool] = False
    rounds = Rounds.NORMWISE
    """Whether it may never end on a matrix that is not finite."""

    def solve(self, flags: Sequence[Any], *arrays: Any, **_: Any) -> Parts:
        raise NotImplementedError

    def compute(self, machine: Machine, *operands: Array) -> list[Array | None]:
        flags = [operand.item() for operand in operands if not operand.ndim]
        arrays = [native(operand) for operand in operands if operand.ndim]
        batch = self._batch(arrays)
        if not arrays[0].size:
            return []
        rows = []
        for index in np.ndindex(batch):
            machine.tick()
            rows.append(self._solved(flags, [array[index] for array in arrays]))
        return [
            None if parts[0] is None else np.reshape(parts, batch + np.shape(parts[0]))
            for parts in zip(*rows, strict=True)
        ]

    def _batch(self, arrays: Sequence[Array]) -> tuple[int, ...]:
        widest = max((array.shape for array in arrays), key=len, default=())
        wanted = len(inspect.signature(self.solve).parameters) - 1
        is_fit = len(arrays) == wanted and len(widest) > 1
        for array in arrays:
            is_fit &= array.dtype.kind in "fc" or array is not arrays[0]
            is_fit &= array.shape[: len(widest) - 2] == widest[:-2] and array.ndim > len(widest) - 2
        if not is_fit or (self.is_square and arrays[0].shape[-2:] != arrays[0].shape[-1:] * 2):
            raise self.misfit(f"does not take {shown(*self.operands)}")
        return widest[:-2]

    def _solved(self, flags: Sequence[Any], arrays: Sequence[Array]) -> Parts:
        if not self.iterates or np.isfinite(read := self.read(flags, arrays[0])).all():
            return self.solve(flags, *arrays)
        return [
            None if x is None else _REJECTED if isinstance(x, int) else np.full_like(x, np.nan)
            for x in self.solve(flags, np.zeros_like(read))
        ]

    def read(self, flags: Sequence[Any], a: Array) -> Array:
        """The part of the matrix that counts."""
        return a

    @property
    def is_old(self) -> bool:
        return not self.custom_call_target.endswith("_ffi")

    def letter(self, key: str, default: str) -> str:
        """A config has LAPACK's one-letter options as numbers."""
        return chr(self.option(key, default=ord(default)) % 256)

    def is_lower(self, flags: Sequence[Any], place: int = 0) -> bool:
        if len(flags) > place:
            return bool(flags[place])
        if isinstance(self.config, bytes):
            # XLA's Eigh has text. cuSOLVER's has two 32-bit numbers: the type, then 0 for lower.
            is_text = self.custom_call_target == "Eigh"
            return self.config[:1] == b"1" if is_text else not any(self.config[4:8])
        return self.option("lower", default=self.letter("uplo", "U") == "L")


class Factorisation(MatrixCall):
    """A call whose results, for some matrices, are not the only right ones."""

    def left_open(
        self, flags: Sequence[Any], a: Array, parts: Parts, draw: Draw
    ) -> Iterator[Choice]:
        """The choices for one matrix, whose results are `parts`."""
        raise NotImplementedError

    def choices(
        self, machine: Machine, arrays: Sequence[Array], results: Sequence[Array], draw: Draw
    ) -> Iterator[Choice]:
        flags = [operand.item() for operand in arrays if not operand.ndim]
        a = native(next(operand for operand in arrays if operand.ndim))
        found: dict[str, tuple[Choice, list[Array]]] = {}
        checks: dict[str, list[tuple[tuple[int, ...], Permits]]] = defaultdict(list)
        other = [np.array(result) for result in results]
        for number, index in enumerate(np.ndindex(a.shape[:-2]) if a.size else ()):
            machine.tick()
            parts = [native(_part(result, index, a.shape)) for result in results]
            choices = self.left_open(flags, a[index], parts, draw)
            if not np.isfinite(self.read(flags, a[index])).all():
                if not self.iterates:
                    continue
                choices = iter([bases.failure_choice("not finite", [True] * len(parts))])
            for choice in choices:
                if choice.permits:
                    checks[choice.kind].append((index, choice.permits))
                if choice.kind not in found:
                    found[choice.kind] = choice, [np.zeros(x.shape, np.int64) for x in results]
                for whole, mask in zip(
                    found[choice.kind][1], map(np.asarray, choice.open), strict=False
                ):
                    numbered = np.where(mask > 0, mask + number * 2 * max(a.shape[-2:]), mask)
                    _part(whole, index, a.shape)[...] = (
                        -1 * mask if mask.dtype == bool else numbered
                    )
                for whole, part in zip(other, choice.other, strict=False):
                    _part(whole, index, a.shape)[...] = converted(np.asarray(part), whole.dtype)

        def permits(kind: str, leaf: int, value: Array) -> Array:
            mask = np.ones(value.shape, bool)
            for index, check in checks[kind]:
                mask[index] = check(leaf, value[index])
            return mask

        for kind, (choice, masks) in found.items():
            yield replace(choice, open=masks, other=other, permits=partial(permits, kind))


class Decomposition(Factorisation):
    """A factorisation into vectors, which rounding alone may give other signs."""

    def nearest(self, parts: Parts, like: Parts) -> Parts:
        """Of one matrix's results that are as right as `parts`, the leading ones nearest `like`."""
        raise NotImplementedError

    def aligned(self, result: Any, like: Any) -> Any:
        if not isinstance(result, tuple):
            return result
        shape = next(operand.dimensions for operand in self.operands if operand.rank)
        found = [np.array(leaf) for leaf in result]
        if [x.shape for x in found] != [x.shape for x in like] or not all(shape):
            return result
        # The declared types say which values are too near to tell apart.
        like = [
            converted_to(x, leaf.element_type) for x, leaf in zip(like, self.leaves, strict=True)
        ]
        for index in np.ndindex(shape[:-2]):
            parts, theirs = ([_part(x, index, shape) for x in leaves] for leaves in (found, like))
            if all(np.isfinite(wide(part)).all() for part in (*parts, *theirs)):
                for part, new in zip(parts, self.nearest(parts, theirs), strict=False):
                    part[...] = converted(np.asarray(new), part.dtype)
        return tuple(found)
