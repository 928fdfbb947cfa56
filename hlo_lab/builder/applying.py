"""Adds any op of the table, from operands and attributes as a user gives them."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from hlo_lab.builder.annotations import NOTE_KEYWORDS
from hlo_lab.builder.callees import Wanted, callee, wanted_by
from hlo_lab.builder.encoding import encode, whole_numbers
from hlo_lab.builder.operands import broadcast_together, operands_of, require_unmixed
from hlo_lab.builder.shapes import require_array, shape_from, type_from
from hlo_lab.builder.tape import Tape
from hlo_lab.builder.value import Value
from hlo_lab.ir.diagnostics import Document
from hlo_lab.ir.instruction import CALLS_MANY, CALLS_ONE
from hlo_lab.ir.shapes import ArrayShape, Shape
from hlo_lab.ir.wording import listing
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.op import OPCODES, Family, attributes_of
from hlo_lab.ops.pointwise import Pointwise
from hlo_lab.ops.rules import array, others
from hlo_lab.syntax.parser import parse

_HINTS = ("indices_are_sorted", "unique_indices")
_PRECISION = ("operand_precision", "algorithm")
# What XLA takes but no shape rule or kernel need read, by opcode or family.
_UNREAD: dict[str, Sequence[str]] = {
    "gather": _HINTS[:1],
    "scatter": _HINTS,
    "sort": ("is_stable",),
    "topk": ("is_stable",),
    "scan": ("is_associative",),
    "call": ("is_composite",),
    "fusion": ("output_to_operand_aliasing",),
    "infeed": ("infeed_config",),
    "outfeed": ("outfeed_config", "outfeed_shape"),
    "async-start": ("async_execution_thread",),
    "dot": _PRECISION,
    "ragged-dot": _PRECISION[:1],
    "convolution": _PRECISION,
    "custom-call": (
        *("custom_call_has_side_effect", "api_version", "operand_layout_constraints", "schedule"),
        *("output_to_operand_aliasing", "called_computations", "to_apply", "literal", "window"),
        *("dim_labels", "feature_group_count", "batch_group_count", "padding_type"),
        "operand_precision",
    ),
    Family.COLLECTIVE: ("channel_id", "constrain_layout", "use_global_device_ids"),
    Family.TRANSFER: ("channel_id", "is_host_transfer"),
}
# Their rules take mixed types, which the builder passes on only if the result's is declared.
_MAY_WIDEN = ("dot", "ragged-dot", "convolution", "reduce", "reduce-window", "scatter")
# XLA needs these written out.
DEFAULTS = {"fusion": {"kind": "kLoop"}, "triangular-solve": {"transpose_a": "NO_TRANSPOSE"}}


def apply(
    tape: Tape,
    opcode: str,
    given: Sequence[Any],
    attributes: Mapping[str, Any],
    element_type: object = None,
) -> Value:
    """`attributes` may have `shape`. `element_type` is for an op that needs no more of one."""
    attributes = {key: each for key, each in attributes.items() if each is not None}
    shape = shape_from(attributes.pop("shape")) if "shape" in attributes else None
    definition = OPCODES[opcode]
    operands = operands_of(tape, opcode, given, shape)
    if issubclass(definition, Pointwise) and not definition.is_opaque and operands:
        operands = broadcast_together(tape, operands)
    shapes = [each.shape for each in operands]
    if opcode in _MAY_WIDEN and shape is None and element_type is None:
        require_unmixed(opcode, operands)
    pairs = {**DEFAULTS.get(opcode, {}), **attributes}
    texts = {key: _text(tape, opcode, key, pairs, shapes) for key in pairs}
    if shape is None and element_type is not None:
        hint = array(type_from(element_type), require_array(operands[0]).dimensions)
        return tape.add(opcode, operands, texts, shape=hint, is_hint=True)
    return tape.add(opcode, operands, texts, shape=shape)


def axes_of(given: Any, rank: int, what: str = "dimensions") -> list[int]:
    """A negative one counts from the end. One out of range is left for the op's rule to report."""
    return [axis + rank if -rank <= axis < 0 else axis for axis in whole_numbers(given, what)]


def _text(
    tape: Tape, opcode: str, key: str, attributes: Mapping[str, Any], shapes: Sequence[Shape]
) -> str:
    given, hints = attributes[key], attributes_of(OPCODES[opcode])
    if key not in hints and key not in (unread := _unread(opcode)):
        known = listing([*hints, *unread, "name", *NOTE_KEYWORDS], most=30)
        raise Invalid(f"has no attribute {key}; it takes {known}")
    if key in CALLS_ONE + CALLS_MANY:
        wanted = wanted_by(opcode, key, shapes)
        if opcode == "scan":
            wanted = _slices(attributes, shapes)
        if key in CALLS_ONE:
            return f"%{callee(tape, key, given, wanted)}"
        many = given if isinstance(given, list | tuple) else [given]
        return f"{{{', '.join(f'%{callee(tape, key, each, wanted)}' for each in many)}}}"
    if key == "dimensions" and shapes and isinstance(shapes[0], ArrayShape):
        given = axes_of(given, shapes[0].rank)
    return encode(key, given, hints.get(key))


def _slices(attributes: Mapping[str, Any], shapes: Sequence[Shape]) -> Wanted:
    """What a scan passes at each step."""
    arrays = [require_array(each) for each in shapes]
    end = len(arrays) - sum(whole_numbers(attributes.get("num_carries"), "num_carries"))

    def sliced(x: ArrayShape) -> ArrayShape:
        axes = axes_of(attributes.get("dimensions"), x.rank)
        return array(x.element_type, (x.dimensions[axis] for axis in others(x.rank, axes)))

    return Wanted([*map(sliced, arrays[:end]), *arrays[end:]])


@cache
def _unread(opcode: str) -> list[str]:
    definition = OPCODES[opcode]
    modules = (parse(Document(text=each.module_text())).module for each in definition.examples)
    uses = (each for module in modules if module for each in module.instructions)
    shown = [key for each in uses if each.opcode == opcode for key in each.attributes]
    known = [*_UNREAD.get(opcode, ()), *_UNREAD.get(definition.family, ()), *shown]
    hidden = {"sharding", "frontend_attributes", "metadata", *attributes_of(definition)}
    return [key for key in dict.fromkeys([*known, "backend_config"]) if key not in hidden]
