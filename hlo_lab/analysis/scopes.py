"""The scopes that a framework wrote into `op_name`: `jit(step)/decoder/layer_3/dot_general`."""

import re
from collections.abc import Sequence

from hlo_lab.ir.attributes import STRING, unquote
from hlo_lab.ir.instruction import Instruction

Scope = tuple[str, ...]

_OP_NAME = re.compile(rf"op_name=({STRING})")
_STRUCTURE = re.compile(r"[/;(\[{)\]}]")
_DEEPEST = 40


def op_name(instruction: Instruction) -> str:
    found = _OP_NAME.search(instruction.attributes.text)
    return unquote(found[1]) if found else ""


def scopes_of(run: Sequence[Instruction]) -> dict[str, Scope]:
    """An instruction with no scope of its own takes that of its first user, or of an operand."""
    known: dict[str, Scope] = {}
    scopes: dict[str, Scope] = {}
    for each in run:
        if found := _OP_NAME.search(each.attributes.text):
            if (scope := known.get(found[1])) is None:
                scope = known[found[1]] = split_scope(unquote(found[1]))
            if scope:
                scopes[each.name] = scope
    if not scopes or len(scopes) == len(run):
        return scopes
    own = set(scopes)
    for each in reversed(run):
        if scope := scopes.get(each.name):
            scopes.update((name, scope) for name in each.operands if name not in own)
    for each in run:
        if each.name not in scopes and len(each.operands) == 1 and each.operands[0] in scopes:
            scopes[each.name] = scopes[each.operands[0]]
    return scopes


def split_scope(name: str) -> Scope:
    """All but the last part, which is the op. XLA joins the names of merged ops with `;`."""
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
