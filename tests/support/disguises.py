"""Copies of a module that differ only in names and order. The benchmark of `diff` uses them too."""

import heapq
import random
import re
from dataclasses import replace

import hlo_lab as hl
from hlo_lab.ir.module import CALLS_MANY, CALLS_ONE


def disguised(module, seed=0, *, swaps_names=False):
    """The copy, and each instruction's new name by (computation, name).

    Each definition still comes before its uses, as XLA needs. With `swaps_names`, the old names are
    dealt out anew, so that every name misleads.
    """
    module, rng = hl.load(module).ir, random.Random(seed)

    def names_for(items, prefix):
        old = list(dict.fromkeys(x.name for x in items))
        new = old.copy() if swaps_names else [f"{prefix}.{n}" for n in range(len(old))]
        rng.shuffle(new)
        return dict(zip(old, new, strict=True))

    callees, definitions, found = names_for(module.definitions, "c"), [], {}
    for owner in _shuffled(module.definitions, _called_by, rng):
        names = names_for(owner.instructions, f"v{len(definitions)}")
        order = _shuffled(owner.instructions, lambda x: (*x.operands, *x.control_predecessors), rng)
        instructions = tuple(_renamed(x, names, callees) for x in order)
        name, root = callees[owner.name], names[owner.root_name]
        definitions.append(replace(owner, name=name, instructions=instructions, root_name=root))
        found |= {(owner.name, old): new for old, new in names.items()}
    entry = callees[module.entry_name]
    copy = replace(module, name="copy", definitions=tuple(definitions), entry_name=entry)
    return hl.load(copy), found


def _called_by(computation):
    return [name for x in computation.instructions for _, name in x.calls]


def _renamed(instruction, names, callees):
    values = {}
    for key in (*CALLS_ONE, *CALLS_MANY, "control-predecessors"):
        if key in instruction.attributes:
            table = names if key == "control-predecessors" else callees
            values[key] = re.sub(
                r"[^\s%,{}]+",
                lambda name, table=table: table.get(name[0], name[0]),
                instruction.attributes[key],
            )
    return replace(
        instruction,
        name=names[instruction.name],
        operands=tuple(names.get(name, name) for name in instruction.operands),
        attributes=instruction.attributes.updated(**values) if values else instruction.attributes,
    )


def _shuffled(items, dependencies, rng):
    places = {x.name: n for n, x in reversed(list(enumerate(items)))}
    waiting = [{places[name] for name in dependencies(x) if name in places} for x in items]
    users = [[] for _ in items]
    for user, needed in enumerate(waiting):
        for x in needed:
            users[x].append(user)
    ready, order = sorted((rng.random(), n) for n, x in enumerate(waiting) if not x), []
    while ready:
        order.append(done := heapq.heappop(ready)[1])
        for user in users[done]:
            waiting[user].remove(done)
            if not waiting[user]:
                heapq.heappush(ready, (rng.random(), user))
    in_cycles = [n for n, x in enumerate(waiting) if x]
    return [items[n] for n in order + rng.sample(in_cycles, len(in_cycles))]
