"""Upgrades that concern whole computations: their names and their order."""

from dataclasses import replace

from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.names import legal_name
from hlo_lab.rewrites.driver import Change, Rewritten, fresh_names

_RENAMED = "A name can no longer have brackets in it."
_MOVED = "A computation now has to be defined before it is called."


def upgrade_structure(module: Module) -> Rewritten:
    renamed = _renamed(module)
    ordered = _callees_first(renamed.module)
    return Rewritten(ordered.module, renamed.changes + ordered.changes)


def _renamed(module: Module) -> Rewritten:
    if not any("[" in name for name in (module.name, *module.computations)):
        return Rewritten(module, ())
    fresh, old = fresh_names(module), [each for each in module.definitions if "[" in each.name]
    names = {each.name: fresh(legal_name(each.name)) for each in old}

    def calling(each: Instruction) -> Instruction:
        for key, name in each.calls:
            if name in names:
                value = each.attributes[key].replace(name, names[name])
                each = replace(each, attributes=each.attributes.updated(**{key: value}))
        return each

    definitions = tuple(
        replace(x, name=names.get(x.name, x.name), instructions=tuple(map(calling, x.instructions)))
        for x in module.definitions
    )
    changes = [Change("legal-name", x.name, x.line, _RENAMED, x.name, names[x.name]) for x in old]
    name = legal_name(module.name)
    if name != module.name:
        changes.insert(0, Change("legal-name", module.name, None, _RENAMED, module.name, name))
    entry_name = names.get(module.entry_name, module.entry_name)
    module = replace(module, name=name, definitions=definitions, entry_name=entry_name)
    return Rewritten(module, tuple(changes))


def _callees_first(module: Module) -> Rewritten:
    """Computations that call each other stay as they are, for the check to report."""
    if len(module.computations) < len(module.definitions):
        return Rewritten(module, ())
    order: list[Computation] = []
    changes, seen = [], set()
    for first in module.definitions:
        pending: list[tuple[Computation, bool]] = [(first, False)]
        while pending:
            each, is_done = pending.pop()
            if is_done:
                order.append(each)
            elif each.name not in seen:
                seen.add(each.name)
                called = (name for x in each.instructions for _, name in x.calls)
                callees = filter(None, map(module.computations.get, called))
                pending += [(each, True), *((callee, False) for callee in callees)]
                if each is not first:
                    before, after = (
                        f"{each.name} {side} {first.name}" for side in ("below", "above")
                    )
                    changes.append(
                        Change("callee-first", each.name, each.line, _MOVED, before, after)
                    )
    return Rewritten(
        replace(module, definitions=tuple(order)) if changes else module, tuple(changes)
    )
