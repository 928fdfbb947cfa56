"""The instructions of a module that may leave a choice to the backend, found without a run."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hlo_lab.backends.reference.interpreter import Interpreter, Setting
from hlo_lab.backends.reference.plan import Failure, Place, Planner, as_declared
from hlo_lab.backends.reference.settings import Limits
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ArrayShape, kind_of
from hlo_lab.ops import traits
from hlo_lab.ops.faults import Invalid, Unsupported
from hlo_lab.ops.op import Family, Op, signature_of
from hlo_lab.ops.table import bind, definition_of
from hlo_lab.values.dtypes import Array

_DEEPEST = 16
_MOST_STEPS = 200_000


class Site(NamedTuple):
    """An instruction that has to be watched."""

    instruction: Instruction
    may_choose: bool
    sees_nans: bool
    """Whether it tells NaNs apart, and may get one that the program made."""


class Sites:
    """Asks each op of a module, with what is known of its operands."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._planner = Planner(module, keeps_dead=False)
        self._constants: dict[tuple[str, str], Array | None] = {}

    def __iter__(self) -> Iterator[Site]:
        for owner in self._computations():
            for instruction in owner.instructions:
                definition = definition_of(instruction)
                if definition and _may_have_sites(definition):
                    site = self._site(owner, instruction)
                    if site.may_choose or site.sees_nans:
                        yield site

    def _computations(self) -> list[Computation]:
        """Those that run on whole values. A reducer or a comparator is its op's concern."""
        found = {self._module.entry.name: self._module.entry}
        pending = [self._module.entry]
        while pending:
            for instruction in pending.pop().instructions:
                if instruction.opcode in traits.CALLS_WHOLE or instruction.opcode == "map":
                    for name in {
                        name for _, name in instruction.calls
                    } & self._module.computations.keys() - found.keys():
                        found[name] = self._module.computations[name]
                        pending.append(found[name])
        return list(found.values())

    def _site(self, owner: Computation, instruction: Instruction) -> Site:
        machine = self._machine()
        try:
            with np.errstate(all="ignore"):
                op = self._op(owner, instruction)
                op.checked()
                operands = [owner.by_name[name] for name in instruction.operands]
                may_choose = op.may_choose(machine, lambda n: self._constant(owner, operands[n]))
                sees_nans = any(map(_is_float, operands)) and op.tells_nans_apart(machine)
        except (Invalid, Unsupported, Failure, HloLabError, KeyError, ValueError):
            # An old spelling, or a computation that cannot run on probes: a run will tell.
            return Site(instruction, True, False)
        is_made = sees_nans and not all(
            self._is_given(owner, x) for x in filter(_is_float, operands)
        )
        return Site(instruction, may_choose, is_made)

    def _machine(self) -> Interpreter:
        return Interpreter(Setting(self._planner, Limits(_MOST_STEPS)))

    def _op(self, owner: Computation, instruction: Instruction) -> Op:
        shapes = [owner.by_name[name].shape for name in instruction.operands]
        if (op := bind(instruction, shapes, self._module.computations)) is None:
            raise Unsupported(instruction.opcode)
        return op

    @cached_property
    def _calls(self) -> dict[str, list[Place]]:
        found = defaultdict(list)
        for owner, instruction in self._module.walk():
            for _, name in instruction.calls:
                found[name].append((owner, instruction))
        return found

    def _arguments(self, owner: Computation, parameter: Instruction) -> list[Place] | None:
        """What each call passes for a parameter, if only plain calls run its computation."""
        calls, number = self._calls[owner.name], parameter.parameter_number
        if number is None or any(call.opcode not in traits.CALLS for _, call in calls):
            return None
        return [(caller, caller.by_name[call.operands[number]]) for caller, call in calls]

    def _is_given(self, owner: Computation, instruction: Instruction, depth: int = 0) -> bool:
        """Whether a value holds only elements of inputs and constants, whose bits are fixed."""
        sources = self._arguments(owner, instruction)
        if moved := instruction.operands[traits.moved_operands(instruction.opcode)][:1]:
            sources = [(owner, owner.by_name[moved[0]])] if len(instruction.operands) == 1 else None
        if sources is None or depth > _DEEPEST:
            return instruction.opcode == "constant"
        return all(self._is_given(*source, depth + 1) for source in sources)

    def _constant(
        self, owner: Computation, instruction: Instruction, depth: int = 0
    ) -> Array | None:
        """The one value that all elements always have, as a scalar, if that is plain to see."""
        key = owner.name, instruction.name
        if key not in self._constants and depth <= _DEEPEST:
            self._constants[key] = self._folded(owner, instruction, depth + 1)
        return self._constants.get(key)

    def _folded(self, owner: Computation, instruction: Instruction, depth: int) -> Array | None:
        shape = instruction.shape
        if not isinstance(shape, ArrayShape) or instruction.is_elided:
            return None
        if instruction.opcode == "parameter":
            passed = [self._constant(*x, depth) for x in self._arguments(owner, instruction) or ()]
            is_one = len({None if x is None else x.tobytes() for x in passed}) == 1
            return passed[0] if is_one else None
        definition = traits.traits_of(instruction)
        if instruction.opcode == "constant" and shape.element_count == 1:
            return np.asarray(self._op(owner, instruction).evaluate()).reshape(())
        is_kept = definition.is_reshape or definition.is_identity
        if not (is_kept or definition.is_call or definition.family is Family.ELEMENTWISE):
            return None
        values = []
        for name in instruction.operands:
            if (value := self._constant(owner, owner.by_name[name], depth)) is None:
                return None
            values.append(value)
        if is_kept:
            return values[0]
        if signature_of(definition).needs_machine:
            callee = self._module.computations[instruction.calls[0][1]]
            plan = self._planner.vectorised(callee)
            return None if plan is None else np.asarray(self._machine().follow(plan, values))
        return np.asarray(as_declared(self._op(owner, instruction).evaluate(*values), shape))


def _may_have_sites(definition: type[Op]) -> bool:
    return (
        definition.choices is not Op.choices
        or definition.tells_nans_apart is not Op.tells_nans_apart
    )


def _is_float(instruction: Instruction) -> bool:
    shape = instruction.shape
    return isinstance(shape, ArrayShape) and kind_of(shape.element_type) == "float"
