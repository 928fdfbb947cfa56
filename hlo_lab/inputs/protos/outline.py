"""What can be shown of a module's proto that XLA will not read: all but the ops' own attributes."""

import json
import re

from hlo_lab.inputs.protos.schema import ENUMS
from hlo_lab.inputs.protos.wire import Message
from hlo_lab.ir.attributes import Attributes
from hlo_lab.ir.cloning import legal_name
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, Layout, Shape, TupleShape
from hlo_lab.syntax.cursor import MAX_NESTING

_TYPES = {number: name.lower() for name, number in ENUMS["PrimitiveType"].items()}
_CALL_KEYS = {
    "while": ("body", "condition"),
    "select-and-scatter": ("select", "scatter"),
    "fusion": ("calls",),
}


def read_shape(proto: Message, depth: int = 0) -> Shape:
    """The shape of a `ShapeProto`, with no details of its layout but the order."""
    element_type = _TYPES.get(proto.integer("element_type"), "unknown")
    if element_type == "tuple":
        elements = proto.messages("tuple_shapes") if depth < MAX_NESTING - 1 else []
        return TupleShape(tuple(read_shape(element, depth + 1) for element in elements))
    sizes = tuple(max(size, UNBOUNDED) for size in proto.integers("dimensions"))
    flags = proto.integers("is_dynamic_dimension")[: len(sizes)]
    order = tuple(proto.message("layout").integers("minor_to_major"))
    layout = Layout(order) if order and sorted(order) == list(range(len(sizes))) else None
    return ArrayShape(element_type, sizes, tuple(n for n, on in enumerate(flags) if on), layout)


def entry_of(module: Message) -> Message | None:
    """The entry computation of a module's proto, by its name or else its id."""
    computations = module.messages("computations")
    by_name = [c for c in computations if c.text("name") == module.text("entry_computation_name")]
    by_id = [c for c in computations if c.integer("id") == module.integer("entry_computation_id")]
    return next(iter(by_name + by_id), None)


def outline(module: Message) -> Module | None:
    """A module of the whole instructions in a proto, made without XLA. None if it has none."""
    computations = module.messages("computations")
    callees = {proto.integer("id"): _name(proto) for proto in computations if proto.is_whole}
    definitions = tuple(filter(None, (_computation(proto, callees) for proto in computations)))
    if not definitions:
        return None
    entry, names = entry_of(module), [computation.name for computation in definitions]
    entry_name = _name(entry) if entry and _name(entry) in names else names[-1]
    return Module(_name(module), definitions, entry_name)


def _computation(proto: Message, callees: dict[int, str]) -> Computation | None:
    whole = [message for message in proto.messages("instructions") if message.is_whole]
    names = {message.integer("id"): _name(message) for message in whole}
    instructions = tuple(_instruction(message, names, callees) for message in whole)
    if not instructions:
        return None
    root_name = names.get(proto.integer("root_id")) if proto.payloads("root_id") else None
    return Computation(_name(proto), instructions, root_name or instructions[-1].name)


def _instruction(proto: Message, names: dict[int, str], callees: dict[int, str]) -> Instruction:
    opcode = re.sub(r"^(?![a-z])|[^a-z0-9\-]", "x", proto.text("opcode"))
    operands = tuple(names.get(n, f"id.{n}") for n in proto.integers("operand_ids"))
    called = [callees.get(n, f"id.{n}") for n in proto.integers("called_computation_ids")]
    keys = _CALL_KEYS.get(opcode, ("to_apply",))
    pairs: dict[str, object] = dict(zip(keys, called, strict=False))
    if len(called) > len(keys):
        pairs = {"called_computations": f"{{{', '.join(called)}}}"}
    metadata = proto.message("metadata")
    notes = [
        f"{key}={json.dumps(value, ensure_ascii=False)}"
        for key in ("op_name", "source_file")
        if (value := metadata.text(key))
    ]
    if notes:
        pairs["metadata"] = f"{{{' '.join(notes)} source_line={metadata.integer('source_line')}}}"
    number = str(abs(proto.integer("parameter_number")) % 10**9)
    literal = {"parameter": number, "constant": "{...}"}.get(opcode, "")
    shape = read_shape(proto.message("shape"))
    return Instruction(
        _name(proto), opcode, shape, () if literal else operands, Attributes.of(pairs), literal
    )


def _name(proto: Message) -> str:
    return legal_name(proto.text("name"))
