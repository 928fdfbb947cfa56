"""The scopes that a framework wrote into `op_name`: `jit(step)/decoder/layer_3/dot_general`."""

import re
from collections.abc import Sequence

from hlo_lab.ir.attributes import STRING, unquote
from hlo_lab.ir.module import Instruction

Scope = tuple[str, ...]

_OP_NAME = re.compile(rf"op_name=({STRING})")
_STRUCTURE = re.compile(r"[/;(\[{)\]}]")
_DEEPEST = 40


def op_name(instruction: Instruction) -> str:
    """The `op_name` of an instruction's metadata, or nothing."""
    found = _OP_NAME.search(instruction.attributes.text)
    return unquote(found[1]) if found else ""


def scopes_of(instructions: Sequence[Instruction]) -> dict[str, Scope]:
    """The scope of each instruction that has one.

    An instruction with no scope of its own takes that of its first user, or of an operand.
    """
    known: dict[str, Scope] = {}
    scopes: dict[str, Scope] = {}
    for instruction in instructions:
        if found := _OP_NAME.search(instruction.attributes.text):
            if (scope := known.get(found[1])) is None:
                scope = known[found[1]] = split_scope(unquote(found[1]))
            if scope:
                scopes[instruction.name] = scope
    if not scopes or len(scopes) == len(instructions):
        return scopes
    own = set(scopes)
    for instruction in reversed(instructions):
        if scope := scopes.get(instruction.name):
            scopes.update((name, scope) for name in instruction.operands if name not in own)
    for instruction in instructions:
        operands = instruction.operands
        if len(operands) == 1 and operands[0] in scopes:
            scopes.setdefault(instruction.name, scopes[operands[0]])
    return scopes


def split_scope(name: str) -> Scope:
    """The parts of an `op_name` but the last, which is the op.

    XLA joins the names of merged ops with `;`, and the first one counts.
    """
    parts, start, depth = [], 0, 0
    for match in _STRUCTURE.finditer(name):
        if match[0] in "([{":
            depth += 1
        elif match[0] in ")]}":
            depth = max(depth - 1, 0)
        elif depth == 0:
            if match[0] == ";":
                break
            parts.append(name[start : match.start()])
            start = match.end()
    return tuple(part for part in parts if part)[:_DEEPEST]
