"""The rule that ties the `HloModule` line to the entry."""

from collections.abc import Iterator

from hlo_lab.checks.verifier.subject import Subject
from hlo_lab.ir.findings import Finding
from hlo_lab.ir.shapes import TupleShape, compatible
from hlo_lab.ops.rules import shown
from hlo_lab.syntax.shapes import shape_at


def entry_layout_faults(subject: Subject) -> Iterator[Finding]:
    module, entry = subject.module, subject.module.entry
    layout = module.attributes.get("entry_computation_layout", "")
    parameters, _, result = layout.removeprefix("{").partition("->")
    actual = TupleShape(tuple(each.shape for each in entry.parameters)), entry.root.shape
    for what, text, shape in zip(("takes", "returns"), (parameters, result), actual, strict=True):
        if (declared := shape_at(text)) and not compatible(declared, shape):
            message = (
                f"entry_computation_layout says that {entry.name} {what} {shown(declared)}, but it "
                f"{what} {shown(shape)}"
            )
            yield module.document.finding("verifier.header", "error", message, entry.line)
