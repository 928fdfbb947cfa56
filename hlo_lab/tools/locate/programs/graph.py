"""Records a run of the reference as a graph of values, with its loops and calls unrolled."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from hlo_lab.backends.noise.interpreters import Exact, Record
from hlo_lab.backends.noise.widening import WidePlanner, widened
from hlo_lab.backends.reference.dynamic_arrays import plain
from hlo_lab.backends.reference.interpreter import Interpreter, Setting
from hlo_lab.backends.reference.plan import Place, Step
from hlo_lab.backends.reference.run import Prepared
from hlo_lab.backends.reference.settings import Limits
from hlo_lab.ir import deadlines
from hlo_lab.ir.module import Computation, Instruction
from hlo_lab.ir.tuple_tree import flatten, map_values
from hlo_lab.ops.collectives import Distributed
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.opcodes.control import While
from hlo_lab.values.dtypes import Array


class Call(NamedTuple):
    """A loop or a call around a value."""

    place: Place
    iteration: int | None
    """Of a loop, from 1."""


@dataclass(eq=False, slots=True)
class Node:
    """One array that one run of an instruction gave, on one device."""

    owner: Computation
    instruction: Instruction
    step: Step | None
    """None for an input."""
    leaf: int
    calls: tuple[Call, ...]
    device: int
    site: tuple[object, ...]
    """The same for this value on each device, and at each precision."""
    held: Any
    """The value as the interpreter holds it."""
    arguments: Sequence[Any] = ()
    """What the step got."""
    operands: list[Node] = field(default_factory=list)
    depth: int = 0
    """The number of ops on the longest way from the inputs."""
    is_constant: bool = False
    """Whether it depends on no input."""

    @property
    def value(self) -> Array:
        return np.asarray(plain(self.held))

    @property
    def opcode(self) -> str:
        return self.instruction.opcode

    @property
    def iterations(self) -> tuple[int, ...]:
        """Of each loop around it, the outermost first."""
        return tuple(call.iteration for call in self.calls if call.iteration)

    @property
    def is_given(self) -> bool:
        """Whether it is an input or a literal, and so was not computed."""
        return self.step is None or self.opcode == "constant"


class _Recorder(Interpreter):
    """Makes a node for each array. Tuples, calls and loops hand arrays on, and are no nodes."""

    def begin(self) -> None:
        self.nodes: list[Node] = []
        self.by_identity: dict[int, Node] = {}
        self._route: tuple[Call, ...] = ()
        self._frame = 0
        self._entered: Counter[tuple[int, str]] = Counter()
        self._is_recording = True

    def follow(self, plan: Any, arguments: Sequence[Any]) -> Any:
        if self._is_recording and not self._route:
            pairs = zip(plan.owner.parameters, arguments, strict=True)
            arguments = [self._as_nodes(plan.owner, x, None, (), value) for x, value in pairs]
        return super().follow(plan, arguments)

    def call(self, callee: Callee, *values: Any) -> Any:
        caller, outer = self.running, (self._route, self._frame, self._entered)
        if caller and self._is_recording:
            key = id(caller), callee.computation.name
            self._entered[key] += 1
            times = self._entered[key]
            place = caller.owner, caller.instruction
            self._route += (Call(place, times if isinstance(caller.op, While) else None),)
            self._frame = hash((self._frame, caller.instruction.name, key[1], times))
            self._entered = Counter()
        result = super().call(callee, *values)
        self._route, self._frame, self._entered = outer
        return result

    def map(self, callee: Callee, *arrays: Array) -> list[Array]:
        outer, self._is_recording = self._is_recording, False
        result = super().map(callee, *arrays)
        self._is_recording = outer
        return result

    def again(self, step: Step, arguments: list[Any]) -> Any:
        """Computes a step once more, on other operands."""
        self._is_recording, self.running = False, step
        with np.errstate(all="ignore"):
            evaluate = self._evaluate_dynamic if self._setting.is_dynamic else self._evaluate
            return evaluate(step, arguments)

    def _evaluate(self, step: Step, operands: list[Any]) -> Any:
        result = super()._evaluate(step, operands)
        if self._setting.is_dynamic or not self._is_recording:
            return result
        return self._as_nodes(step.owner, step.instruction, step, operands, result)

    def _evaluate_dynamic(self, step: Step, operands: list[Any]) -> Any:
        result = super()._evaluate_dynamic(step, operands)
        if not self._is_recording:
            return result
        return self._as_nodes(step.owner, step.instruction, step, operands, result)

    def _as_nodes(
        self,
        owner: Computation,
        instruction: Instruction,
        step: Step | None,
        arguments: Sequence[Any],
        result: Any,
    ) -> Any:
        known, numbers = self.by_identity, iter(range(2**31))
        hands_on = step is not None and step.op.is_opaque

        def node_for(value: Any) -> Any:
            leaf = next(numbers)
            if value is None or (hands_on and id(value) in known):
                return value
            # A kernel may return its operand, and each node needs an object of its own.
            is_plain = isinstance(value, np.ndarray | np.generic)
            held = np.asarray(value).view() if is_plain else replace(value)
            operands = [known[id(x)] for x in flatten(tuple(arguments)) if id(x) in known]
            site = self._frame, instruction.name, leaf
            node = Node(owner, instruction, step, leaf, self._route, self._device, site, held)
            node.arguments, node.operands = arguments, operands
            node.depth = 1 + max((operand.depth for operand in operands), default=-1)
            node.is_constant = bool(step and step.op.is_pure) and all(
                operand.is_constant for operand in operands
            )
            node.is_constant |= instruction.opcode == "constant"
            self.nodes.append(node)
            known[id(held)] = node
            return held

        return map_values(result, node_for)


class _ExactRecorder(_Recorder, Exact):
    """Records a run in float64."""


class Graph:
    """The values of one run of a program, in float64 or in the declared types."""

    def __init__(self, prepared: Prepared, planner: WidePlanner, *, is_exact: bool) -> None:
        self.module = prepared.original
        setting = prepared.setting(planner if is_exact else planner.narrow)
        if is_exact:
            setting.constants = {key: widened(x) for key, x in setting.constants.items()}
        self._devices = [_recorder(setting, n, is_exact) for n in range(prepared.devices)]
        results = prepared.run(setting, self._devices)
        setting.limits = Limits()  # Those of the run are spent, and a replay has the search's.
        self.outputs = [
            [device.by_identity.get(id(leaf)) for leaf in flatten(result)]
            for device, result in zip(self._devices, results, strict=True)
        ]
        """By device and then by output. A token has None."""
        self.nodes = [node for device in self._devices for node in device.nodes]
        self._by_site: dict[object, list[Node]] = defaultdict(list)
        for node in self.nodes:
            self._by_site[node.site].append(node)
        if len(self._devices) > 1:
            self._link_devices()

    def peers(self, node: Node) -> list[Node]:
        """This graph's value at the node's place, on each device that came there."""
        return self._by_site.get(node.site, [])

    def in_iteration(self, node: Node, iterations: tuple[int, ...]) -> Node | None:
        """The value of the node's instruction in other iterations of the loops around it."""
        return self._by_iteration.get((*_route_of(node), iterations))

    @cached_property
    def _by_iteration(self) -> dict[tuple[object, ...], Node]:
        return {(*_route_of(node), node.iterations): node for node in self.nodes if node.calls}

    def _link_devices(self) -> None:
        """A collective also depends on what the other devices gave to it."""
        for peers in self._by_site.values():
            if peers[0].step and isinstance(peers[0].step.op, Distributed):
                operands = [operand for node in peers for operand in node.operands]
                for node in peers:
                    node.operands = list(dict.fromkeys([*node.operands, *operands]))

    def replay(self, changes: Mapping[Node, Array], ends: Sequence[Node]) -> list[Array] | None:
        """The values of `ends` if some nodes had other values, and every loop and branch ran alike.

        None if the way leads through what cannot be computed again, such as a collective.
        """
        lowest = min(node.depth for node in changes)
        values: dict[int, Any] = {}
        for node in sorted(ancestors(ends, lowest), key=lambda node: node.depth):
            deadlines.check()
            if node in changes:
                if not isinstance(node.held, np.ndarray):
                    return None
                values[id(node.held)] = changes[node]
            elif node.step and any(id(operand.held) in values for operand in node.operands):
                op = node.step.op
                if isinstance(op, Distributed) or op.calls_whole or not op.is_pure:
                    return None
                arguments = [map_values(x, partial(_current, values)) for x in node.arguments]
                result = self._devices[node.device].again(node.step, arguments)
                values[id(node.held)] = list(flatten(result))[node.leaf]
        return [np.asarray(plain(_current(values, end.held))) for end in ends]


def _route_of(node: Node) -> tuple[int, ...]:
    calls = (id(call.place[1]) for call in node.calls)
    return node.device, node.leaf, id(node.instruction), *calls


def _recorder(setting: Setting, device: int, is_exact: bool) -> _Recorder:
    recorder = _ExactRecorder(setting, device, Record()) if is_exact else _Recorder(setting, device)
    recorder.begin()
    return recorder


def _current(values: Mapping[int, Any], held: Any) -> Any:
    return values.get(id(held), held)


def ancestors(ends: Iterable[Node], lowest: int = 0) -> Iterator[Node]:
    """These nodes and all that they depend on, the nearest first, down to a depth."""
    found = list(dict.fromkeys(ends))
    seen = set(found)
    for node in found:
        yield node
        for operand in node.operands:
            if operand not in seen and operand.depth >= lowest:
                seen.add(operand)
                found.append(operand)
