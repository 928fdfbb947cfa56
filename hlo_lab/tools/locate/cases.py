"""A module with its inputs, from which any part can be cut that runs by itself."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from hlo_lab.backends.arguments import constant_values, devices_in, elided_in, resolve_arguments
from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.result import Run
from hlo_lab.ir.cloning import FreshNames
from hlo_lab.ir.module import ByName, Instruction, Module
from hlo_lab.ir.shapes import ArrayShape, Shape
from hlo_lab.ir.traversal import backward_slice, breadth_first
from hlo_lab.ir.tuple_tree import unflatten
from hlo_lab.ops import traits
from hlo_lab.ops.table import with_dynamic
from hlo_lab.transforms.extractor import extract_region
from hlo_lab.transforms.inliner import Inlined, Origins, inline_calls, own_origins
from hlo_lab.transforms.runnable import runnable
from hlo_lab.transforms.trim import fill_elided
from hlo_lab.values.convert import PerDevice, leaves_of
from hlo_lab.values.dtypes import Value
from hlo_lab.values.literals import to_literal
from hlo_lab.values.tolerance import are_identical

Values = Mapping[str, object]
"""By the name of an instruction: an array, a tuple, None for a token, or a `PerDevice` of them."""

# What a bitcast gives depends on layouts, which a backend can get wrong.
_BROADCASTING = traits.RESHAPES - {"bitcast"}


@dataclass(frozen=True, eq=False)
class Case:
    """A module with values for its parameters, and where its instructions came from."""

    module: Module
    values: Values
    """Of the entry's parameters."""
    origins: Origins

    @property
    def inputs(self) -> list[object]:
        """The values in the order of the parameters."""
        return [self.values[parameter.name] for parameter in self.module.entry.parameters]

    @property
    def root(self) -> str:
        """The name of the entry's result."""
        return self.module.entry.root_name

    @property
    def by_name(self) -> ByName[Instruction]:
        """The instructions of the entry."""
        return self.module.entry.by_name

    @cached_property
    def fixed(self) -> frozenset[str]:
        """Parameters, constants and their broadcasts: no backend has anything to compute."""
        constants: set[str] = set()
        for step in self.module.entry.instructions:
            is_broadcast = step.opcode in _BROADCASTING and constants.issuperset(step.operands)
            if is_broadcast or step.opcode == "constant":
                constants.add(step.name)
        return frozenset(constants.union(x.name for x in self.module.entry.parameters))

    def feeding(self, outputs: Iterable[str], stops: Collection[str] = ()) -> list[Instruction]:
        """What the outputs depend on, in order. The operands of `stops` are not followed."""
        return backward_slice(self.module.entry, outputs, stops)

    def steps(self, target: str, given: Collection[str] = ()) -> list[str]:
        """What has to be computed for the target, in order, if some values are given."""
        names = (step.name for step in self.feeding([target], given))
        return [name for name in names if name not in self.fixed and name not in given]

    def segment(self, end: str, stops: Container[str]) -> set[str]:
        """The instruction, and what is computed for it after the `stops`."""

        def sources(name: str) -> Iterable[str]:
            return (
                x for x in self.by_name[name].operands if x not in stops and x not in self.fixed
            )

        return set(breadth_first([end], sources))

    def border(self, region: Collection[str]) -> list[str]:
        """The computed values that the region takes from outside itself."""
        operands = dict.fromkeys(x for name in region for x in self.by_name[name].operands)
        inside = set(region)
        return [name for name in operands if name not in inside and name not in self.fixed]

    def between(self, start: str, end: str) -> set[str]:
        """The instructions on the paths from one to the other."""
        reached = {start}
        for step in self.feeding([end]):
            if not reached.isdisjoint(step.operands):
                reached.add(step.name)
        return reached

    def cut(self, outputs: Sequence[str], given: Values | None = None) -> Case:
        """The part that computes `outputs`. What is `given` a value becomes a parameter."""
        known = {**self.values, **(given or {})}
        module = extract_region(
            self.module, outputs, known, lambda old: _holding(old.shape, known[old.name])
        )
        values = {parameter.name: known[parameter.name] for parameter in module.entry.parameters}
        return Case(module, values, self.origins)

    def apart(self, given: Values, names: Collection[str]) -> Case:
        """The case with parameters for what is `given`, in which `names` are still computed.

        Their users take the given value, so each is computed without the errors of the others.
        """
        fresh = FreshNames(self.by_name)
        stand_ins = {name: fresh(f"{name}.given") for name in given}
        instructions = []
        for old in self.module.entry.instructions:
            if old.name in stand_ins:
                instructions.append(replace(old, name=stand_ins[old.name]))
            operands = tuple(stand_ins.get(x, x) for x in old.operands)
            instructions.append(replace(old, operands=operands))
        entry = replace(self.module.entry, instructions=tuple(instructions))
        doubled = replace(self, module=self.module.with_computation(entry))
        return doubled.cut(list(names), {stand_ins[name]: given[name] for name in given})

    def inlined(self, done: Inlined) -> Case:
        """The case with the module that the inliner made of its own."""
        return Case(done.module, self.values, done.origins)

    def flattened(self) -> Case:
        """The case with every call and fusion of the entry inlined."""
        return self.inlined(inline_calls(self.module, self.origins))

    def read(self, names: Sequence[str], run: Run) -> Values:
        """The values in a run of `cut(names)`."""
        devices = [
            [unflatten(self.by_name[name].shape, leaves) for name in names]
            for leaves in map(iter, run.per_device)
        ]
        return dict(zip(names, map(_per_device, zip(*devices, strict=True)), strict=True))


def case_of(
    original: Module, inputs: object, options: RunOptions, made_up: Values | None = None
) -> Case:
    """Makes a case, in today's HLO and with data for the constants that were elided.

    `made_up` has values for the parameters, which are taken as they are in place of `inputs`.
    """
    module = runnable(original, options.check).module
    elided = elided_in(original, module)
    constants, devices = options.constants_in(original), devices_in(inputs) or 1
    seed = options.seed
    if made_up is None:
        given = resolve_arguments(original, module, inputs, elided, constants, seed, devices)
        values = dict(zip((x.name for x in module.entry.parameters), given.inputs, strict=True))
        data = given.constants
    else:
        values, data = dict(made_up), constant_values(original, module, elided, constants, seed)
    literals = {}
    for (_, owner, constant), leaves in zip(elided, data, strict=True):
        if owner.name == module.entry_name:
            values[constant.name] = unflatten(constant.shape, leaves)
        else:
            literals[owner.name, constant.name] = to_literal(constant.shape, iter(leaves))
    return Case(fill_elided(module, literals) if elided else module, values, own_origins(module))


def on_first_device(value: object) -> object:
    """The first device's value, or the value that all devices have."""
    return value.values[0] if isinstance(value, PerDevice) else value


def _per_device(values: Sequence[object]) -> object:
    """A sharded module is partitioned only if its inputs are the same for every device."""
    first, *others = values
    is_same = all(are_identical(leaves_of(first), leaves_of(other)) for other in others)
    return first if is_same else PerDevice(values)


def _holding(shape: Shape, value: object) -> Shape:
    """A size travels with its value, so a shape declared static may need `<=` as a parameter."""

    def dynamic(leaf: ArrayShape, array: Value) -> tuple[int, ...]:
        sizes = leaf.dimensions if array is None else array.shape
        short = (axis for axis, size in enumerate(sizes) if size < leaf.dimensions[axis])
        return tuple(sorted({*leaf.dynamic, *short}))

    return with_dynamic(shape, map(dynamic, shape.leaves(), leaves_of(on_first_device(value))))
