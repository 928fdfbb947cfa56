"""A diff in the explorer: the second module, with the removed instructions beside it."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import chain

from hlo_lab.ir.cloning import FreshNames, clone_instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.tools.diff.result import Aligned, Diff
from hlo_lab.viewer.explorer.overlays import Overlay, table_of
from hlo_lab.viewer.explorer.session import Session
from hlo_lab.viewer.explorer.subject import Subject

_HUES = {"added": "input", "removed": "error", "changed": "collective"}


class _Merged(Subject):
    """The merged module, as the explorer's subject."""

    def check(self) -> None:
        """The merged module is no program, so its faults would mislead."""
        self.is_checked = True

    @property
    def tally(self) -> str:
        return "a diff is not checked"


class DiffSession(Session):
    """An explorer of a diff. It opens at the first difference, and colours each kind of change."""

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
    found, after = diff._align(), diff.ir_after
    new_names = _Names({instruction.name for instruction in after.instructions})
    new_callees = _Names(after.computations)
    callees = {x.old.name: x.new.name if x.new else new_callees(x.old.name) for x in found if x.old}
    made = [_computation(pair, new_names, callees) for pair in found]
    module = replace(after, definitions=(*made[1:], made[0]), findings=())
    changes = {
        module.label(owner, instruction.name): line.change
        for pair, owner in zip(found, made, strict=True)
        for line, instruction in zip(pair.lines, owner.instructions, strict=True)
        if line.change and module.computations[owner.name] is owner
    }
    return module, changes


class _Names:
    """Names for what was removed: its own, unless the second module uses that name."""

    def __init__(self, taken: Collection[str]) -> None:
        self._taken, self._fresh = taken, FreshNames(taken)

    def __call__(self, name: str) -> str:
        return self._fresh(f"{name}.removed" if name in self._taken else name)


def _computation(pair: Aligned, new_names: _Names, callees: dict[str, str]) -> Computation:
    names = {
        x.old.name: x.new.name if x.new else new_names(x.old.name) for x in pair.lines if x.old
    }
    instructions = tuple(
        line.new or replace(clone_instruction(line.instruction, names, callees), line=None)
        for line in pair.lines
    )
    whole = replace(pair.computation, instructions=instructions)
    if pair.new:
        return whole
    return replace(whole, name=callees[whole.name], root_name=names[whole.root_name])
