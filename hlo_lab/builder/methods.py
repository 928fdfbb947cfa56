"""Makes a `Builder` method for each opcode: from its definition, unless it has a recipe."""

import inspect
import keyword
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from inspect import Parameter, Signature
from typing import Any, TypeVar

from hlo_lab.builder.arguments import encode, shape_from, type_from, whole_numbers
from hlo_lab.builder.callees import Wanted, callee, is_computation, wanted_by
from hlo_lab.builder.operands import (
    broadcast_together,
    holds_values,
    listed,
    operands_of,
    require_unmixed,
)
from hlo_lab.builder.tape import ANNOTATION_KEYWORDS, Tape
from hlo_lab.builder.value import Value, require_array
from hlo_lab.ir.diagnostics import Document
from hlo_lab.ir.module import CALLS_MANY, CALLS_ONE
from hlo_lab.ir.shapes import ArrayShape, Shape
from hlo_lab.ir.wording import listing
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.op import OPCODES, Family, attributes_of, signature_of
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
_DEFAULTS = {"fusion": {"kind": "kLoop"}, "triangular-solve": {"transpose_a": "NO_TRANSPOSE"}}
Recipe = Callable[..., Value]
"""It takes the tape, then the user's arguments."""

_R = TypeVar("_R", bound=Recipe)
_RECIPES: dict[str, Recipe] = {}
_COMMON = ("name", *ANNOTATION_KEYWORDS)
_SYNONYMS = {
    "axis": "dimensions",
    "axes": "dimensions",
    "dimension": "dimensions",
    "dtype": "element_type",
}


def apply(
    tape: Tape,
    opcode: str,
    given: Sequence[Any],
    attributes: Mapping[str, Any],
    element_type: object = None,
) -> Value:
    """Adds an op of the table, from operands and attributes as a user gives them.

    `attributes` may have `shape`. `element_type` is for an op that needs no more of one.
    """
    attributes = {key: value for key, value in attributes.items() if value is not None}
    shape = shape_from(attributes.pop("shape")) if "shape" in attributes else None
    definition = OPCODES[opcode]
    operands = operands_of(tape, opcode, given, shape)
    if issubclass(definition, Pointwise) and not definition.is_opaque and operands:
        operands = broadcast_together(tape, operands)
    shapes = [operand.shape for operand in operands]
    if opcode in _MAY_WIDEN and shape is None and element_type is None:
        require_unmixed(opcode, operands)
    pairs = {**_DEFAULTS.get(opcode, {}), **attributes}
    texts = {key: _text(tape, opcode, key, pairs, shapes) for key in pairs}
    if shape is None and element_type is not None:
        hint = array(type_from(element_type), require_array(operands[0]).dimensions)
        return tape.add(opcode, operands, texts, shape=hint, is_hint=True)
    return tape.add(opcode, operands, texts, shape=shape)


def axes_of(given: Any, rank: int, what: str = "dimensions") -> list[int]:
    """Reads a list of axes.

    A negative one counts from the end. One out of range is left for the op's rule to report.
    """
    return [axis + rank if -rank <= axis < 0 else axis for axis in whole_numbers(given, what)]


def _text(
    tape: Tape, opcode: str, key: str, attributes: Mapping[str, Any], shapes: Sequence[Shape]
) -> str:
    given, hints = attributes[key], attributes_of(OPCODES[opcode])
    if key not in hints and key not in (unread := _unread(opcode)):
        known = listing([*hints, *unread, "name", *ANNOTATION_KEYWORDS], most=30)
        raise Invalid(f"has no attribute {key}; it takes {known}")
    if key in CALLS_ONE + CALLS_MANY:
        wanted = wanted_by(opcode, key, shapes)
        if opcode == "scan":
            wanted = _slices(attributes, shapes)
        if key in CALLS_ONE:
            return f"%{callee(tape, key, given, wanted)}"
        many = given if isinstance(given, list | tuple) else [given]
        return f"{{{', '.join(f'%{callee(tape, key, branch, wanted)}' for branch in many)}}}"
    if key == "dimensions" and shapes and isinstance(shapes[0], ArrayShape):
        given = axes_of(given, shapes[0].rank)
    return encode(key, given, hints.get(key))


def _slices(attributes: Mapping[str, Any], shapes: Sequence[Shape]) -> Wanted:
    """What a scan passes at each step."""
    arrays = [require_array(shape) for shape in shapes]
    end = len(arrays) - sum(whole_numbers(attributes.get("num_carries"), "num_carries"))

    def sliced(x: ArrayShape) -> ArrayShape:
        axes = axes_of(attributes.get("dimensions"), x.rank)
        return array(x.element_type, (x.dimensions[axis] for axis in others(x.rank, axes)))

    return Wanted([*map(sliced, arrays[:end]), *arrays[end:]])


@cache
def _unread(opcode: str) -> list[str]:
    definition = OPCODES[opcode]
    modules = (
        parse(Document(text=example.module_text())).module for example in definition.examples
    )
    uses = (instruction for module in modules if module for instruction in module.instructions)
    shown = [key for use in uses if use.opcode == opcode for key in use.attributes]
    known = [*_UNREAD.get(opcode, ()), *_UNREAD.get(definition.family, ()), *shown]
    hidden = {"sharding", "frontend_attributes", "metadata", *attributes_of(definition)}
    return [key for key in dict.fromkeys([*known, "backend_config"]) if key not in hidden]


def recipe(*opcodes: str) -> Callable[[_R], _R]:
    """Enters a function as the method of these opcodes. Its docstring follows the op's."""

    def enter(function: _R) -> _R:
        _RECIPES.update(dict.fromkeys(opcodes, function))
        return function

    return enter


def method_for(opcode: str) -> Callable[..., Value]:
    """Makes the `Builder` method of an opcode."""
    name = f"{opcode}_" if keyword.iskeyword(opcode) else opcode.replace("-", "_")
    function = _RECIPES.get(opcode) or _derived(opcode)
    about = (inspect.cleandoc(source.__doc__ or "") for source in (OPCODES[opcode], function))
    return as_method(name, function, "\n\n".join(filter(None, about)))


def as_method(name: str, function: Recipe, about: str = "") -> Callable[..., Value]:
    """Wraps a recipe with the keywords that all methods share, and the undoing of a wrong call."""
    _, *parameters = inspect.signature(function).parameters.values()
    own = Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    what = name.strip("_").replace("_", "-")

    def method(self: Any, /, *arguments: Any, **keywords: Any) -> Value:
        tape: Tape = self._tape
        common = {key: keywords.pop(key, None) for key in _COMMON}
        for synonym, key in _SYNONYMS.items():
            if synonym in keywords and key in own.parameters and key not in keywords:
                keywords[key] = keywords.pop(synonym)
        with tape.step(what):
            try:
                own.bind(*arguments, **keywords)
            except TypeError as error:
                raise Invalid(
                    f"is called as {name}{_with_keywords(own, 'name')}: {error}"
                ) from None
            tape.annotations, before = tape.annotations.within(common), len(tape.frame.instructions)
            result = function(tape, *arguments, **keywords)
            is_new = len(tape.frame.instructions) > before
            return tape.finish(common["name"]) if is_new else result

    whole = Signature([Parameter("self", Parameter.POSITIONAL_ONLY), *own.parameters.values()])
    vars(method)["__signature__"] = _with_keywords(whole, *_COMMON)
    method.__name__, method.__qualname__, method.__doc__ = name, f"Builder.{name}", about
    return method


def _with_keywords(signature: Signature, *keys: str) -> Signature:
    more = [Parameter(key, Parameter.KEYWORD_ONLY, default=None) for key in keys]
    return Signature(
        sorted([*signature.parameters.values(), *more], key=lambda parameter: parameter.kind)
    )


def _derived(opcode: str) -> Recipe:
    signature = _signature(opcode)
    fixed = [
        parameter
        for parameter in signature.parameters.values()
        if parameter.kind is parameter.POSITIONAL_ONLY
    ]

    def function(tape: Tape, /, *arguments: Any, **keywords: Any) -> Value:
        given = signature.bind(tape, *arguments, **keywords).arguments
        operands = [given.pop(parameter.name) for parameter in fixed][1:]
        attributes = given.pop("attributes", {})
        if "operands" in given:
            operands = split_arguments(tape, opcode, given.pop("operands"), given)
        return apply(tape, opcode, operands, given | attributes)

    vars(function)["__signature__"] = signature
    return function


def _signature(opcode: str) -> Signature:
    """After a fixed number of operands, the required attributes may go by position too."""
    definition, defaults = OPCODES[opcode], _DEFAULTS.get(opcode, {})
    takes = signature_of(definition)
    hints = attributes_of(definition)
    is_fixed = takes.least == takes.most
    parameters = [Parameter("tape", Parameter.POSITIONAL_ONLY)]
    if is_fixed:
        names = list(inspect.signature(definition.infer).parameters)[1 : 1 + takes.least]
        names = [f"{name}_" if name in (*hints, "shape", *_COMMON) else name for name in names]
        parameters += [Parameter(name, Parameter.POSITIONAL_ONLY) for name in names]
    else:
        parameters.append(Parameter("operands", Parameter.VAR_POSITIONAL))
    for key in hints:
        if key in ("shape", *_COMMON) or keyword.iskeyword(key):
            continue
        if hasattr(definition, key) or key in defaults or (key in CALLS_ONE and not is_fixed):
            default = getattr(definition, key, defaults.get(key))
            shown = default if isinstance(default, int | float | str | tuple) else None
            parameters.append(Parameter(key, Parameter.KEYWORD_ONLY, default=shown))
        else:
            kind = Parameter.POSITIONAL_OR_KEYWORD if is_fixed else Parameter.KEYWORD_ONLY
            parameters.append(Parameter(key, kind))
    parameters.append(Parameter("shape", Parameter.KEYWORD_ONLY, default=None))
    parameters.append(Parameter("attributes", Parameter.VAR_KEYWORD))
    return Signature(sorted(parameters, key=lambda parameter: parameter.kind))


def split_arguments(
    tape: Tape, opcode: str, arguments: Sequence[Any], attributes: dict[str, Any]
) -> list[Any]:
    """Moves computations from the arguments to `attributes`, and returns the operands.

    The operands may have come in a list.
    """
    definition, operands = OPCODES[opcode], []
    free = [k for k in attributes_of(definition) if k in CALLS_ONE and attributes.get(k) is None]
    for argument in arguments:
        if free and is_computation(tape, argument):
            attributes[free.pop(0)] = argument
        else:
            operands.append(argument)
    takes = signature_of(definition)
    if all(takes.arrays):
        return [value for group in operands for value in listed(group)]
    (first, *rest), lists = operands or [None], (list, tuple) if opcode == "tuple" else list
    is_list = isinstance(first, lists) and (holds_values(first) or not first or opcode == "tuple")
    return list(first or ()) if is_list and not rest and takes.most > 1 else operands
