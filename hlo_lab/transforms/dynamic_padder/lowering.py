"""Lowers to static shapes: every value at its bounds, and a mask wherever padding could leak."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import Shape
from hlo_lab.transforms.dynamic_padder import movement, reduction
from hlo_lab.transforms.dynamic_padder.site import Guard, Site, Value
from hlo_lab.transforms.dynamic_padder.walk import Walk

_RULES: Mapping[str, Callable[[Site], str]] = {**movement.RULES, **reduction.RULES}
"""By opcode, or by the target of a custom-call."""


class Unlowerable(Exception):
    """An instruction has no static form.

    The message is the rest of a sentence that starts with the instruction's name.
    """

    def __init__(self, owner: Computation, instruction: Instruction, message: str) -> None:
        super().__init__(message)
        self.owner, self.instruction = owner, instruction


class Lowering(Walk):
    """Replaces dynamic shapes by sizes and masks. `rewritten` may raise `Unlowerable`."""

    def rewritten(self) -> Module:
        module = super().rewritten()
        for owner, instruction in module.walk():
            if instruction.shape.is_dynamic or instruction.opcode == "set-dimension-size":
                reason = f"is dynamic inside {owner.name}, which an op applies to each element"
                raise Unlowerable(owner, instruction, reason)
        return module

    def declared(self, shape: Shape) -> Shape:
        return shape.static()

    def widened(self, guard: Guard, name: str, shape: Shape) -> str:
        return name

    def unknown(self, guard: Guard, operands: Sequence[Value]) -> Value:
        instruction = guard.out.origin
        reason = (
            f"({_kind(instruction)}) has a dynamic operand or result, and no rule for its sizes"
        )
        raise Unlowerable(guard.owner, instruction, reason)

    def apply(self, site: Site) -> str:
        instruction = site.out.origin
        # An op that reads padding by its own definition gets zeros, as it does on the reference.
        operands = [
            replace(x, name=site.broadcast(n, _cleared(site, n)))
            for n, x in enumerate(site.operands)
        ]
        site = replace(site, operands=operands)
        kind = _kind(instruction)
        if rule := _RULES.get(kind):
            return rule(site)
        if axes := _mixed_axes(site):
            number, axis = axes[0]
            mixed = f"dimension {axis} of {instruction.operands[number]}"
            reason = f"({kind}) mixes the elements along {mixed}, and has no rule for masks"
            raise Unlowerable(site.guard.owner, instruction, reason)
        return site.restate()


def _mixed_axes(site: Site) -> list[tuple[int, int]]:
    """The dynamic (operand, axis) pairs whose positions are not just those of the result."""
    kept = [site.flow.result(n, x.shape.rank) for n, x in enumerate(site.results)]
    return [
        (number, axis)
        for number, operand in enumerate(site.operands)
        for axis in operand.dynamic
        if not all(site.flow.operand(number, operand.shape.rank)[axis] in axes for axes in kept)
    ]


def _cleared(site: Site, number: int) -> str:
    x, sizes = site.operands[number], site.given[number].sizes
    real = tuple(sizes.get(axis, bound) for axis, bound in enumerate(x.shape.dimensions))
    return replace(x, sizes=real).masked(site.out, 0, site.read_at_bound(number))


def _kind(instruction: Instruction) -> str:
    return instruction.custom_call_target or instruction.opcode
