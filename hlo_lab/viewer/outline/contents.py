"""Says in a few words what a group or a called computation does."""

from collections import Counter
from collections.abc import Sequence

from hlo_lab.ir.frames import Source
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ops.op import Family
from hlo_lab.ops.table import family_of

_TELLING = (
    *(Family.ALGEBRA, Family.OTHER, Family.CONTROL, Family.COLLECTIVE, Family.TRANSFER),
    *(Family.SIZE, Family.REDUCTION, Family.ELEMENTWISE, Family.MOVEMENT, Family.TUPLE),
    *(Family.PARAMETER, Family.CONSTANT),
)
_SAMPLE = 60
_COMMONPLACE = ("convert", "opt-barrier", "after-all", "partition-id", "replica-id")


def telling(opcodes: Counter[str]) -> list[tuple[str, int]]:
    """The opcodes with their counts, those that say the most first."""

    def rank(opcode: str) -> tuple[int, int]:
        family = Family.MOVEMENT if opcode in _COMMONPLACE else family_of(opcode)
        return _TELLING.index(family), -opcodes[opcode]

    return [(opcode, opcodes[opcode]) for opcode in sorted(opcodes, key=rank)]


def gist(opcodes: Counter[str], width: int) -> str:
    """Lists opcodes, as in `7 dot, 9 all-gather, …`, in about `width` characters."""
    words: list[str] = []
    for opcode, number in telling(opcodes):
        word = f"{number:,} {opcode}" if number > 1 else opcode
        if words and len(", ".join([*words, word])) > width:
            return ", ".join([*words, "…"])
        words.append(word)
    return ", ".join(words)


def most_telling(members: Sequence[Instruction], opcodes: Counter[str]) -> Instruction:
    """The member whose opcode says the most about the group."""
    ranks = {opcode: rank for rank, (opcode, _) in enumerate(telling(opcodes))}
    return min(members, key=lambda instruction: ranks[instruction.opcode])


def commonest_sources(members: Sequence[Instruction]) -> Counter[Source]:
    """Counts the Python lines that made a sample of the members."""
    sample = members[:: len(members) // _SAMPLE + 1]
    return Counter(source for member in sample if (source := member.source))
