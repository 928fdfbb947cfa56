"""Ops that call computations."""

from typing import Any

from hlo_lab.builder.applying import apply
from hlo_lab.builder.call_sites import brief
from hlo_lab.builder.callees import Wanted, callee, is_computation
from hlo_lab.builder.constants import holds_values
from hlo_lab.builder.methods import recipe, sorted_out
from hlo_lab.builder.operands import array_operand, listed, operand, operands_of
from hlo_lab.builder.shapes import require_array
from hlo_lab.builder.tape import Tape
from hlo_lab.builder.value import Value
from hlo_lab.ir.shapes import kind_of
from hlo_lab.ir.wording import count
from hlo_lab.ops.faults import Invalid


def folded_operands(tape: Tape, operands: Any, initial: Any) -> list[Value]:
    arrays = listed(operands)
    is_many = holds_values(operands) and not isinstance(operands, Value)
    starts = list(initial) if is_many and isinstance(initial, list | tuple) else [initial]
    if len(starts) != len(arrays):
        found = f"{count(len(arrays), 'array')} and {brief(initial)}"
        raise Invalid(f"needs one initial value for each array, but has {found}")
    return operands_of(tape, "reduce", [*arrays, *starts])


@recipe("reduce")
def _reduce(
    tape: Tape,
    operands: Any,
    initial: Any,
    to_apply: Any,
    dimensions: Any = None,
    **attributes: Any,
) -> Value:
    """`b.reduce(x, 0, "add", [1])`; with no `dimensions`, all go. For several arrays, pass two
    lists: the computation gets all the totals so far, and then all the next elements."""
    values = folded_operands(tape, operands, initial)
    dimensions = range(require_array(values[0]).rank) if dimensions is None else dimensions
    own = {"dimensions": dimensions, "to_apply": to_apply}
    return apply(tape, "reduce", values, own | attributes)


@recipe("map")
def _map(tape: Tape, *operands: Any, to_apply: Any = None, **attributes: Any) -> Value:
    """`b.map([x, y], lambda a, b: a * b + 1)`. The computation may also come first."""
    own = {"dimensions": None, "to_apply": to_apply}
    values = operands_of(tape, "map", sorted_out(tape, "map", operands, own))
    own["dimensions"] = range(max((require_array(each).rank for each in values), default=0))
    return apply(tape, "map", values, own | attributes)


@recipe("sort")
def _sort(
    tape: Tape,
    *operands: Any,
    dimensions: Any = -1,
    to_apply: Any = None,
    is_stable: bool | None = None,
    **attributes: Any,
) -> Value:
    """`b.sort(x, 0)` or `b.sort([keys, values], lambda a, b, *_: a > b)`. With no comparator, the
    first operand rises, and floats are in total order: -0 before 0, and NaN after infinity."""

    def rising(a: Value, b: Value, *_: Value) -> Any:
        is_float = kind_of(require_array(a).element_type) == "float"
        return tape.builder.compare(a, b, "LT", type="TOTALORDER" if is_float else None)

    own = {"dimensions": dimensions, "is_stable": is_stable, "to_apply": to_apply}
    values = sorted_out(tape, "sort", operands, own)
    if len(values) > 1 and isinstance(values[-1], int):
        own["dimensions"] = values.pop()
    if own["to_apply"] is None and values:
        own["to_apply"] = rising
    return apply(tape, "sort", values, own | attributes)


@recipe("while")
def _while(
    tape: Tape, *arguments: Any, condition: Any = None, body: Any = None, **attributes: Any
) -> Value:
    """`b.while_(lambda i, x: i < 3, lambda i, x: (i + 1, x * 2), (0, x))`: the condition, the body
    and the first state. A function takes a tuple whole, or one argument for each element."""
    own = {"condition": condition, "body": body}
    states = sorted_out(tape, "while", arguments, own)
    if len(states) != 1:
        raise Invalid(f"needs one state, which may be a tuple, but has {len(states)}")
    return apply(tape, "while", states, own | attributes)


@recipe("conditional")
def _conditional(
    tape: Tape,
    selector: Any,
    *arguments: Any,
    true_computation: Any = None,
    false_computation: Any = None,
    branch_computations: Any = (),
) -> Value:
    """`b.conditional(p, if_true, if_false, x)` or `b.conditional(index, [f, g, h], x)`. There may
    be one operand for each branch, one that they share (a tuple, for several values), or none."""
    branches: list[Any] = []
    given = []
    for each in arguments:
        group = each if isinstance(each, list | tuple) and each else [each]
        if all(is_computation(tape, x) for x in group):
            branches += group
        else:
            given.append(each)
    is_list = isinstance(branch_computations, list | tuple)
    named = [true_computation, false_computation]
    named += branch_computations if is_list else [branch_computations]
    branches += [each for each in named if each is not None]
    if len(given) == 1 and isinstance(given[0], list) and len(given[0]) == len(branches):
        given = listed(given[0])
    if not branches or len(given) not in (0, 1, len(branches)):
        found = f"{count(len(branches), 'computation')} and {count(len(given), 'operand')}"
        raise Invalid(f"needs branches, with one operand for all or one for each, but has {found}")
    selector = array_operand(tape, selector)
    values = [operand(tape, each) for each in given or [()]]
    values *= len(branches) // len(values)
    names: list[str] = []
    for branch, value in zip(branches, values, strict=True):
        result = tape.computations[names[0]].root.shape if names else None
        names.append(callee(tape, "branch", branch, Wanted([value.shape], result)))
    attributes = {"branch_computations": f"{{{', '.join(f'%{name}' for name in names)}}}"}
    if require_array(selector).element_type == "pred" and len(names) == 2:
        attributes = {"true_computation": f"%{names[0]}", "false_computation": f"%{names[1]}"}
    return tape.add("conditional", [selector, *values], attributes)


@recipe("custom-call")
def _custom_call(
    tape: Tape,
    *operands: Any,
    custom_call_target: str | None = None,
    shape: Any = None,
    **attributes: Any,
) -> Value:
    """`b.custom_call("target", x, y, shape="f32[4]")`. `backend_config` may be a dict."""
    if custom_call_target is None and operands and isinstance(operands[0], str):
        custom_call_target, operands = operands[0], operands[1:]
    own = {"custom_call_target": custom_call_target, "shape": shape}
    return apply(
        tape, "custom-call", sorted_out(tape, "custom-call", operands, {}), own | attributes
    )
