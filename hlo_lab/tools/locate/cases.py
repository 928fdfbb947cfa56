"""A module with its inputs, from which any part can be cut that runs by itself."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from hlo_lab.backends.arguments import constant_values, devices_in, elided_in, resolve_arguments
from hlo_lab.backends.protocol import RunOptions
from hlo_lab.backends.result import Run
from hlo_lab.ir.attributes import NO_ATTRIBUTES
from hlo_lab.ir.cloning import FreshNames
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import ByName, Computation, Module
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape
from hlo_lab.ops.table import with_dynamic
from hlo_lab.transforms.extractor import extract
from hlo_lab.transforms.runnable import runnable
from hlo_lab.transforms.trim import fill_elided
from hlo_lab.values.convert import PerDevice, leaves_of, nest
from hlo_lab.values.dtypes import Value
from hlo_lab.values.literals import to_literal
from hlo_lab.values.tolerance import are_identical

Values = Mapping[str, object]
"""By the name of an instruction: an array, a tuple, None for a token, or a `PerDevice` of them."""

_SPREADING = ("broadcast", "reshape")


class Frame(NamedTuple):
    """A loop, a call or a conditional that was opened."""

    computation: str
    name: str
    turn: int | None = None
    """Of a loop, from 1."""


class Origin(NamedTuple):
    """Where an instruction of the entry came from."""

    computation: str
    name: str
    within: tuple[Frame, ...] = ()


@dataclass(frozen=True, eq=False)
class Case:
    module: Module
    values: Values
    """Of the entry's parameters."""
    origins: Mapping[str, Origin] = field(default_factory=dict)
    """An instruction that surgery added has none."""

    @property
    def inputs(self) -> list[object]:
        return [self.values[each.name] for each in self.module.entry.parameters]

    @property
    def root(self) -> str:
        return self.module.entry.root_name

    @property
    def by_name(self) -> ByName[Instruction]:
        return self.module.entry.by_name

    @cached_property
    def fixed(self) -> frozenset[str]:
        """Parameters, constants and their broadcasts: no backend has anything to compute."""
        constants: set[str] = set()
        for each in self.module.entry.instructions:
            is_spread = each.opcode in _SPREADING and constants.issuperset(each.operands)
            if is_spread or each.opcode == "constant":
                constants.add(each.name)
        return frozenset(constants.union(each.name for each in self.module.entry.parameters))

    def feeding(self, outputs: Iterable[str], stops: Collection[str] = ()) -> list[Instruction]:
        """What the outputs depend on, in order. The operands of `stops` are not followed."""
        needed, found = set(outputs), []
        for each in reversed(self.module.entry.instructions):
            if each.name in needed:
                found.append(each)
                needed.update(() if each.name in stops else each.operands)
        return found[::-1]

    def steps(self, target: str) -> list[str]:
        """What has to be computed for the target, in order."""
        return [each.name for each in self.feeding([target]) if each.name not in self.fixed]

    def border(self, region: Collection[str]) -> list[str]:
        """The computed values that the region takes from outside itself."""
        operands = dict.fromkeys(x for name in region for x in self.by_name[name].operands)
        inside = set(region)
        return [name for name in operands if name not in inside and name not in self.fixed]

    def between(self, start: str, end: str) -> set[str]:
        """The instructions on the paths from one to the other."""
        reached = {start}
        for each in self.feeding([end]):
            if not reached.isdisjoint(each.operands):
                reached.add(each.name)
        return reached

    def cut(self, outputs: Sequence[str], given: Values | None = None) -> Case:
        """The part that computes `outputs`. What is `given` a value becomes a parameter."""
        known = {**self.values, **(given or {})}
        kept: list[Instruction] = []
        values: dict[str, object] = {}
        for each in self.feeding(outputs, known):
            if each.name in known:
                each = _parameter(each, len(values), known[each.name])
                values[each.name] = known[each.name]
            elif "control-predecessors" in each.attributes:
                each = replace(each, attributes=each.attributes.without("control-predecessors"))
            kept.append(each)
        root = outputs[0]
        if outputs[1:]:
            root = FreshNames(self.by_name)("outputs")
            shape = TupleShape(tuple(self.by_name[name].shape for name in outputs))
            kept.append(Instruction(root, "tuple", shape, tuple(outputs)))
        entry = Computation(self.module.entry_name, tuple(kept), root)
        whole = replace(self.module.with_computation(entry), inputs=None, findings=())
        return Case(extract(whole, f"{entry.name}/{root}"), values, self.origins)

    def read(self, names: Sequence[str], run: Run) -> Values:
        """The values in a run of `cut(names)`."""
        devices = [
            [nest(self.by_name[name].shape, leaves) for name in names]
            for leaves in map(iter, run.per_device)
        ]
        return dict(zip(names, map(_spread, zip(*devices, strict=True)), strict=True))

    def with_entry(self, instructions: Iterable[Instruction], root: str | None = None) -> Case:
        entry = Computation(self.module.entry_name, tuple(instructions), root or self.root)
        return replace(self, module=self.module.with_computation(entry))


def case_of(
    original: Module, inputs: object, settings: RunOptions, made_up: Values | None = None
) -> Case:
    """In today's HLO, and with data for the constants that were elided.

    `made_up` has values for the parameters, which are taken as they are in place of `inputs`.
    """
    module = runnable(original, settings.check).module
    elided = elided_in(original, module)
    constants, devices = settings.constants_in(original), devices_in(inputs) or 1
    seed = settings.seed
    if made_up is None:
        given = resolve_arguments(original, module, inputs, elided, constants, seed, devices)
        values = dict(zip((x.name for x in module.entry.parameters), given.inputs, strict=True))
        data = given.constants
    else:
        values, data = dict(made_up), constant_values(original, module, elided, constants, seed)
    literals = {}
    for (_, owner, each), leaves in zip(elided, data, strict=True):
        if owner.name == module.entry_name:
            values[each.name] = nest(each.shape, iter(leaves))
        else:
            literals[owner.name, each.name] = to_literal(each.shape, iter(leaves))
    origins = {name: Origin(module.entry_name, name) for name in module.entry.by_name}
    return Case(fill_elided(module, literals) if elided else module, values, origins)


def on_first_device(value: object) -> object:
    return value.values[0] if isinstance(value, PerDevice) else value


def _spread(values: Sequence[object]) -> object:
    """A sharded module is partitioned only if its inputs are the same for every device."""
    first, *others = values
    is_same = all(are_identical(leaves_of(first), leaves_of(each)) for each in others)
    return first if is_same else PerDevice(values)


def _parameter(each: Instruction, number: int, value: object) -> Instruction:
    if each.opcode == "parameter":
        return replace(each, literal=str(number))
    shape = _holding(each.shape, value)
    return Instruction(each.name, "parameter", shape, (), NO_ATTRIBUTES, str(number), each.line)


def _holding(shape: Shape, value: object) -> Shape:
    """A size travels with its value, so a shape declared static may need `<=` as a parameter."""

    def dynamic(leaf: ArrayShape, array: Value) -> tuple[int, ...]:
        sizes = leaf.dimensions if array is None else array.shape
        short = (axis for axis, size in enumerate(sizes) if size < leaf.dimensions[axis])
        return tuple(sorted({*leaf.dynamic, *short}))

    return with_dynamic(shape, map(dynamic, shape.leaves(), leaves_of(on_first_device(value))))
