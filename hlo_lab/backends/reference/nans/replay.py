"""Runs a module again, to look at single elements and at what they were computed from.

The first run tells which few elements matter. This one keeps the recent steps, with their values,
and stops at the last of those elements.
"""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from hlo_lab.backends.reference.dynamic_arrays import plain
from hlo_lab.backends.reference.interpreter import Watcher
from hlo_lab.backends.reference.nans.origins import Link
from hlo_lab.backends.reference.nans.propagation import axes_of, moved_by, moved_count
from hlo_lab.backends.reference.places import Calls, Iteration, Position, origin_at, own_place
from hlo_lab.backends.reference.plan import Place, Step
from hlo_lab.backends.reference.store import distinct
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.frames import Source
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ops.numerics import native
from hlo_lab.ops.op import Op
from hlo_lab.ops.opcodes.reduction import Reduce
from hlo_lab.ops.pointwise import Pointwise
from hlo_lab.values.convert import leaves_of
from hlo_lab.values.dtypes import Array, element_type_of

_MOST_BYTES = 256 * 2**20
_LEAST_BYTES = 4096
"""What any step counts as, which bounds their number."""
_LEAST_STEPS = 16
_MOST_MOVES = 64

Index = tuple[int, ...]


@dataclass(eq=False, slots=True)
class Node:
    """One run of an instruction that computes or moves elements, or an input."""

    module: Module
    place: Place
    calls: Calls
    loops: tuple[Iteration, ...]
    op: Op | None
    """None for an input."""
    operands: Sequence[tuple[Array, Node | None]] = ()
    """Each with what made it, if that is known. Emptied when the run is no longer recent."""


@dataclass(frozen=True)
class Element:
    """One element of a value, and the way to those that it was computed from."""

    array: Array
    index: Index
    node: Node | None

    @property
    def value(self) -> Any:
        return native(np.asarray(self.array[self.index])).item()

    @property
    def element_type(self) -> str:
        return element_type_of(self.array.dtype)

    @property
    def op(self) -> Op | None:
        return self.node.op if self.node else None

    @property
    def opcode(self) -> str:
        """For a reduction, with that of its reducer: "reduce add". Empty if it is not known."""
        if isinstance(self.op, Reduce):
            return f"reduce {self.op.to_apply.binary_opcode}"
        return self.node.place[1].opcode if self.node else ""

    @property
    def scope(self) -> str:
        """The `op_name` of its instruction, after those of the calls."""
        if not (node := self.node):
            return ""
        places = (own_place(node.module, place) for place in (*node.calls, node.place))
        return "/".join(node.module.origins.own(op).op_name for _, op in places)

    @property
    def source(self) -> Source | None:
        return self._origin[0]

    @property
    def is_backward(self) -> bool:
        return self._origin[1]

    @property
    def may_be_backward(self) -> bool:
        """Also true in a module with no metadata, which does not tell the passes apart."""
        return self.is_backward or bool(self.node and not self.node.module.origins.has_metadata)

    @property
    def _origin(self) -> tuple[Source | None, bool]:
        if not (node := self.node):
            return None, False
        origin = origin_at(node.module, node.place, node.calls)
        return origin.source, origin.is_backward

    @property
    def name(self) -> str:
        """An input's path with the index, or an instruction's name. Empty for a constant."""
        if not (node := self.node) or self.opcode == "constant":
            return ""
        instruction = own_place(node.module, node.place)[1]
        if node.op:
            return instruction.name
        path = node.module.input_paths[int(instruction.literal)] or instruction.name
        return f"{path}{list(self.index) or ''}"

    @property
    def operands(self) -> list[Element]:
        """For an elementwise op, the elements that it took, each where it was computed."""
        if not (self.node and isinstance(self.op, Pointwise)):
            return []
        return [
            Element(x, self.index if x.ndim else (), node).unmoved()
            for x, node in self.node.operands
        ]

    @property
    def terms(self) -> list[Terms]:
        """For a reduction or a dot, the elements of each operand that it folded."""
        if not (self.node and self.op and self.node.operands):
            return []
        is_dot = self.op.opcode == "dot" and len(self.node.operands) == 2
        if not (is_dot or isinstance(self.op, Reduce)):
            return []
        rule = axes_of(self.op)
        fixed = dict(zip(rule.result(0, len(self.index)), self.index, strict=True))
        found = []
        for number, (x, node) in enumerate(self.node.operands[: 1 + is_dot]):
            labels = rule.operand(number, x.ndim)
            folded = sorted(
                (n for n in range(x.ndim) if labels[n] not in fixed), key=lambda n: str(labels[n])
            )
            found.append(Terms(x, node, tuple(fixed.get(label, 0) for label in labels), folded))
        return found

    def unmoved(self) -> Element:
        """The same number, before any ops that only moved it."""
        element = self
        for _ in range(_MOST_MOVES):
            node, op = element.node, element.op
            if not (node and op and moved_count(op) and node.operands):
                break
            moved = node.operands[: moved_count(op)]
            starts = [0, *itertools.accumulate(x.size for x, _ in moved)]
            numbers = [
                np.arange(start, start + x.size, dtype=np.uint64).reshape(x.shape)
                for start, (x, _) in zip(starts, moved, strict=False)
            ]
            rest = [x for x, _ in node.operands[len(moved) :]]
            number = int(moved_by(op, [*numbers, *rest], element.array.shape)[element.index])
            which = int(np.searchsorted(starts, number, "right")) - 1
            x, maker = moved[which]
            element = Element(x, _index(number - starts[which], x.shape), maker)
        return element


@dataclass(frozen=True)
class Terms:
    """The elements of one operand that make one element of a reduction or a dot."""

    array: Array
    node: Node | None
    start: Index
    axes: list[int]

    @property
    def values(self) -> Array:
        """Flat, and in the same order for both operands of a dot."""
        ordered = np.moveaxis(self.array, self.axes, range(-len(self.axes), 0))
        kept = tuple(at for axis, at in enumerate(self.start) if axis not in self.axes)
        return native(np.ravel(ordered[kept]))

    def __getitem__(self, number: int) -> Element:
        sizes = tuple(self.array.shape[axis] for axis in self.axes)
        along = dict(zip(self.axes, _index(number, sizes), strict=True))
        index = tuple(along.get(axis, at) for axis, at in enumerate(self.start))
        return Element(self.array, index, self.node).unmoved()


def _index(position: int, sizes: tuple[int, ...]) -> Index:
    return tuple(map(int, np.unravel_index(position, sizes)))


History = list[tuple[tuple[Iteration, ...], float]]
"""For each earlier run of an instruction, its iterations and its largest finite magnitude."""
Inspect = Callable[[Link, Element, History], None]


class _Done(Exception):
    """Ends a run that has shown all that was wanted of it."""


@dataclass
class _Tape:
    """What the devices share."""

    module: Module
    wanted: dict[tuple[int, int], list[Link]]
    """By device and step."""
    inspect: Inspect
    nodes: dict[int, tuple[Node, weakref.ref[Array]]] = field(default_factory=dict)
    recent: deque[tuple[Node, int]] = field(default_factory=deque)
    size: int = 0

    def add(self, node: Node, results: Sequence[Array]) -> None:
        for x in results:
            if not any(x is operand for operand, _ in node.operands):
                self.nodes[id(x)] = node, weakref.ref(x, partial(self.nodes.pop, id(x)))
        size = _LEAST_BYTES + sum(x.nbytes for x, _ in node.operands if all(x.strides))
        self.recent.append((node, size))
        self.size += size
        while self.size > _MOST_BYTES and len(self.recent) > _LEAST_STEPS:
            old, size = self.recent.popleft()
            old.operands, self.size = (), self.size - size

    def maker(self, x: Array) -> Node | None:
        return found[0] if (found := self.nodes.get(id(x))) else None


class _Replayer:
    """The `Watcher` of one device."""

    def __init__(self, tape: _Tape, device: int) -> None:
        self._tape, self._device, self._position = tape, device, Position()
        places = (link.origin.site.place for links in tape.wanted.values() for link in links)
        self._histories: dict[tuple[str, str], History] = {
            (owner.name, instruction.name): [] for owner, instruction in places
        }

    def enter(self, calls: Calls) -> None:
        self._position.enter(calls)

    def parameter(self, owner: Computation, instruction: Instruction, value: Any) -> None:
        self._position.advance(instruction)
        if not self._position.calls:
            self._record((owner, instruction), None, (), value)

    def result(self, step: Step, operands: Sequence[Any], value: Any) -> None:
        self._position.advance(step.instruction)
        is_wanted = (self._device, self._position.step) in self._tape.wanted
        if not step.op.is_opaque or step.op.opcode == "constant" or is_wanted:
            self._record((step.owner, step.instruction), step.op, operands, value)

    def _record(self, place: Place, op: Op | None, operands: Sequence[Any], value: Any) -> None:
        tape, position = self._tape, self._position
        given = [(x, tape.maker(x)) for x in leaves_of(plain(tuple(operands))) if x is not None]
        node = Node(tape.module, place, position.calls, position.loops, op, given)
        results = list(leaves_of(plain(getattr(value, "result", value))))
        tape.add(node, [x for x in results if x is not None])
        history = self._histories.get((place[0].name, place[1].name))
        for link in tape.wanted.pop((self._device, position.step), ()):
            # A callback that is not pure may have sent this run another way.
            if history is not None and np.shape(results[link.origin.leaf]) == link.origin.shape:
                element = Element(results[link.origin.leaf], link.coordinates, node)
                tape.inspect(link, element, history)
        if not tape.wanted:
            raise _Done
        if history is not None and position.loops and results[0] is not None:
            sizes = np.abs(distinct(results[0])[0].astype(np.complex128))
            history.append((position.loops, float(sizes.max(where=np.isfinite(sizes), initial=0))))


def replay(
    module: Module,
    links: Sequence[Link],
    run: Callable[[Callable[[int], Sequence[Watcher]]], object],
    inspect: Inspect,
) -> None:
    """Calls `inspect` with the element of each link, as far as the time allows.

    `run` interprets the module as the first time, given what makes the watchers.
    """
    tape = _Tape(module, {}, inspect)
    for link in dict.fromkeys(links):
        tape.wanted.setdefault((link.origin.device, link.origin.step), []).append(link)
    if links:
        with contextlib.suppress(_Done, HloLabError):
            run(lambda devices: [_Replayer(tape, device) for device in range(devices)])
    for node, _ in tape.recent:
        node.operands = ()
