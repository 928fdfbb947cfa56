"""What differs between the instructions that a matching has paired."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from hlo_lab.analysis.matching.computations import Matching
from hlo_lab.analysis.matching.graphs import NOWHERE, plain_attributes, plain_literal, plain_shape
from hlo_lab.analysis.matching.instructions import are_wired_alike
from hlo_lab.ir.module import CONTROL_PREDECESSORS, Instruction
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape

_LAYOUT = "entry_computation_layout"


@dataclass(frozen=True, slots=True)
class Edit:
    """One part of an instruction, or of a header, that differs."""

    part: str
    """"opcode", "shape", "operands", "value", "number", "root", or the key of an attribute."""
    old: str
    new: str
    """Empty where that side lacks the part."""
    detail: str = ""
    """For a shape, where it differs: "dimension 0 from 8 to 16"."""


def edited(matching: Matching, computation: int) -> Iterator[tuple[int, tuple[Edit, ...]]]:
    """The nodes of a computation of the first module that differ from their partners."""
    a = matching.a.graphs[computation]
    b = matching.b.graphs[matching.computations[computation]]
    partners = matching.instructions[computation]
    root_moved = partners[a.root] not in (NOWHERE, b.root)
    for x, y in enumerate(partners):
        if y == NOWHERE:
            continue
        old, new = a.instructions[x], b.instructions[y]
        edits = [] if a.forms[x] == b.forms[y] else list(_of_form(old, new))
        same_operands, same_controls = are_wired_alike(a, b, partners, x)
        if not same_operands:
            edits.append(Edit("operands", ", ".join(old.operands), ", ".join(new.operands)))
        if not same_controls:
            edits.append(_of_attribute(CONTROL_PREDECESSORS, old.attributes, new.attributes))
        if x in a.calls or y in b.calls:
            keys = _redirected(matching, a.calls.get(x, []), b.calls.get(y, []))
            edits += (_of_attribute(key, old.attributes, new.attributes) for key in keys)
        if root_moved and y == b.root:
            edits.append(Edit("root", a.computation.root_name, new.name))
        if edits:
            yield x, tuple(edits)


def of_headers(matching: Matching) -> Iterator[Edit]:
    """What differs in the attributes of the two modules, and of their paired computations."""
    old, new = matching.a.module.attributes, matching.b.module.attributes
    if _LAYOUT not in old or _LAYOUT not in new:  # XLA then takes it from the entry.
        old, new = old.without(_LAYOUT), new.without(_LAYOUT)
    yield from _of_attributes(old, new)
    for x, y in matching.computations.items():
        first, second = matching.a.graphs[x].computation, matching.b.graphs[y].computation
        if first.attributes.text != second.attributes.text:
            for edit in _of_attributes(first.attributes, second.attributes):
                yield Edit(f"{edit.part} of {second.name}", edit.old, edit.new)


def _of_form(old: Instruction, new: Instruction) -> Iterator[Edit]:
    if old.opcode != new.opcode:
        yield Edit("opcode", old.opcode, new.opcode)
    if places := list(_of_shape(plain_shape(old.shape), plain_shape(new.shape), "")):
        yield Edit("shape", str(old.shape), str(new.shape), ", ".join(places))
    if plain_literal(old.literal) != plain_literal(new.literal):
        yield Edit("number" if old.opcode == "parameter" else "value", old.literal, new.literal)
    yield from _of_attributes(old.attributes, new.attributes)


def _of_shape(old: Shape, new: Shape, where: str) -> Iterator[str]:
    match old, new:
        case _ if old == new:
            return
        case TupleShape(xs), TupleShape(ys) if len(xs) == len(ys):
            for index, (x, y) in enumerate(zip(xs, ys, strict=True)):
                yield from _of_shape(x, y, f"{where}element {index}: ")
        case TupleShape(xs), TupleShape(ys):
            yield f"{where}length from {len(xs)} to {len(ys)}"
        case ArrayShape(), ArrayShape():
            yield from (where + difference for difference in _of_array(old, new))
        case _:
            yield f"{where}kind of shape"


def _of_array(old: ArrayShape, new: ArrayShape) -> Iterator[str]:
    if old.element_type != new.element_type:
        yield f"element type from {old.element_type} to {new.element_type}"
    if old.rank != new.rank:
        yield f"rank from {old.rank} to {new.rank}"
        return
    sizes = (shape.text(layout=False).partition("[")[2][:-1].split(",") for shape in (old, new))
    for axis, (x, y) in enumerate(zip(*sizes, strict=True)):
        if x != y:
            yield f"dimension {axis} from {x} to {y}"
    if old.layout != new.layout:
        yield "layout"


def _of_attributes(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Edit]:
    first, second = plain_attributes(old), plain_attributes(new)
    keys = (key for key in first | second if first.get(key) != second.get(key))
    return (_of_attribute(key, old, new) for key in keys)


def _of_attribute(key: str, old: Mapping[str, str], new: Mapping[str, str]) -> Edit:
    return Edit(key, old.get(key, ""), new.get(key, ""))


def _redirected(
    matching: Matching, old: list[tuple[str, int]], new: list[tuple[str, int]]
) -> Iterator[str]:
    for key in dict(old + new):
        xs = [callee for attribute, callee in old if attribute == key]
        ys = [callee for attribute, callee in new if attribute == key]
        if len(xs) != len(ys) or not all(map(matching.is_same_callee, xs, ys)):
            yield key
