"""One step in words: where it is, what its instruction does, and what that gives."""

from dataclasses import replace
from typing import NamedTuple

from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import shorten
from hlo_lab.legacy.markup import printable
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.table import bind
from hlo_lab.syntax.printer import to_text
from hlo_lab.values.convert import leaves_of
from hlo_lab.viewer.explorer.facts import meaning
from hlo_lab.viewer.explorer.values import glance
from hlo_lab.viewer.stepper.timeline import Call, Timeline

_WIDEST = 240


class Told(NamedTuple):
    where: str
    text: str
    does: str
    gives: str


def told(timeline: Timeline, step: int) -> Told:
    module = timeline.trace.module
    if not (label := timeline.label(step)):
        return Told(module.entry_name, "", "Nothing has run yet.", "")
    each = module[label]
    where = " › ".join([module.entry_name, *map(_call, timeline.calls(step))])
    bare = to_text(replace(each, attributes=each.attributes.without("metadata")))
    parts = where, bare, _does(module, label), _gives(timeline, step)
    return Told(*(printable(shorten(part, _WIDEST)) for part in parts))


def _call(call: Call) -> str:
    turn = f", turn {call.turn:,} of {call.turns:,}" * (call.turns > 1)
    return f"{call.caller}{': ' * bool(call.caller)}{call.computation}{turn}"


def _does(module: Module, label: str) -> str:
    owner, each = module.find(label)
    try:
        op = bind(each, [owner.by_name[x].shape for x in each.operands], module.computations)
        if op:
            op.checked()
    except Invalid:  # An old spelling, which ran in today's form.
        op = None
    return (op.describe(*each.operands).replace("`", "") if op else "") or meaning(each)


def _gives(timeline: Timeline, step: int) -> str:
    label = timeline.label(step)
    if not timeline.is_kept(label, timeline.runs(label, step)):
        return "not kept"
    value = timeline.as_of(step)[label]
    pairs = zip(timeline.trace.module[label].shape.leaves(), leaves_of(value), strict=False)
    words = ", ".join(glance(*pair).removeprefix("= ") or "token" for pair in pairs)
    return f"({words})" if isinstance(value, tuple) else words
