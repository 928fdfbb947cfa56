"""What is true of each opcode: as sets for hot loops, and as questions about an instruction.

The traits are declared on the definitions, and documented on `Op`. An opcode that the table lacks,
be it newer or retired, is in none of the sets. `traits_of` and `has_side_effect` assume the worst
of it.
"""

from collections.abc import Callable

from hlo_lab.ir.module import Instruction
from hlo_lab.ops.op import OPCODES, Family, Op
from hlo_lab.ops.table import ASYNC_PHASES, definition_of, family_of, plain_opcode

_WRAPPERS = frozenset(
    f"{opcode}-{phase}"
    for opcode in OPCODES
    for phase in ASYNC_PHASES
    if plain_opcode(opcode) == opcode
).difference(OPCODES)
"""How XLA prints `async-start` and its followers around a lone op: `slice-start`, `slice-done`."""
KNOWN = _WRAPPERS.union(OPCODES)
"""Every opcode that has a definition."""


def _where(test: Callable[[type[Op]], object]) -> frozenset[str]:
    return frozenset(opcode for opcode, definition in OPCODES.items() if test(definition))


def _in_phase(phase: str) -> frozenset[str]:
    return frozenset(opcode for opcode in KNOWN if opcode.endswith(f"-{phase}"))


def _in_family(family: Family) -> frozenset[str]:
    return frozenset(opcode for opcode in KNOWN if family_of(opcode) is family)


def _with_starts(opcodes: frozenset[str]) -> frozenset[str]:
    return opcodes | _WRAPPERS.intersection(f"{opcode}-start" for opcode in opcodes)


ASYNC_STARTS = _in_phase("start")
"""`send` and `recv` are not among them, though they have a done: see `DONE_OF`."""
ASYNC_UPDATES = _in_phase("update")
ASYNC_DONES = _in_phase("done")
DONE_OF = {
    start: f"{plain_opcode(start)}-done"
    for start in (*sorted(ASYNC_STARTS - _WRAPPERS - {"async-start"}), "send", "recv")
}
"""The asynchronous pairs that have opcodes of their own. Any other op is wrapped."""

CALLS = _where(lambda op: op.is_call)
CONTROL_FLOW = _where(lambda op: op.is_control_flow)
ASYNC_CALLS = frozenset({"async-start", "call-start"})
"""They begin a computation. With `CONTROL_FLOW`, they are XLA's `CallContext::kControlFlow`."""
CALLS_WHOLE = _with_starts(_where(lambda op: op.calls_whole))

COLLECTIVES = _in_family(Family.COLLECTIVE)
"""With their starts, updates and dones."""
TRANSFERS = _in_family(Family.TRANSFER)
SIDE_EFFECTS = _with_starts(_where(lambda op: op.has_side_effect))
CONDITIONAL_EFFECTS = _with_starts(
    frozenset({"custom-call", "all-gather", "all-reduce", "all-to-all", "reduce-scatter"})
)
"""An attribute says whether they have a side effect: ask `has_side_effect`."""

PLUMBING = _where(lambda op: op.is_plumbing)
TUPLE_PLUMBING = PLUMBING & _in_family(Family.TUPLE)
IDENTITIES = _where(lambda op: op.is_identity)
FORWARDING = _where(lambda op: op.forwards_operand) | ASYNC_UPDATES
ALIASING = FORWARDING | TUPLE_PLUMBING | CONTROL_FLOW | ASYNC_DONES
"""Each array of their result is in a buffer that an operand or a called computation defines."""
IN_PLACE = _where(lambda op: op.updates_in_place)

ELEMENTWISE = _where(lambda op: op.family is Family.ELEMENTWISE)
PRODUCTS = _where(lambda op: op.is_product)
DATA_MOVEMENT = _where(lambda op: op.moves)
RESHAPES = _where(lambda op: op.is_reshape)
LAYOUT_CHANGES = _where(lambda op: op.changes_layout)
READS_BITS = _where(lambda op: op.reads_bits)
INDEXED = _where(lambda op: op.out_of_bounds is not Op.out_of_bounds) - CONTROL_FLOW
"""They take indices as operands, which may be out of bounds."""
SIZE_SETTERS = _where(lambda op: op.sets_sizes)


class _Unknown(Op):
    """Stands in for the definition of an opcode that the table lacks."""

    family = Family.OTHER
    is_pure = False
    has_side_effect = True


def traits_of(instruction: Instruction) -> type[Op]:
    """The class to read an instruction's traits from.

    A custom-call has those of its target, and a wrapped `slice-start` those of `async-start`.
    """
    return definition_of(instruction) or _Unknown


def has_side_effect(instruction: Instruction) -> bool:
    """Whether XLA keeps an instruction that nothing reads, whatever its computations do.

    This is `HasSideEffectNoRecurse` for an SPMD module. In any other, XLA also keeps each
    collective that has a `channel_id`.
    """
    opcode = instruction.opcode
    if opcode in CONDITIONAL_EFFECTS:
        flags = ("custom_call_has_side_effect", "constrain_layout")
        return any(instruction.attributes.get(flag) == "true" for flag in flags)
    return opcode in SIDE_EFFECTS or opcode not in KNOWN


def is_annotation(instruction: Instruction) -> bool:
    """Whether it is a custom-call, such as `Sharding`, that only marks its one operand."""
    return (
        instruction.opcode == "custom-call"
        and len(instruction.operands) == 1
        and traits_of(instruction).is_identity
    )


def moved_operands(opcode: str) -> slice:
    """Selects the operands that an op only copies elements from. It is empty for any other op."""
    moves = OPCODES[opcode].moves if opcode in OPCODES else 0
    return slice(None if moves < 0 else moves)
