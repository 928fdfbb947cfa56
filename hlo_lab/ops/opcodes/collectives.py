"""Ops that combine the values of a group of devices, and ops that tell devices apart."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any, ClassVar

import numpy as np

from hlo_lab.ir.attributes import Ints
from hlo_lab.ir.shapes import ArrayShape, Shape, compatible
from hlo_lab.ir.wording import count
from hlo_lab.ops import orders
from hlo_lab.ops.choices import Choice, Draw, Known
from hlo_lab.ops.collectives import Collective, Distributed, GlobalCollective, Mode, Reach
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.dynamic_dimensions import Axes
from hlo_lab.ops.faults import Invalid, Undefined
from hlo_lab.ops.numerics import wide
from hlo_lab.ops.op import Example, Family, Machine, Work, define, elements
from hlo_lab.ops.phrases import fold_of, series, sized
from hlo_lab.ops.rounding import Rounds
from hlo_lab.ops.rules import array, one_or_tuple, require_one_axis, require_shape, shown
from hlo_lab.values.dtypes import Array

_ACCUMULATORS: dict[str | None, np.ufunc] = {"add": np.add, "multiply": np.multiply}


class _Reducing(GlobalCollective):
    """A collective that folds the group's arrays with `to_apply`."""

    to_apply: Callee

    rounds = Rounds.EACH_TERM

    def checked(self) -> Shape:
        # The types may differ: XLA merges all-reduces of several types, and keeps one computation.
        ends = [*self.to_apply.parameters, *self.to_apply.result.leaves()]
        is_scalar = all(isinstance(end, ArrayShape) and not end.rank for end in ends)
        if not is_scalar or (len(self.to_apply.parameters), len(ends)) != (2, 3):
            found = (
                f"takes {shown(*self.to_apply.parameters)} and gives {shown(self.to_apply.result)}"
            )
            wanted = f"{self.to_apply.name} to make one scalar of two"
            # XLA's verifier never looks at the computation, and its tests give it whole arrays.
            is_on_arrays = len(ends) == 3 and all(compatible(end, ends[0]) for end in ends)
            fault = Undefined if is_on_arrays else Invalid
            raise fault(f"needs {wanted}, but it {found}", at="to_apply")
        return super().checked()

    def folded(self, machine: Machine, arrays: Sequence[Array]) -> Array:
        """Folds in the order of the group. Sums and products are accumulated in 64 bits."""
        if self.carries_taint:
            return np.asarray(np.bitwise_or.reduce(arrays))
        if ufunc := _ACCUMULATORS.get(self.to_apply.binary_opcode):
            return np.asarray(reduce(ufunc, map(wide, arrays)))
        return reduce(lambda a, b: machine.map(self.to_apply, a, b)[0], arrays)

    def may_choose(self, machine: Machine, known: Known) -> bool:
        return orders.depends_on_order(machine, self.to_apply)

    def choices(
        self, machine: Machine, arrays: Sequence[Array], results: Sequence[Array], draw: Draw
    ) -> Iterator[Choice]:
        # Of two devices' values, either may be the first operand.
        if len(self.group(machine)) > 1:
            yield orders.order_choice(self.to_apply, [True] * len(results))


class _Scaling(GlobalCollective):
    """A collective that multiplies or divides one dimension by the size of the group."""

    dimensions: Ints

    def ratio(self, operand: int, result: int) -> int | None:
        raise NotImplementedError

    @property
    def implied_size(self) -> int | None:
        (axis,) = self.dimensions
        pairs = zip(self.operands, self.output.leaves(), strict=False)
        sizes = [(x.dimensions[axis], y.dimensions[axis]) for x, y in pairs if axis < y.rank]
        return next((self.ratio(*pair) for pair in sizes if min(pair) > 0), None)

    def factor(self, operands: Sequence[ArrayShape]) -> int:
        """The size of a group. Only the module knows how many replicas and partitions there are,
        so the declared shape decides where the groups do not."""
        for operand in operands:
            require_one_axis(self.dimensions, operand)
        stated, implied = self.stated_size, self.implied_size
        is_open = stated == 1 or self.mode is Mode.WHOLE_REPLICAS
        return implied if implied and is_open and implied % stated == 0 else stated

    def scaled(self, x: ArrayShape, size: int) -> ArrayShape:
        (axis,) = self.dimensions
        return array(x.element_type, (*x.dimensions[:axis], size, *x.dimensions[axis + 1 :]))

    def axes(self, *operands: Any) -> list[Axes]:
        rows = super().axes(*operands)
        return [[None if n in self.dimensions else x for n, x in enumerate(row)] for row in rows]


@define("all-reduce", family=Family.COLLECTIVE)
class AllReduce(_Reducing):
    """Combines each element across a group of devices, and gives the result to all of them.

    `replica_groups` lists the groups, and `{}` is one group of all. Its numbers are replicas. With
    a `channel_id`, each replica brings all its partitions, and with `use_global_device_ids` as well
    the numbers count devices.
    """

    is_even = False
    examples: ClassVar[Sequence[Example]] = (
        Example(
            "f32[2] all-reduce(x), replica_groups={}, to_apply=add_f32",
            devices=2,
            x=[[1, 2], [10, 20]],
            gives=[[11, 22], [11, 22]],
        ),
        Example(
            "s32[] all-reduce(x), replica_groups=[2,2]<=[2,2]T(1,0), to_apply=maximum_s32",
            devices=4,
            x=[1, 8, 3, 4],
            gives=[3, 8, 3, 8],
        ),
        Example(
            "(f32[], f32[1]) all-reduce(x, y), replica_groups={{0,2},{1}}, to_apply=multiply_f32",
            devices=3,
            x=[2, 3, 4],
            y=[[5], [6], [7]],
            gives=[(8, [35]), (3, [6]), (8, [35])],
        ),
    )
    updates_in_place = True

    def infer(self, x: ArrayShape, *more: ArrayShape) -> Shape:
        return one_or_tuple((x, *more))

    def evaluate(self, machine: Machine, *arrays: Array) -> Any:
        return tuple(self.together(machine, arrays, partial(self.folded, machine))[0])

    def describe(self, *names: str) -> str:
        return (
            f"Takes {fold_of(self.to_apply)} of {series(names)}, element by element, {self.among}. "
            "Every member gets the result."
        )

    def work(self) -> Work:
        """One device's share, whatever the size of the group."""
        return Work(sum(map(elements, self.operands)))


@define("all-gather", family=Family.COLLECTIVE)
class AllGather(_Scaling):
    """Joins the arrays of a group of devices along a dimension, in the order of the group, and
    gives the whole to each."""

    examples = (
        Example(
            "s32[4] all-gather(x), replica_groups={{1,0}}, dimensions={0}",
            devices=2,
            x=[[1, 2], [3, 4]],
            gives=[[3, 4, 1, 2], [3, 4, 1, 2]],
        ),
    )

    def ratio(self, operand: int, result: int) -> int | None:
        return result // operand or None

    def infer(self, x: ArrayShape, *more: ArrayShape) -> Shape:
        factor, (axis,) = self.factor((x, *more)), self.dimensions
        return one_or_tuple([self.scaled(y, y.dimensions[axis] * factor) for y in (x, *more)])

    def evaluate(self, machine: Machine, *arrays: Array) -> Any:
        join = partial(np.concatenate, axis=self.dimensions[0])
        return tuple(self.together(machine, arrays, join)[0])

    def describe(self, *names: str) -> str:
        along = sized(self.dimensions, self.operands[0])
        return f"Joins {series(names)} along {along}, {self.among}. Every member gets the whole."


@define("reduce-scatter", family=Family.COLLECTIVE)
class ReduceScatter(_Reducing, _Scaling):
    """An `all-reduce` of which each device keeps one slice along a dimension."""

    examples = (
        Example(
            "f32[1] reduce-scatter(x), replica_groups={{0,1}}, dimensions={0}, to_apply=add_f32",
            devices=2,
            x=[[1, 2], [10, 20]],
            gives=[[11], [22]],
        ),
    )

    def ratio(self, operand: int, result: int) -> int | None:
        return operand // result or None

    def infer(self, x: ArrayShape, *more: ArrayShape) -> Shape:
        factor, (axis,) = self.factor((x, *more)), self.dimensions
        for operand in (x, *more):
            require_divisible(operand, axis, factor)
        return one_or_tuple([self.scaled(y, y.dimensions[axis] // factor) for y in (x, *more)])

    def evaluate(self, machine: Machine, *arrays: Array) -> Any:
        def join(column: list[Array]) -> list[Array]:
            return np.split(self.folded(machine, column), len(column), self.dimensions[0])

        slices, place = self.together(machine, arrays, join)
        return tuple(pieces[place] for pieces in slices)

    def describe(self, *names: str) -> str:
        return (
            f"Takes {fold_of(self.to_apply)} of {series(names)} {self.among}. Each member keeps "
            f"its own slice of {sized(self.dimensions, self.operands[0])}."
        )


def require_divisible(x: ArrayShape, axis: int, devices: int) -> None:
    """Raises `Invalid` unless a dimension splits evenly among the devices."""
    if x.dimensions[axis] > 0 and x.dimensions[axis] % devices:
        what = f"dimension {axis} of {shown(x)}"
        raise Invalid(f"cannot split {what} evenly among {devices} devices", at="dimensions")


class _Rooted(Collective):
    """A collective with a root device.

    One device of each group is special: the first, or with `has_dynamic_root` the one at the
    place that a last operand gives for each array.
    """

    has_dynamic_root: bool = False
    is_whole = False
    is_even = False

    def infer(self, x: ArrayShape, *more: ArrayShape) -> Shape:
        if not (self.has_dynamic_root and more):
            return one_or_tuple((x, *more))
        # XLA's verifier leaves the type open.
        require_shape(more[-1], array(more[-1].element_type, [len(more)]), "its roots")
        return one_or_tuple((x, *more[:-1]))

    def received(self, machine: Machine, group: list[Array], root: int, place: int) -> Array:
        raise NotImplementedError

    def evaluate(self, machine: Machine, *arrays: Array) -> Any:
        has_roots = self.has_dynamic_root and len(arrays) > 1
        if not self.group(machine):
            return tuple(map(np.zeros_like, arrays[: len(arrays) - has_roots]))
        columns, place = self.together(machine, arrays, list)
        roots = _agreed_roots(columns[-1]) if has_roots else [0] * len(columns)
        pairs = zip(columns, roots, strict=False)
        return tuple(self.received(machine, column, root, place) for column, root in pairs)

    def parts(self, names: Sequence[str]) -> tuple[str, str]:
        """The arrays and the special device, in words."""
        if self.has_dynamic_root:
            return series(names[:-1]), f"the member that {names[-1]} names"
        return series(names), "the first member"


def _agreed_roots(given: list[Array]) -> list[int]:
    roots, *others = ([int(root) for root in vector] for vector in given)
    if other := next((other for other in others if other != roots), None):
        raise Invalid(f"needs the same roots on all devices, but has {roots} and {other}")
    if not all(0 <= root < len(given) for root in roots):
        raise Invalid(f"has the roots {roots} in a group of {count(len(given), 'device')}")
    return roots


@define("collective-broadcast", family=Family.COLLECTIVE)
class CollectiveBroadcast(_Rooted):
    """Gives each device the value of the first in its group. A device in no group gets zeros."""

    has_side_effect = True
    examples = (
        Example(
            "s32[1,2] collective-broadcast(x), replica_groups={{2,1}}",
            devices=4,
            x=[[[1, 2]], [[3, 4]], [[5, 6]], [[7, 8]]],
            gives=[[[0, 0]], [[5, 6]], [[5, 6]], [[0, 0]]],
            not_on_xla="XLA on CPU lacks it. The result is the StableHLO specification's example.",
        ),
    )

    def received(self, machine: Machine, group: list[Array], root: int, place: int) -> Array:
        return group[root]

    def describe(self, *names: str) -> str:
        arrays, root = self.parts(names)
        return f"Copies {arrays} from {root} to the others, {self.among}."


@define("collective-reduce", family=Family.COLLECTIVE)
class CollectiveReduce(_Rooted, _Reducing):
    """An `all-reduce` whose result goes to the first device of each group alone. What the others
    get is not defined; here it is zeros."""

    examples = (
        Example(
            "f32[2] collective-reduce(x), replica_groups={{1,0}}, to_apply=add_f32",
            devices=2,
            x=[[1, 2], [10, 20]],
            gives=[..., [11, 22]],
            not_on_xla="XLA on CPU lacks it. The result follows the StableHLO specification.",
        ),
    )

    def received(self, machine: Machine, group: list[Array], root: int, place: int) -> Array:
        return self.folded(machine, group) if root == place else np.zeros_like(group[place])

    def describe(self, *names: str) -> str:
        arrays, root = self.parts(names)
        return f"Takes {fold_of(self.to_apply)} of {arrays} {self.among}, and gives it to {root}."


@define("replica-id", "partition-id", family=Family.OTHER)
class DeviceNumber(Distributed):
    """The number of the replica, or the partition, that runs it. Replicas run one program on
    different data; partitions share out the arrays of one replica."""

    examples = (
        Example("u32[] replica-id()", devices=2, gives=[0, 1]),
        Example("u32[] partition-id()", devices=2, gives=[0, 0]),
    )

    @property
    def mode(self) -> Mode:
        return Mode.REPLICAS if self.opcode == "replica-id" else Mode.PARTITIONS

    def reach(self) -> list[Reach]:
        return [Reach(self.mode)]

    def infer(self) -> Shape:
        return array("u32")

    def evaluate(self, machine: Machine) -> Array:
        return np.array(self.mode.own(machine)[0], np.uint32)

    def describe(self) -> str:
        return f"The number of the {self.mode.noun} that runs it, from 0."
