"""Applies rewrite rules to a module and logs what they change."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from hlo_lab.ir.attributes import Attributes
from hlo_lab.ir.cloning import FreshNames, fresh_names
from hlo_lab.ir.diagnostics import Change, Finding
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ArrayShape, Shape, kind_of
from hlo_lab.ir.wording import listing
from hlo_lab.syntax.printer import to_text

S32 = ArrayShape("s32")
_HELPER_SUFFIX = re.compile(r"\.[a-z\-]+(?:\.\d+)?$")


class Emitter:
    """Appends new instructions to a computation, under names that are free."""

    def __init__(self, fresh: FreshNames) -> None:
        self.instructions: list[Instruction] = []
        self.fresh = fresh

    def emit(
        self,
        origin: Instruction,
        opcode: str,
        shape: Shape,
        *operands: str,
        literal: object = "",
        **attributes: object,
    ) -> str:
        """Adds a helper that serves `origin`, whose name and line it shares. Returns its name."""
        name = self.fresh(f"{origin.name}.{opcode}")
        pairs = Attributes.of(attributes)
        self.instructions.append(
            Instruction(name, opcode, shape, operands, pairs, str(literal), origin.line)
        )
        return name

    def filled(self, origin: Instruction, shape: ArrayShape, literal: str = "") -> str:
        """Adds a static array that has one value everywhere: the literal, or else zero."""
        literal = literal or ("(0, 0)" if kind_of(shape.element_type) == "complex" else "0")
        scalar = self.emit(origin, "constant", ArrayShape(shape.element_type), literal=literal)
        return self.emit(origin, "broadcast", shape.static(), scalar, dimensions="{}")


def users_own(module: Module, name: str) -> tuple[Computation, Instruction] | None:
    """The user's instruction that a name in a rewritten module stands for.

    A helper that a rewrite added stands for the instruction that it is named after.
    """
    while name not in module and _HELPER_SUFFIX.search(name):
        name = _HELPER_SUFFIX.sub("", name)
    try:
        return module.find(name) if name in module else None
    except HloLabError:
        return None


@dataclass(frozen=True, repr=False)
class Rewritten:
    """A module after rules were applied, with what they changed and what they refused."""

    module: Module
    changes: tuple[Change, ...]
    refusals: tuple[Finding, ...] = ()

    def by_rule(self) -> dict[str, list[Change]]:
        """The changes, grouped by the name of their rule."""
        groups: dict[str, list[Change]] = {}
        for change in self.changes:
            groups.setdefault(change.rule, []).append(change)
        return groups

    def summaries(self, verb: str) -> list[str]:
        """One note for each rule."""
        return [
            f"{verb} {listing([x.instruction for x in changes], most=3)}. {changes[0].reason}"
            for changes in self.by_rule().values()
        ]


class Unportable(Exception):
    """A rule cannot serve an instruction that needs it. It holds the rest of a sentence."""


class Scope(Emitter):
    """What a rule may see of the computation that it works in, and add to it."""

    def __init__(self, module: Module, computation: Computation, fresh: FreshNames) -> None:
        super().__init__(fresh)
        self.module, self.computation = module, computation
        self.callees: list[Computation] = []
        self.shapes = {x.name: x.shape for x in computation.instructions}
        """By instruction, with the replacements made so far."""

    def arrays(self, instruction: Instruction) -> list[ArrayShape]:
        """The shapes of the operands; empty unless all are defined and are arrays."""
        found = (self.shapes.get(name) for name in instruction.operands)
        shapes = [shape for shape in found if isinstance(shape, ArrayShape)]
        return shapes if len(shapes) == len(instruction.operands) else []

    def define(self, wanted: str, body: Callable[[Emitter], str]) -> str:
        """Adds a computation whose instructions `body` emits, returning the root's name."""
        emitter = Emitter(self.fresh)
        root_name = body(emitter)
        self.callees.append(Computation(self.fresh(wanted), tuple(emitter.instructions), root_name))
        return self.callees[-1].name


Rewrite = Callable[[Instruction, Scope], Instruction | None]


@dataclass(frozen=True)
class Rule:
    """A rewrite of one instruction, with the reason that users read."""

    name: str
    reason: str
    opcodes: frozenset[str]
    """Empty for a rule that looks at every instruction."""
    apply: Rewrite


def rule(*opcodes: str) -> Callable[[Rewrite], Rule]:
    """Makes a rule of a function that returns a replacement or None.

    Its docstring is the reason that users read.
    """

    def make(function: Rewrite) -> Rule:
        name = function.__name__.replace("_", "-")
        reason = " ".join((function.__doc__ or name).split())
        return Rule(name, reason, frozenset(opcodes), function)

    return make


def rewrite(module: Module, rules: Sequence[Rule]) -> Rewritten:
    """Offers each instruction to each rule in turn. A replacement keeps its name and line."""
    fresh = fresh_names(module)
    changes: list[Change] = []
    refusals: list[Finding] = []
    definitions: list[Computation] = []
    for computation in module.definitions:
        scope, known = Scope(module, computation, fresh), len(changes)
        for instruction in computation.instructions:
            for rule in rules:
                if rule.opcodes and instruction.opcode not in rule.opcodes:
                    continue
                first_helper = len(scope.instructions)
                try:
                    new = rule.apply(instruction, scope)
                except Unportable as why:
                    message = f"{instruction.name} {why}"
                    refusals.append(
                        module.finding(computation, instruction, "run.portable", message)
                    )
                    break
                if new:
                    label = module.label(computation, instruction.name)
                    before = to_text(instruction)
                    after = "\n".join(map(to_text, [*scope.instructions[first_helper:], new]))
                    changes.append(Change(rule.name, label, new.line, rule.reason, before, after))
                    instruction, scope.shapes[new.name] = new, new.shape
            scope.instructions.append(instruction)
        if len(changes) > known:
            computation = replace(computation, instructions=tuple(scope.instructions))
        definitions += [*scope.callees, computation]
    if changes:
        module = replace(module, definitions=tuple(definitions))
    return Rewritten(module, tuple(changes), tuple(refusals))


def map_instructions(
    module: Module, function: Callable[[Computation, Instruction], Instruction]
) -> Module:
    """The module with the function applied to every instruction, given with its computation."""
    definitions = (
        replace(owner, instructions=tuple(function(owner, old) for old in owner.instructions))
        for owner in module.definitions
    )
    return replace(module, definitions=tuple(definitions))
