"""What the browser gets for one view. `widgets/types.js` describes the same structure."""

from typing import Any

from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.wording import shorten
from hlo_lab.views.graph.layout import Drawing
from hlo_lab.views.graph.svg import to_svg
from hlo_lab.views.markup import printable

_MOST_LINKS = 1000
_MOST_CHARACTERS = 2000
_MOST_FINDINGS = 20


def view_payload(module: Module, drawing: Drawing) -> dict[str, Any]:
    scene = drawing.scene
    owner = scene.computation
    shown = [*scene.nodes, *(owner.by_name[name] for name in scene.folded)]
    faults = [finding for finding in module.findings if finding.severity != "note"]
    return {
        "computation": owner.name,
        "path": _path(module, owner.name),
        "caption": scene.caption,
        "svg": to_svg(module, drawing),
        "focus": module.label(owner, scene.focus),
        "details": {module.label(owner, x.name): _details(module, owner, x) for x in shown},
        "findings": [printable(str(finding)) for finding in faults[:_MOST_FINDINGS]],
        "findingCount": len(faults),
    }


def _path(module: Module, name: str) -> list[str]:
    path = [name]
    while path[-1] != module.entry_name:
        path.append(module.callers.get(path[-1]) or module.entry_name)
    return path[::-1]


def _details(module: Module, owner: Computation, each: Instruction) -> dict[str, Any]:
    facts = {
        "opcode": each.opcode,
        "shape": str(each.shape),
        "number" if each.opcode == "parameter" else "value": each.literal,
        **{key: value for key, value in each.attributes.items() if key not in dict(each.calls)},
        "Python": str(each.source or ""),
        "line": module.document.place(each.line) if each.line else "",
    }
    return {
        "facts": [[key, printable(shorten(v, _MOST_CHARACTERS))] for key, v in facts.items() if v],
        "operands": [_link(module, owner, name) for name in each.operands[:_MOST_LINKS]],
        "users": [_link(module, owner, name) for name in owner.users[each.name][:_MOST_LINKS]],
        "operandCount": len(each.operands),
        "userCount": len(owner.users[each.name]),
        "calls": [list(call) for call in each.calls],
    }


def _link(module: Module, owner: Computation, name: str) -> list[str]:
    """A name and its shape; the shape is empty if the name is undefined."""
    other = owner.by_name.get(name)
    if other is None:
        return [name, ""]
    return [module.label(owner, name), shorten(other.shape.text(layout=False), 60) or "?"]
