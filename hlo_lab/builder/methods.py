"""Makes a builder's method for each opcode: from its definition, unless it has a recipe."""

import inspect
import keyword
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from typing import Any, TypeVar

from hlo_lab.builder.annotations import NOTE_KEYWORDS
from hlo_lab.builder.applying import DEFAULTS, apply
from hlo_lab.builder.callees import is_computation
from hlo_lab.builder.constants import holds_values
from hlo_lab.builder.operands import listed
from hlo_lab.builder.tape import Tape
from hlo_lab.builder.value import Value
from hlo_lab.ir.instruction import CALLS_ONE
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.op import OPCODES, attributes_of, signature_of

Recipe = Callable[..., Value]
"""It takes the tape, then the user's arguments."""

_R = TypeVar("_R", bound=Recipe)
_BY_HAND: dict[str, Recipe] = {}
_COMMON = ("name", *NOTE_KEYWORDS)
_SYNONYMS = {
    "axis": "dimensions",
    "axes": "dimensions",
    "dimension": "dimensions",
    "dtype": "element_type",
}


def recipe(*opcodes: str) -> Callable[[_R], _R]:
    """Its docstring goes after the definition's."""

    def enter(function: _R) -> _R:
        _BY_HAND.update(dict.fromkeys(opcodes, function))
        return function

    return enter


def method_for(opcode: str) -> Callable[..., Value]:
    name = opcode.replace("-", "_") + "_" * keyword.iskeyword(opcode)
    function = _BY_HAND.get(opcode) or _derived(opcode)
    about = (inspect.cleandoc(each.__doc__ or "") for each in (OPCODES[opcode], function))
    return as_method(name, function, "\n\n".join(filter(None, about)))


def as_method(name: str, function: Recipe, about: str = "") -> Callable[..., Value]:
    """Adds what all methods share: the keywords for names and notes, and undoing a wrong call."""
    _, *parameters = inspect.signature(function).parameters.values()
    own = Signature([each.replace(annotation=each.empty) for each in parameters])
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
            tape.notes, before = tape.notes.within(common), len(tape.frame.instructions)
            result = function(tape, *arguments, **keywords)
            is_new = len(tape.frame.instructions) > before
            return tape.finish(common["name"]) if is_new else result

    whole = Signature([Parameter("self", Parameter.POSITIONAL_ONLY), *own.parameters.values()])
    vars(method)["__signature__"] = _with_keywords(whole, *_COMMON)
    method.__name__, method.__qualname__, method.__doc__ = name, f"Builder.{name}", about
    return method


def _with_keywords(signature: Signature, *keys: str) -> Signature:
    more = [Parameter(key, Parameter.KEYWORD_ONLY, default=None) for key in keys]
    return Signature(sorted([*signature.parameters.values(), *more], key=lambda each: each.kind))


def _derived(opcode: str) -> Recipe:
    signature = _signature(opcode)
    fixed = [each for each in signature.parameters.values() if each.kind is each.POSITIONAL_ONLY]

    def function(tape: Tape, /, *arguments: Any, **keywords: Any) -> Value:
        given = signature.bind(tape, *arguments, **keywords).arguments
        operands = [given.pop(each.name) for each in fixed][1:]
        attributes = given.pop("attributes", {})
        if "operands" in given:
            operands = sorted_out(tape, opcode, given.pop("operands"), given)
        return apply(tape, opcode, operands, given | attributes)

    vars(function)["__signature__"] = signature
    return function


def _signature(opcode: str) -> Signature:
    """After a fixed number of operands, the required attributes may go by position too."""
    definition, defaults = OPCODES[opcode], DEFAULTS.get(opcode, {})
    takes = signature_of(definition)
    hints = attributes_of(definition)
    is_fixed = takes.least == takes.most
    parameters = [Parameter("tape", Parameter.POSITIONAL_ONLY)]
    if is_fixed:
        names = list(inspect.signature(definition.infer).parameters)[1 : 1 + takes.least]
        names = [f"{each}_" if each in (*hints, "shape", *_COMMON) else each for each in names]
        parameters += [Parameter(each, Parameter.POSITIONAL_ONLY) for each in names]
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
    return Signature(sorted(parameters, key=lambda each: each.kind))


def sorted_out(
    tape: Tape, opcode: str, arguments: Sequence[Any], attributes: dict[str, Any]
) -> list[Any]:
    """Moves the computations among the arguments to `attributes`, and returns the operands, which
    may have come in a list."""
    definition, operands = OPCODES[opcode], []
    free = [k for k in attributes_of(definition) if k in CALLS_ONE and attributes.get(k) is None]
    for each in arguments:
        if free and is_computation(tape, each):
            attributes[free.pop(0)] = each
        else:
            operands.append(each)
    takes = signature_of(definition)
    if all(takes.arrays):
        return [value for each in operands for value in listed(each)]
    (first, *rest), lists = operands or [None], (list, tuple) if opcode == "tuple" else list
    is_list = isinstance(first, lists) and (holds_values(first) or not first or opcode == "tuple")
    return list(first or ()) if is_list and not rest and takes.most > 1 else operands
