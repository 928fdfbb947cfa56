"""Questions about one element of a replayed run, and the ways back to what it came from."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from hlo_lab.backends.reference.nans.replay import Element
from hlo_lab.ops.numerics import type_info
from hlo_lab.values.dtypes import float_info

_MOST_VISITED = 200


def inputs_of(element: Element) -> list[Element]:
    """The operands of an elementwise op. For a sum or a dot, those of a term that is not finite."""
    if terms := element.terms:
        values = [x.values for x in terms]
        is_bad = np.any([~np.isfinite(x) for x in values], 0)
        is_nan = np.isnan(np.prod(values, 0))
        is_bad = is_nan if is_nan.any() else is_bad
        return [x[int(is_bad.argmax())] for x in terms] if is_bad.any() else []
    return element.operands


def walk(start: Element, step: Callable[[Element], list[Element]]) -> Iterator[Element]:
    """An element and those that `step` leads to, the nearest first."""

    def elements() -> Iterator[Element]:
        pending = deque([start])
        while pending:
            yield (element := pending.popleft())
            pending += step(element)

    return islice(elements(), _MOST_VISITED)


def chosen(select: Element) -> list[Element]:
    """The operand that a select took, if its operands are known."""
    operands = select.operands
    return [operands[1 if operands[0].value else 2]] if operands else []


def zeros_behind(element: Element) -> list[Element]:
    """The zeros that make an element zero."""
    opcode = element.opcode
    if opcode == "select":
        return chosen(element)
    if terms := element.terms:
        is_zero = np.any([x.values == 0 for x in terms], 0)
        return [x[0] for x in terms if x[0].value == 0] if is_zero.size and is_zero.all() else []
    operands = element.operands
    return [
        x for x in (operands[:1] if opcode in ("divide", "power") else operands) if x.value == 0
    ]


def uncast(element: Element) -> Element:
    """The same number before any change of type, and before a select chose it."""
    while element.opcode in ("convert", "select") and (operands := element.operands):
        element = chosen(element)[0] if element.opcode == "select" else operands[0]
    return element


def is_square(element: Element) -> bool:
    """Whether it is x * x or x ** 2."""
    if len(operands := element.operands) != 2:
        return False
    x, y = operands
    is_same = x.array is y.array and x.index == y.index
    return is_same if element.opcode == "multiply" else (element.opcode, y.value) == ("power", 2)


def limits(element: Element) -> Any:
    """The `finfo` of its type."""
    return float_info(element.array.dtype)


def is_narrow(element: Element) -> bool:
    """Whether its type has a much smaller range than f32, as f16 has."""
    return type_info(element.array.dtype).kind == "float" and limits(element).maxexp <= 16


def is_mean_square(element: Element) -> bool:
    """Whether it is a sum of squares, perhaps scaled."""

    def step(x: Element) -> list[Element]:
        is_scaling = x.opcode in ("divide", "convert", "multiply") and not is_square(x)
        return x.operands if is_scaling else []

    sums = (x.terms[0] for x in walk(element, step) if x.opcode == "reduce add" and x.terms)
    return any(is_square(uncast(terms[0])) for terms in sums if terms.values.size)


def is_saturated(element: Element) -> bool:
    """Whether it is 1 - p or p, where rounding has made the probability p exactly 1 or 0."""

    def is_probability(p: Element) -> bool:
        parts = p.operands
        if p.opcode != "divide" or not parts:
            return p.opcode == "logistic"
        is_sigmoid = parts[0].value == 1 and parts[1].opcode == "add"
        return any(
            x.opcode == "exponential" for x in (parts[1].operands if is_sigmoid else parts[:1])
        )

    operands = element.operands
    if element.opcode == "subtract" and [x.value for x in operands] == [1, 1]:
        return is_probability(uncast(operands[1]))
    return element.opcode == "divide" and is_probability(element) and operands[0].value == 1


def largest_inputs(element: Element) -> list[Element]:
    """The inputs that account for an element's magnitude."""
    if element.opcode == "select":
        return chosen(element)
    return sorted(largest_term(element) or element.operands, key=lambda x: abs(x.value))[-1:]


def largest_term(element: Element) -> list[Element]:
    """For a sum or a dot, the factors of the term of the greatest magnitude."""
    if not ((terms := element.terms) and terms[0].values.size):
        return []
    sizes = np.prod([np.abs(x.values.astype(np.complex128)) for x in terms], 0)
    return [x[int(sizes.argmax())] for x in terms]
