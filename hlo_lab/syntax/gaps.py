"""What a module that was cut or abridged lacks, as far as its text can tell."""

import re
from collections.abc import Iterator

from hlo_lab.ir.findings import Finding
from hlo_lab.ir.instruction import AFTER_CALL_KEY
from hlo_lab.ir.module import Module
from hlo_lab.ir.shapes import TupleShape, compatible
from hlo_lab.syntax.shapes import shape_at

_CALLERS = frozenset(
    {"all-reduce", "all-reduce-start", "async-start", "call", "conditional", "custom-call"}
    | {"fusion", "map", "reduce", "reduce-scatter", "reduce-window", "scan", "scatter"}
    | {"select-and-scatter", "sort", "while"}
)
_CALLEE = re.compile(rf"{AFTER_CALL_KEY}%?+([^,]*+)")
_NUMBERED = re.compile(r"\.\d++$")


def undefined_callees(module: Module) -> Iterator[Finding]:
    known = {each.name for each in module.definitions}
    # Splitting the attributes of every instruction would double the time of a load.
    callers = [each.attributes.text for each in module.instructions if each.opcode in _CALLERS]
    if known.issuperset(_CALLEE.findall(",".join(callers))):
        return
    for owner, each in module.walk():
        if each.opcode in _CALLERS:
            for name in dict.fromkeys(name for _, name in each.calls if name not in known):
                message = f"{each.name} calls {name}, which is not defined in the module"
                yield module.finding(owner, each, "structure.callee", message)


def is_numbered(name: str) -> bool:
    """Whether a name ends in an id, as those that XLA makes up do: `add.12`."""
    return bool(_NUMBERED.search(name))


def lost_its_entry(module: Module) -> bool:
    """For a module with no ENTRY. People leave the word out, and XLA's printer never does."""
    layout = module.attributes.get("entry_computation_layout", "")
    parameters, _, result = layout.removeprefix("{").partition("->")
    if result:
        entry, declared = module.entry, [shape_at(parameters), shape_at(result)]
        actual = [TupleShape(tuple(each.shape for each in entry.parameters)), entry.root.shape]
        return any(a and not compatible(a, b) for a, b in zip(declared, actual, strict=True))
    # Before XLA printed that layout, it numbered the module and named the entry after it.
    last = module.entry_name
    if module.name == last:
        return False
    if is_numbered(module.name):
        return is_numbered(last) or "is_scheduled" in module.attributes
    # What the last computation does not reach was called by one that is gone.
    return is_numbered(last) and len(module.callers) + 1 < len(module.definitions)
