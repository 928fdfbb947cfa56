"""An op with the real sizes of its operands and results, which HLO computes at run time.

XLA does not check sizes. So the module checks them itself, and returns the first fault.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, NamedTuple

from hlo_lab.analysis.dynamic_dimensions import makes_static
from hlo_lab.ir.module import Computation, Instruction
from hlo_lab.ir.shapes import ArrayShape, Shape
from hlo_lab.ir.wording import listing
from hlo_lab.ops.collectives import Collective
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions, Size, varies
from hlo_lab.ops.op import Op
from hlo_lab.ops.opcodes.exchanges import CollectivePermute
from hlo_lab.ops.rules import others
from hlo_lab.ops.table import with_dynamic
from hlo_lab.transforms.driver import S32
from hlo_lab.transforms.writer import Term, Writer

SIZE_OPCODES = ("set-dimension-size", "get-dimension-size")
SIZE_TARGETS = ("PadToStatic", "SliceToDynamic")
"""The custom-calls with which XLA's own dynamic padder reads and sets sizes."""
NO_FAULT: Sequence[Term] = (0, 0, 0)
"""A fault is the number of a watch, from 1, and the two sizes for its message."""


class Watch(NamedTuple):
    """A check of sizes that was added to the module, and the message for when it fails."""

    owner: Computation
    instruction: Instruction
    message: str
    """The rest of a sentence that starts with the instruction's name, with `{}` for the sizes."""


@dataclass
class Guard:
    """Collects the checks of one computation. `watches` are those of the whole module."""

    out: Writer
    owner: Computation
    watches: list[Watch]
    earlier: Sequence[Term] = NO_FAULT
    """The fault that came with the arguments, or from the last call."""
    tests: list[tuple[str, Sequence[Term]]] = field(default_factory=list)
    """Since then: each condition that is forbidden, and its fault."""

    def forbid(self, is_wrong: str, message: str, a: Term, b: Term = 0) -> None:
        """Adds a check that fails where `is_wrong` is true. `a` and `b` go into the message."""
        self.watches.append(Watch(self.owner, self.out.origin, message))
        self.tests.append((is_wrong, (len(self.watches), a, b)))

    def first_fault(self) -> list[str]:
        """Writes the first fault so far, and returns the names of its three scalars.

        From the last test back, so that no test depends on another: that compiles far sooner.
        """
        out, fault = self.out, self.earlier
        if self.tests:
            tests = [(out.compare(fault[0], "NE", 0), fault), *self.tests]
            fault = NO_FAULT
            for is_wrong, own in reversed(tests):
                fault = [out.select(is_wrong, a, b) for a, b in zip(own, fault, strict=True)]
        return [out.typed(term) for term in fault]

    def within(self, size: Term, axis: int, bound: int) -> Term:
        """Checks that a size is within its bound, and clamps it.

        XLA would read and write out of bounds, so the run goes on with the nearest size.
        """
        held = self.out.calculate("minimum", self.out.calculate("maximum", size, 0), bound)
        if held != size:
            message = f"sets dimension {axis} to size {{}}, outside 0 to {bound}"
            self.forbid(self.out.compare(held, "NE", size), message, size)
        return held


@dataclass(frozen=True)
class Extent:
    """The real sizes of one array."""

    sizes: Mapping[int, Term] = field(default_factory=dict)
    """By axis, for the dynamic ones."""
    is_given: Term = 0
    """1 if the sizes are the caller's."""
    is_static: Mapping[int, Term] = field(default_factory=dict)
    """By axis, 1 while a size stands for a static dimension: one that a loop has yet to resize."""


@dataclass(frozen=True)
class Value:
    """An instruction that has been written, with the real sizes of its arrays."""

    name: str
    extents: tuple[Extent, ...]
    """One for each leaf."""
    number: int | None = None
    """What a size holds, where that is known already."""

    @property
    def term(self) -> Term:
        """Its number if that is known, and otherwise its name."""
        return self.name if self.number is None else self.number


def bounded(shape: Shape, extents: Iterable[Extent]) -> Shape:
    """The shape with `<=` where there is a size, and nowhere else."""
    return with_dynamic(shape, (tuple(sorted(extent.sizes)) for extent in extents))


@dataclass(frozen=True)
class Part:
    """An array at its bounds, and the part of it that an op uses or makes."""

    name: str
    shape: ArrayShape
    sizes: tuple[Term, ...]

    @property
    def dynamic(self) -> list[int]:
        """The axes whose size may be below the bound."""
        return [n for n, bound in enumerate(self.shape.dimensions) if self.sizes[n] != bound]

    def is_real(self, out: Writer, axes: Iterable[int] | None = None) -> str:
        """Writes a mask that is false in the padding of these axes."""
        bounds = self.shape.dimensions
        tests = [out.compare(out.iota(bounds, n), "LT", self.sizes[n]) for n in self.among(axes)]
        return out.all(*tests) if tests else out.broadcast_to(out.typed(1, "pred"), bounds)

    def masked(self, out: Writer, fill: Term, axes: Iterable[int] | None = None) -> str:
        """Writes the array with `fill` in the padding of these axes.

        Padding may hold NaN, so it is selected away and never multiplied away.
        """
        if not (axes := self.among(axes)):
            return self.name
        return out.select(self.is_real(out, axes), self.name, fill)

    def among(self, axes: Iterable[int] | None) -> list[int]:
        """Those of these axes that are dynamic. None stands for all."""
        return self.dynamic if axes is None else sorted(set(self.dynamic) & set(axes))


@dataclass(frozen=True)
class Site:
    """One op to rewrite, with the real sizes of its operands and results."""

    out: Writer
    guard: Guard
    op: Any
    flow: DynamicDimensions
    given: Sequence[Extent]
    """Of the operands as they arrive."""
    operands: Sequence[Part]
    results: Sequence[Part]
    """They have no names yet."""
    is_static: Sequence[Mapping[int, Term]]
    """For each result, as in `Extent`."""

    @property
    def shape(self) -> Shape:
        """The shape of the result, at its bounds."""
        return self.out.origin.shape.static()

    def read_at_bound(self, number: int) -> list[int]:
        """The dynamic axes of an operand along which the op reads padding too."""
        axes = self.flow.operand(number, self.operands[number].shape.rank)
        return [axis for axis in sorted(self.given[number].sizes) if axes[axis] is None]

    def repeated_axes(self, number: int) -> list[int]:
        """The axes along which an operand may have one real element where the op uses more."""
        x, own = self.operands[number], self.given[number].sizes
        return [
            axis
            for axis, size in own.items()
            if self.flow.broadcasts
            and x.shape.dimensions[axis] > 1
            and size != x.sizes[axis]
            and (size == 1 or isinstance(size, str))
        ]

    def broadcast(self, number: int, name: str) -> str:
        """An operand at its bounds, with its only real element repeated along each such axis."""
        out, bounds = self.out, self.operands[number].shape.dimensions
        for axis in self.repeated_axes(number):
            kept = others(len(bounds), [axis])
            first = out.reshaped(out.cut(name, axis, 0, 1), [bounds[n] for n in kept])
            is_one = out.broadcast_to(out.compare(self.given[number].sizes[axis], "EQ", 1), bounds)
            name = out.select(is_one, out.broadcast_to(first, bounds, kept), name)
        return name

    def restate(self, *operands: str, **changes: object) -> str:
        """Writes the op itself, with these in place of its first operands."""
        rest = (operand.name for operand in self.operands[len(operands) :])
        return self.out.restate(self.shape, *operands, *rest, **changes)


class _Member(NamedTuple):
    """One or more axes of operands that have one label."""

    names: tuple[str, ...]
    axis: int
    size: Term
    is_given: Term
    is_static: Term = 0

    @classmethod
    def of(cls, name: str, extent: Extent, axis: int) -> "_Member":
        flags = extent.is_given, extent.is_static.get(axis, 0)
        return cls((name,), axis, extent.sizes[axis], *flags)


def measure(guard: Guard, op: Op, values: Sequence[Value], is_trusted: bool) -> Site:
    """Writes the real sizes of an op's operands and results, by its `dynamic_dimensions`.

    All operands are arrays. With `is_trusted`, the host has checked the sizes that it sets.
    """
    out, given = guard.out, [value.extents[0] for value in values]
    pairs = zip(op.operands, given, strict=True)
    shapes = [replace(shape, dynamic=tuple(sorted(extent.sizes))) for shape, extent in pairs]
    flow, names = op.dynamic_dimensions(*shapes), [value.name for value in values]
    bounds = {}
    members: dict[Size, list[_Member]] = {}
    for label, places in flow.members(shapes).items():
        bounds[label] = min(shapes[n].dimensions[axis] for n, axis in places)
        members[label] = [
            _Member.of(out.origin.operands[n], given[n], axis)
            for n, axis in places
            if axis in given[n].sizes
        ]
    shared = _broadcast_size if flow.broadcasts else _shared_size
    real = {
        label: shared(guard, members[label], bound) if members[label] else bound
        for label, bound in bounds.items()
    }

    def is_static(size: Size) -> Term:
        if any(leaf.kind == "value" for leaf in size.leaves()):
            return 0
        first, *rest = (member.is_static for leaf in size.leaves() for member in members[leaf])
        return 0 if 0 in (first, *rest) else out.fold("minimum", rest, first)

    def term(size: Size | int) -> Term:
        if isinstance(size, int):
            return size
        return values[size.terms[0]].term if size.kind == "value" else real[size]

    results, varying = [], flow.varying(shapes)
    flags: list[dict[int, Term]] = []
    for number, leaf in enumerate(op.shape.leaves()):
        sizes: list[Term] = list(leaf.dimensions)
        flags.append({})
        for axis, size in enumerate(flow.result(number, leaf.rank)):
            if size is not None and varies(size, varying):
                sizes[axis], flags[-1][axis] = size.fold(term, out.calculate), is_static(size)
                if size.kind == "value" and not is_trusted:
                    sizes[axis] = guard.within(sizes[axis], axis, leaf.dimensions[axis])
                    names[size.terms[0]] = out.typed(sizes[axis])
                is_full = sizes[axis] == leaf.dimensions[axis]
                if is_full and not makes_static(guard.owner, out.origin):
                    # As a number it would count as static, and a size of 1 would not broadcast.
                    sizes[axis] = out.typed(sizes[axis])
        results.append(Part("", leaf.static(), tuple(sizes)))
    operands = []
    for number, (name, shape) in enumerate(zip(names, shapes, strict=True)):
        axes = zip(flow.operand(number, shape.rank), shape.dimensions, strict=True)
        used = tuple(bound if label is None else real[label] for label, bound in axes)
        operands.append(Part(name, shape.static(), used))
    return Site(out, guard, op, flow, given, operands, results, flags)


def _shared_size(guard: Guard, members: Sequence[_Member], bound: int) -> Term:
    out = guard.out
    met, *rest = members
    for member in rest:
        if member.size != met.size:
            # A static operand may meet any size, so a full one counts only if it is the caller's.
            are_stated = [
                out.apply("or", out.compare(x.size, "LT", bound), out.compare(x.is_given, "NE", 0))
                for x in (met, member)
            ]
            _require_equal(guard, met, member, are_stated)
        met = _Member(
            (*met.names, *member.names),
            met.axis,
            out.calculate("minimum", met.size, member.size),
            out.calculate("maximum", met.is_given, member.is_given),
        )
    return met.size


def _broadcast_size(guard: Guard, members: Sequence[_Member], bound: int) -> Term:
    """The smallest size other than 1. Only sizes that are the caller's have to agree."""
    out = guard.out
    for a, b in combinations(members, 2):
        if a.size != b.size and 0 not in (a.is_given, b.is_given):
            are_given = [out.compare(x.is_given, "NE", 0) for x in (a, b)]
            _require_equal(guard, a, b, are_given + [out.compare(x.size, "NE", 1) for x in (a, b)])

    def gives_way(a: _Member, b: _Member) -> str:
        is_one = out.compare(a.size, "EQ", 1)
        return is_one if b.is_static == 0 else out.all(is_one, out.compare(b.is_static, "EQ", 0))

    met, *rest = {member.size: member for member in members}.values()
    for other in rest:
        least = out.calculate("minimum", met.size, other.size)
        size = out.select(gives_way(other, met), met.size, least)
        size = out.select(gives_way(met, other), other.size, size)
        flags = met.is_static, other.is_static
        is_static = 0 if 0 in flags else out.calculate("minimum", *flags)
        met = met._replace(size=size, is_static=is_static)
    return met.size


def _require_equal(guard: Guard, a: _Member, b: _Member, conditions: Sequence[str]) -> None:
    out = guard.out
    names = list(dict.fromkeys(a.names))
    first = f"{listing(names, most=2)} {'has' if len(names) == 1 else 'have'} {{}}"
    if a.axis != b.axis:
        first += f" in dimension {a.axis}"
    found = f"{first} and {b.names[0]} has {{}} in dimension {b.axis}"
    is_wrong = out.all(out.compare(a.size, "NE", b.size), *conditions)
    guard.forbid(is_wrong, f"needs operands of one real size, but {found}", a.size, b.size)


def across_devices(site: Site) -> Site:
    """Makes a collective move its real sizes, or compare them: each device has its own."""
    if isinstance(site.op, CollectivePermute):
        return replace(site, results=[_received(site, result) for result in site.results])
    # A channel changes what the numbers in the groups count. A run has removed it by now.
    if isinstance(site.op, Collective) and not site.op.channel_id:
        _require_one_size(site)
    return site


def _received(site: Site, result: Part) -> Part:
    """A device that is no target gets 0 in place of a size plus 1, and keeps its own."""
    out, sizes = site.out, list(result.sizes)
    addressing = _attributes(site, "source_target_pairs", "channel_id")
    for axis in result.dynamic:
        got = out.add(site.op.opcode, S32, out.apply("add", sizes[axis], 1), **addressing)
        sent = out.apply("subtract", got, 1)
        sizes[axis] = out.select(out.compare(got, "EQ", 0), sizes[axis], sent)
    return replace(result, sizes=tuple(sizes))


def _require_one_size(site: Site) -> None:
    out, groups = site.out, _attributes(site, "replica_groups", "device_ids")
    for operand in site.operands:
        for axis in operand.dynamic:
            own, maximum = out.typed(operand.sizes[axis]), out.reducer("maximum", "s32")
            most = out.add("all-reduce", S32, own, **groups, to_apply=maximum)
            message = (
                "needs one real size on all devices of a group, but has {} and {} "
                f"in dimension {axis}"
            )
            site.guard.forbid(out.compare(own, "NE", most), message, most, own)


def _attributes(site: Site, *keys: str) -> dict[str, str]:
    return {key: site.op.attributes[key] for key in keys if key in site.op.attributes}
