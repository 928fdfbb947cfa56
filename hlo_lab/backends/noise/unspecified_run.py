"""A run of the reference that makes other permitted choices, and taints what depends on them.

The 64 bits of an element's taint say which causes reach it, what their `Freedom` is, and, if it
depends on just one vector or one group of ties, which one that is.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hlo_lab.backends.noise.unspecified_sites import Site
from hlo_lab.backends.reference import dynamic_arrays
from hlo_lab.backends.reference.dynamic_arrays import FRESH, DynamicArray, taint_of, with_taint
from hlo_lab.backends.reference.interpreter import Interpreter, Setting
from hlo_lab.backends.reference.places import Calls
from hlo_lab.backends.reference.plan import Place, Step
from hlo_lab.ir.module import Computation, Instruction
from hlo_lab.ir.tuple_tree import flatten, map_values
from hlo_lab.ops.choices import Choice, Draw, Freedom, Permits, differs, with_nans
from hlo_lab.ops.collectives import Distributed
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.numerics import converted
from hlo_lab.ops.op import Family
from hlo_lab.values.dtypes import Array

_CAUSE_BITS, _FREEDOM_SHIFT, _GROUP_SHIFT, _GROUP_BITS = 37, 37, 43, 20
COARSE = np.uint64(1 << 42)
"""It went through a comparison, so two samples that agree do not show that it is fixed."""
GROUP = np.uint64((2**_GROUP_BITS - 1) << _GROUP_SHIFT)
"""A group has half of these bits, so what depends on several groups has more than half."""

_PADDING = Choice(
    "padding",
    "reads the padding of a dynamic dimension, which may hold anything",
    "Mask the elements past the real size first. hl.trace shows what is read.",
    (),
)


def bits_of(freedom: Freedom) -> np.uint64:
    """The taint bits that stand for a freedom."""
    return np.uint64(freedom.value << _FREEDOM_SHIFT)


def is_one_group(taint: Array) -> Array:
    """Which elements depend on a single vector, or a single group of ties."""
    return np.asarray(np.bitwise_count(taint & GROUP) == _GROUP_BITS // 2)


@cache
def _group_codes() -> Array:
    codes = np.arange(2**_GROUP_BITS, dtype=np.uint64)
    return np.asarray(codes[np.bitwise_count(codes) == _GROUP_BITS // 2] << np.uint64(_GROUP_SHIFT))


class Cause(NamedTuple):
    """A choice at one instruction, reached by one chain of calls."""

    place: Place
    calls: Calls
    kind: str
    what: str
    advice: str
    bit: np.uint64


class Witness(NamedTuple):
    """A leaf of an op's result, against which an output that is that leaf can be checked."""

    value: Array
    bit: np.uint64
    is_open: Array
    number: int
    permits: Permits


@dataclass
class Causes:
    """The causes that have arisen, on any device and in any run."""

    found: dict[tuple[Any, ...], Cause] = field(default_factory=dict)

    def bit(self, step: Step, calls: Calls, choice: Choice) -> np.uint64:
        """The taint bit of a choice. The last one serves all that come after the rest are taken."""
        key = (choice.kind, id(step.instruction), *(id(call) for _, call in calls))
        if key not in self.found:
            bit = np.uint64(1 << min(len(self.found), _CAUSE_BITS - 1))
            place = step.owner, step.instruction
            self.found[key] = Cause(place, calls, choice.kind, choice.what, choice.advice, bit)
        return self.found[key].bit


class Chooser(Interpreter):
    """Runs one device. With a `sample` of None it keeps the reference's own choices."""

    def __init__(
        self,
        setting: Setting,
        device: int,
        sites: Mapping[int, Site],
        causes: Causes,
        sample: int | None,
    ) -> None:
        super().__init__(setting, device, watcher=self)
        self._sites, self._causes, self._is_sampling = sites, causes, sample is not None
        self._draw = Draw(sample or 0, np.random.default_rng([setting.seed, 5, sample or 0]))
        self.witnesses: dict[tuple[int, int], Witness] = {}
        """For each cause and leaf, from the last time that it arose."""
        self._groups = device * 7919
        self._arrays: Sequence[Any] = ()
        self._returned = 0
        """The taint of what computations gave to a kernel that knows nothing of taint."""

    def enter(self, calls: Calls) -> None:
        """Part of being a `Watcher`."""

    def parameter(self, owner: Computation, instruction: Instruction, value: Any) -> None:
        """Part of being a `Watcher`."""

    def result(self, step: Step, operands: Sequence[Any], value: Any) -> None:
        """Notes the operands as the kernel got them."""
        self._arrays = operands

    def call(self, callee: Callee, *values: Any) -> Any:
        """Runs a computation once."""
        caller = self.running
        result = super().call(callee, *values)
        if caller and not caller.op.is_opaque:
            self._returned |= taint_of(result)
            return dynamic_arrays.plain(result)
        return result

    def _evaluate_dynamic(self, step: Step, operands: list[Any]) -> Any:
        outer, self._returned = self._returned, 0
        result = super()._evaluate_dynamic(step, operands)
        arrays, returned = self._arrays, np.uint64(self._returned)
        if not self._watcher:  # It is in a computation of scalars, which may be run on arrays.
            arrays = dynamic_arrays.plain(tuple(operands))
        if returned:
            result = with_taint(result, lambda old: old | returned)
        if (
            isinstance(step.op, Distributed)
            and _moves_data(step.op)
            and self.replicas * self.partitions > 1
        ):
            result = self._across_devices(step.op, operands, arrays, result)
        if isinstance(result, DynamicArray) and step.op.opcode == "compare":
            result = _coarsened(step, result)
        if site := self._sites.get(id(step.instruction)):
            if self._watcher:
                result = self._chosen(site, step, arrays, result)
            elif not step.op.is_pure:
                chosen = self._chosen(site, step, arrays, result)
                outer |= taint_of(chosen)
        self._returned = outer
        return result

    def _attributed(self, step: Step, operands: Sequence[Any], result: Any) -> Any:
        own = self._causes.bit(step, self._calls, _PADDING) | bits_of(Freedom.ANY)
        return with_taint(result, lambda old: np.where(old >= FRESH, old ^ FRESH | own, old))

    def _across_devices(
        self, op: Distributed, operands: Sequence[Any], arrays: Sequence[Any], result: Any
    ) -> Any:
        """The result of a collective, with the taint that the other devices' operands have."""
        arrays = dynamic_arrays.plain(tuple(arrays))
        given = flatten(tuple(operands))

        def taint_like(array: Array | None) -> Array | None:
            value = next(given)
            if array is None:
                return None
            own = value.taint if isinstance(value, DynamicArray) else None
            if own is not None and own.shape == array.shape:
                return own
            return np.broadcast_to(np.uint64(taint_of(value)), array.shape)

        moved = op.on_taint(self, arrays, map_values(arrays, taint_like))
        taints = (np.asarray(x, np.uint64) for x in flatten(moved) if x is not None)
        has_padding = any(
            np.shape(x) != np.shape(y)
            for x, y in zip(flatten(arrays), flatten(tuple(operands)), strict=True)
        )
        return with_taint(result, lambda old: next(taints) | (old if has_padding else np.uint64(0)))

    def _chosen(self, site: Site, step: Step, arrays: Sequence[Any], result: Any) -> Any:
        """The result with this run's choices made, and their elements tainted."""
        arrays, leaves = dynamic_arrays.plain(tuple(arrays)), list(flatten(result))
        values = [np.asarray(leaf) for leaf in leaves]
        choices = list(step.op.choices(self, arrays, values, self._draw)) if site.may_choose else []
        if site.sees_nans:
            choices += self._nan_choices(step, arrays, values)
        choices = [choice for choice in choices if any(map(np.any, choice.open))]
        if not choices:
            return result
        if not self._is_sampling:
            choices = [replace(choice, freedom=Freedom.ANY, other=()) for choice in choices]
        other = next((choice.other for choice in reversed(choices) if choice.other), ())
        values[: len(other)] = [converted(x, y.dtype) for x, y in zip(other, values, strict=False)]
        old = [leaf.taint if isinstance(leaf, DynamicArray) else None for leaf in leaves]
        taints = [
            np.zeros(x.shape, np.uint64) if y is None else y
            for x, y in zip(values, old, strict=True)
        ]
        for choice in choices:
            bit = self._causes.bit(step, self._calls, choice)
            for number, taint in enumerate(self._taints(choice, bit)):
                taints[number] = np.asarray(taints[number] | taint)
                if choice.permits and old[number] is None and taint.any():
                    witness = Witness(values[number], bit, taint != 0, number, choice.permits)
                    self.witnesses[int(bit), number] = witness
        new = iter(zip(values, taints, strict=True))

        def leaf_of(leaf: Any) -> Any:
            value, taint = next(new)
            if isinstance(leaf, DynamicArray):
                return dynamic_arrays.dynamic_array(value, leaf.dynamic, taint, leaf.is_given)
            return dynamic_arrays.dynamic_array(value, (), taint)

        return map_values(result, leaf_of)

    def _taints(self, choice: Choice, bit: np.uint64) -> Iterator[Array]:
        first, own = self._groups, bit | bits_of(choice.freedom)
        for mask in map(np.asarray, choice.open):
            group: Any = GROUP
            if mask.dtype != bool and (last := int(mask.max(initial=0))):
                codes = _group_codes()
                group = np.where(mask > 0, codes[(first + mask) % len(codes)], GROUP)
                self._groups = max(self._groups, first + last)
            yield np.where(mask != 0, own | group, np.uint64(0))

    def _nan_choices(
        self, step: Step, arrays: Sequence[Array], values: Sequence[Array]
    ) -> list[Choice]:
        if not any((x != x).any() for x in arrays):
            return []
        masks = [np.zeros(value.shape, bool) for value in values]
        for sign in (1, -1):
            other = self._compute(step, step.op, [with_nans(x, sign) for x in arrays])
            masks = [
                x | differs(y, z) for x, y, z in zip(masks, values, flatten(other), strict=True)
            ]
        what = "depends on the sign or the payload of a NaN, and each backend makes its own NaNs"
        advice = "Replace the NaNs first, as with where(isnan(x), nan, x)."
        return [Choice("nan", what, advice, masks)]


def _moves_data(op: Distributed) -> bool:
    """Whether it brings other devices' elements. `send` and `recv` hand on the taint themselves."""
    return bool(op.operands) and op.family is not Family.TRANSFER


def _coarsened(step: Step, result: DynamicArray) -> Any:
    """Marks a comparison's result, unless it is a check of a range that all elements pass alike."""
    is_range = step.instruction.attributes.get("direction") not in ("EQ", "NE")
    if is_range and result.data.size > 1 and result.data.all() == result.data.any():
        return result
    return with_taint(result, lambda old: np.where(old != 0, old | COARSE, old))
