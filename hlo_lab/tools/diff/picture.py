"""A diff in the explorer: the second module, with the removed instructions beside it."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import chain

from hlo_lab.ir.cloning import FreshNames
from hlo_lab.ir.instruction import CALLS_ONE, Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.tools.diff.alignment import Block, blocks
from hlo_lab.tools.diff.result import Diff
from hlo_lab.viewer.explorer.overlays import Overlay, table_of
from hlo_lab.viewer.explorer.session import Session
from hlo_lab.viewer.explorer.subject import Subject

_HUES = {"added": "input", "removed": "error", "changed": "collective"}


class _Merged(Subject):
    def check(self) -> None:
        """The merged module is no program, so its faults would mislead."""
        self.is_checked = True

    @property
    def tally(self) -> str:
        return "a diff is not checked"


class DiffSession(Session):
    """It opens at the first difference. Each kind of change keeps its colour in every diff."""

    def __init__(self, diff: Diff) -> None:
        module, changes = merged(diff)
        super().__init__(_Merged(module))
        tables = {
            kind: table_of(self.subject, ((x, 1) for x, own in changes.items() if own == kind))
            for kind in _HUES
        }
        self.colour_by(Overlay(self.subject, "diff", tables, tuple(_HUES.values())))
        telling = (x for x in changes if module[x].opcode not in ("constant", "broadcast"))
        self.select(next(chain(telling, changes), ""))


def merged(diff: Diff) -> tuple[Module, Mapping[str, str]]:
    """Both modules as one, and the kind of change of each instruction that has one."""
    found, after = blocks(diff), diff.after
    new_names, new_callees = (
        _Names({x.name for x in after.instructions}),
        _Names(after.computations),
    )
    callees = {x.old.name: x.new.name if x.new else new_callees(x.old.name) for x in found if x.old}
    made = [_computation(each, new_names, callees) for each in found]
    module = replace(after, definitions=(*made[1:], made[0]), findings=())
    changes = {
        module.label(owner, each.name): line.change
        for block, owner in zip(found, made, strict=True)
        for line, each in zip(block.lines, owner.instructions, strict=True)
        if line.change and module.computations[owner.name] is owner
    }
    return module, changes


class _Names:
    """What was removed keeps its name, unless the second module uses that name."""

    def __init__(self, taken: Collection[str]) -> None:
        self._taken, self._fresh = taken, FreshNames(taken)

    def __call__(self, name: str) -> str:
        return self._fresh(f"{name}.removed" if name in self._taken else name)


def _computation(block: Block, new_names: _Names, callees: dict[str, str]) -> Computation:
    names = {
        x.old.name: x.new.name if x.new else new_names(x.old.name) for x in block.lines if x.old
    }
    instructions = tuple(x.new or _renamed(x.instruction, names, callees) for x in block.lines)
    whole = replace(block.computation, instructions=instructions)
    if block.new:
        return whole
    return replace(whole, name=callees[whole.name], root_name=names[whole.root_name])


def _renamed(each: Instruction, names: dict[str, str], callees: dict[str, str]) -> Instruction:
    links: dict[str, list[str]] = {}
    for key, name in each.calls:
        links.setdefault(key, []).append(f"%{callees.get(name, name)}")
    for name in each.control_predecessors:
        links.setdefault("control-predecessors", []).append(f"%{names.get(name, name)}")
    values = {
        key: f"{{{', '.join(some)}}}" if key not in CALLS_ONE else some[0]
        for key, some in links.items()
    }
    return replace(
        each,
        name=names[each.name],
        line=None,
        operands=tuple(names.get(name, name) for name in each.operands),
        attributes=each.attributes.updated(**values) if values else each.attributes,
    )
