"""Binds instructions to their ops.

`Uses` binds a whole module, once for all instructions that differ only in name. `checked_op` binds
one instruction, as far as the text around it allows.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from hlo_lab.ir.attributes import STRING, Attributes
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ELEMENT_TYPES, ArrayShape, OmittedShape, Shape, TupleShape, compatible
from hlo_lab.ir.tiling import is_tiled
from hlo_lab.ir.tuple_tree import map_leaves, without_buffers
from hlo_lab.ir.wording import listing, shorten
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.op import Op
from hlo_lab.ops.rules import PRED, one_or_tuple, shown
from hlo_lab.ops.table import bind, inferred
from hlo_lab.syntax.shapes import overriding_shape

_METADATA = re.compile(rf'(?:^|, )metadata=\{{(?:[^{{}}"]++|{STRING})*+\}}')
_CHANNEL = re.compile(r"(?<=channel_id=)[1-9]\d{0,17}+\b")
_SPECIAL_TYPES = ("token", "opaque")


@dataclass(eq=False, slots=True)
class Use:
    """An opcode with its attributes and shapes, which many instructions may share."""

    sample: Instruction
    """The first instruction of this form, without metadata. Others may differ in channel."""
    operands: tuple[Shape, ...] | None
    """None if one is undefined."""
    calls: tuple[str, ...]
    op: Op | None = None
    """None if the opcode is unknown, an operand or callee is missing, or the check failed."""
    shape: Shape | None = None
    """What the shape rule gives, without `<=`."""
    fault: Invalid | None = None


class Uses:
    """The distinct uses of ops in a module, so that each is bound and checked once.

    `of[computation.name]` has a `Use` for each of its instructions, in order.
    """

    def __init__(self, module: Module) -> None:
        self.module = module
        self.distinct: list[Use] = []
        self.in_order: list[list[Use]] = []
        """As `of`, by the position of the computation, whose name may repeat."""
        self._applied: dict[tuple[object, ...], Shape] = {}
        self._known_shapes: dict[int, bool] = {}
        known: dict[tuple[object, ...], Use] = {}
        for computation in module.definitions:
            # Shapes are interned, so that their identity serves as a quick key.
            ids = {x.name: id(x.shape) for x in reversed(computation.instructions)}
            uses = []
            for instruction in computation.instructions:
                text = instruction.attributes.text
                if "metadata=" in text:
                    text = _METADATA.sub("", text, 1).removeprefix(", ")
                form = _CHANNEL.sub("", text) if "channel_id=" in text else text
                literal = instruction.literal if instruction.opcode == "constant" else ""
                operands = map(ids.get, instruction.operands)
                key = (instruction.opcode, id(instruction.shape), form, literal, *operands)
                if (use := known.get(key)) is None:
                    use = known[key] = self._use(computation, instruction, text)
                    self.distinct.append(use)
                uses.append(use)
            self.in_order.append(uses)
        pairs = zip(module.definitions, self.in_order, strict=True)
        self.of = {owner.name: uses for owner, uses in reversed(list(pairs))}

    @cached_property
    def by_opcode(self) -> dict[str, list[Use]]:
        """The distinct uses of each opcode, so that a rule visits only what it is about."""
        found: dict[str, list[Use]] = {}
        for use in self.distinct:
            found.setdefault(use.sample.opcode, []).append(use)
        return found

    @cached_property
    def _attribute_text(self) -> str:
        return "\n".join([use.sample.attributes.text for use in self.distinct])

    def of_opcodes(self, *opcodes: str) -> list[Use]:
        """The uses that have one of these opcodes."""
        return [use for opcode in opcodes for use in self.by_opcode.get(opcode, ())]

    def bound(self, *opcodes: str) -> list[Use]:
        """The uses of these opcodes that have an op."""
        return [use for use in self.of_opcodes(*opcodes) if use.op]

    def with_attribute(self, key: str) -> list[Use]:
        """The uses that have this attribute."""
        if f"{key}=" not in self._attribute_text:
            return []
        return [use for use in self.distinct if key in use.sample.attributes]

    def callees(self, name: str) -> list[str]:
        """The names that the computation of this name calls. An undefined one calls none."""
        return [callee for use in dict.fromkeys(self.of.get(name, ())) for callee in use.calls]

    def where(self, wanted: Iterable[Use]) -> Iterator[tuple[Computation, Instruction, Use]]:
        """The instructions that have one of these uses."""
        if wanted := set(wanted):
            for owner, uses in zip(self.module.definitions, self.in_order, strict=True):
                for instruction, use in zip(owner.instructions, uses, strict=True):
                    if use in wanted:
                        yield owner, instruction, use

    def _use(self, owner: Computation, instruction: Instruction, text: str) -> Use:
        if text != instruction.attributes.text:
            instruction = replace(instruction, attributes=Attributes(text))
        calls = tuple(name for _, name in instruction.calls)
        found = [owner.by_name.get(name) for name in instruction.operands]
        if not all(found):
            return Use(instruction, None, calls)
        operands = tuple(operand.shape for operand in found if operand)
        use, computations = Use(instruction, operands, calls), self.module.computations
        if all(name in computations for name in calls) and all(map(self._is_known, operands)):
            try:
                if isinstance(instruction.shape, OmittedShape) or is_known(instruction.shape):
                    use.op = bind(instruction, operands, computations)
                use.shape = self._checked(use, use.op) if use.op else None
            except Invalid as fault:
                use.fault = fault.with_traceback(None)
        return use

    def _is_known(self, shape: Shape) -> bool:
        """A loop's state can have thousands of elements, and as many users."""
        if id(shape) not in self._known_shapes:
            self._known_shapes[id(shape)] = is_known(shape)
        return self._known_shapes[id(shape)]

    def _checked(self, use: Use, op: Op) -> Shape:
        """JAX gives each reduction a computation of its own, and all have one signature."""
        if len(use.calls) != 1 or "to_apply" not in op.attributes:
            return op.checked()
        callee = self.module.computations[use.calls[0]]
        signature = (end.shape for end in (*callee.parameters, callee.root))
        shapes = (op.shape, *op.operands, *signature)
        to_apply = f"to_apply={op.attributes['to_apply']}"
        rest = _CHANNEL.sub("", op.attributes.text).replace(to_apply, "")
        key = (op.opcode, len(op.operands), *map(id, shapes), rest)
        if key not in self._applied:
            self._applied[key] = op.checked()
        return self._applied[key]


def is_known(shape: Shape) -> bool:
    """Whether a shape is written out, and all its element types are known."""
    return not isinstance(shape, OmittedShape) and all(
        leaf.element_type in ELEMENT_TYPES or leaf.element_type in _SPECIAL_TYPES
        for leaf in shape.leaves()
    )


def holds_loosely(computations: Mapping[str, Computation], use: Use, may_mix: bool) -> bool:
    """Whether it is right once pinned buffers count as arrays and, if `may_mix`, bf16 as f32."""

    def widened(leaf: ArrayShape) -> ArrayShape:
        is_mixed = may_mix and leaf.element_type == "bf16"
        return replace(leaf, element_type="f32") if is_mixed else leaf

    def loose(shape: Shape) -> Shape:
        return map_leaves(without_buffers(shape), widened)

    def loosened(owner: Computation) -> Computation:
        ends = (*owner.parameters, *([] if owner.root in owner.parameters else [owner.root]))
        return replace(owner, instructions=tuple(replace(x, shape=loose(x.shape)) for x in ends))

    sample = replace(use.sample, shape=loose(use.sample.shape))
    callees = {name: loosened(computations[name]) for name in use.calls}
    try:
        op = bind(sample, [loose(shape) for shape in use.operands or ()], callees)
        return op is not None and compatible(sample.shape, op.checked())
    except Invalid:
        return False


def with_inferred_shapes(module: Module) -> Module:
    """Fills in the shapes that hand-written HLO leaves out, as far as they follow."""
    if not any(type(x.shape) is OmittedShape for x in module.instructions):
        return module
    done = dict(module.computations)
    definitions = []
    for computation in module.definitions:
        shapes: dict[str, Shape] = {}
        instructions = []
        for instruction in computation.instructions:
            operands = [shapes.get(name, OmittedShape()) for name in instruction.operands]
            if isinstance(instruction.shape, OmittedShape) and all(map(is_known, operands)):
                try:
                    op = bind(instruction, operands, done)
                    instruction = replace(instruction, shape=inferred(op)) if op else instruction
                except Invalid:
                    pass  # The check reports it.
            elif implied := overriding_shape(instruction.opcode, instruction.shape, operands):
                instruction = replace(instruction, shape=implied)
            shapes.setdefault(instruction.name, instruction.shape)
            instructions.append(instruction)
        definitions.append(replace(computation, instructions=tuple(instructions)))
        done[computation.name] = definitions[-1]
    return replace(module, definitions=tuple(definitions))


_LONGEST_TUPLE = 64
_FOLDING = ("reduce", "reduce-window", "scatter", "select-and-scatter", "reduce-scatter")


class Obstacle(Exception):
    """Why an instruction cannot be described, as a sentence."""


def checked_op(
    instruction: Instruction, owner: Computation, computations: Mapping[str, Computation]
) -> Op:
    """Binds an instruction to its op.

    Raises `Obstacle`, unless the shape rule holds and gives the declared shape.
    """
    missing = [name for name in dict.fromkeys(instruction.operands) if name not in owner.by_name]
    if missing:
        raise Obstacle(
            f"To say more takes the shape of {listing(missing)}. Use "
            f'`hl.explain(module, "{instruction.name}")` on a module that defines each operand, '
            "or write the shapes into the line, as in "
            f"`{instruction.opcode}(f32[2,3] {missing[0]}, …)`."
        )
    operands = [owner.by_name[name].shape for name in instruction.operands]
    declared = [] if isinstance(instruction.shape, OmittedShape) else [instruction.shape]
    if not all(map(is_known, (*operands, *declared))):
        raise Obstacle("No more can be said, since a shape is left out or has an unknown type.")
    callees = {
        name: computations.get(name) or _stand_in(instruction, operands, key, name)
        for key, name in instruction.calls
    }

    def is_loose() -> bool:
        """A TPU's compiler mixes bf16 and f32 freely, and its layouts have tiles."""
        may_mix = any(map(is_tiled, (*declared, *operands)))
        return holds_loosely(callees, Use(instruction, tuple(operands), tuple(callees)), may_mix)

    try:
        if (op := bind(instruction, operands, callees)) is None:
            raise Obstacle(f"hlo-lab does not know the opcode {instruction.opcode}.")
        shape = op.checked()
    except Invalid as fault:
        if is_loose():
            raise Obstacle("It mixes types or buffers as only a compiler may.") from None
        raise Obstacle(f"It is not valid: {instruction.name} {fault}.") from None
    if not (compatible(shape, instruction.shape) or is_loose()):
        written, found = (shorten(shown(x), 200) for x in (instruction.shape, shape))
        raise Obstacle(f"It is not valid: it is declared {written}, but its operands give {found}.")
    return op if declared else op.resized(shape)


def _stand_in(
    instruction: Instruction, operands: Sequence[Shape], key: str, name: str
) -> Computation:
    """A pasted line comes without its computation of scalars, but implies the signature."""
    given = [ArrayShape(x.element_type) for shape in operands for x in shape.leaves()]
    results = [ArrayShape(x.element_type) for x in instruction.shape.leaves()]
    result: Shape = PRED
    if instruction.opcode == "sort":
        taken = [x for x in given for _ in range(2)]
    elif key == "select":
        taken = given[:1] * 2
    elif instruction.opcode in _FOLDING and results:
        taken, result = results * 2, one_or_tuple(results)
    elif instruction.opcode.startswith(("all-reduce", "collective-reduce")) and given:
        taken, result = given[:1] * 2, given[0]
    else:
        raise Obstacle(f"To say more takes the computation {name}, which is not in the text.")
    parameters = (Instruction(f"p{n}", "parameter", x, literal=str(n)) for n, x in enumerate(taken))
    return Computation(name, (*parameters, Instruction("root", "custom-call", result)), "root")


def description(
    instruction: Instruction, owner: Computation, module: Module, names: Sequence[str] = ()
) -> str:
    """What this one instruction does, or nothing if that cannot be said at once.

    `names` stand in for those of its operands.
    """
    # A loop's state can have thousands of elements, and as many users.
    shapes = (x.shape for x in filter(None, map(owner.by_name.get, instruction.operands[:2])))
    if any(isinstance(x, TupleShape) and len(x.elements) > _LONGEST_TUPLE for x in shapes):
        return ""
    try:
        return checked_op(instruction, owner, module.computations).describe(
            *names or instruction.operands
        )
    except Obstacle:
        return ""
