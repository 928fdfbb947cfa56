"""Liveness: the instructions that a result or a side effect depends on, which XLA's DCE keeps."""

from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.traversal import dependencies
from hlo_lab.ops import traits

# Nothing can observe an `rng` that is not used, and only some versions of XLA keep one.
_MAY_HAVE_EFFECT = (traits.SIDE_EFFECTS - {"rng"}) | traits.CONDITIONAL_EFFECTS | traits.CALLS_WHOLE
_CONTINUATIONS = traits.ASYNC_UPDATES | traits.ASYNC_DONES


class Liveness:
    """Finds the live instructions of a module in which everything is defined before its use."""

    def __init__(self, module: Module) -> None:
        self._effects: dict[str, set[str]] = {}
        """The instructions that have a side effect, for each computation that has any."""
        for computation in module.definitions:
            suspects = (x for x in computation.instructions if x.opcode in _MAY_HAVE_EFFECT)
            if effects := {suspect.name for suspect in suspects if self._has_effect(suspect)}:
                self._effects[computation.name] = effects

    def live(self, computation: Computation) -> set[str]:
        """The names of the live instructions of a computation."""
        if effects := set(self._effects.get(computation.name, ())):
            # The updates and the done of a start that has an effect stay with it.
            for step in computation.instructions:
                if step.opcode in _CONTINUATIONS and not effects.isdisjoint(step.operands[:1]):
                    effects.add(step.name)
        return dependencies(computation, [computation.root_name, *effects])

    def _has_effect(self, instruction: Instruction) -> bool:
        if instruction.opcode in traits.CALLS_WHOLE:
            effects = self._effects
            return bool(effects) and any(name in effects for _, name in instruction.calls)
        return traits.has_side_effect(instruction)
