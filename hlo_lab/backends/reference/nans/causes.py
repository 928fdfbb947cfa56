"""Recognises the usual causes of a NaN or an infinity, from the element at which it was made.

Each rule goes by values and by how they were computed, and says only what those show.
"""

from __future__ import annotations

import cmath
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hlo_lab.backends.reference.nans.elements import (
    chosen,
    inputs_of,
    is_mean_square,
    is_narrow,
    is_saturated,
    is_square,
    largest_inputs,
    limits,
    uncast,
    walk,
    zeros_behind,
)
from hlo_lab.backends.reference.nans.origins import number
from hlo_lab.backends.reference.nans.propagation import moved_count
from hlo_lab.backends.reference.nans.replay import Element, History
from hlo_lab.ir.frames import Source
from hlo_lab.ir.wording import file_and_line
from hlo_lab.ops.numerics import native, type_info
from hlo_lab.ops.opcodes.indexing import Scatter
from hlo_lab.ops.opcodes.reduction import Reduce

_INVERSE_FUNCTION = re.compile(
    r"(?i)(?:^|[/_(])(a(?:rc)?(?:cosh|cos|sin|tanh)|erf_?inv)(?:_\d+|\))?$"
)
_TRIANGULAR = re.compile(r"trsm|triangular.?solve", re.IGNORECASE)
_ROOT_GRADIENT = re.compile(
    r"(?i)(?:sqrt|norm|std)\w*(?:grad|backward)|gradient_tape/.*(?:sqrt|norm)"
)
_SMALL_NUMBER = re.compile(r"(?<![\w.])\d+\.?\d*[eE]-\d+")
_PLUS_EPS = re.compile(r"\+ *[\w.]*(?<![a-z])eps(?:ilon)?\b", re.IGNORECASE)
_EIGENVECTORS = re.compile(r"jvp\(.*\bjit\((eigh?|svd)\)")
_EXPONENTIALS = ("exponential", "exponential-minus-one")
_CURED_BY_EPS = ("sqrt(0)", "pow(0)", "zero norm", "division", "log(0)")
_LOGS = ("log", "log-plus-one")


class Cause(NamedTuple):
    """A known cause."""

    name: str
    """The key of its cure."""
    sentence: str
    source: Source | None = None
    """The line at fault, if it is not that of the element."""


def recognise(element: Element, history: History) -> Cause | None:
    """Why an op made this element NaN or infinite, if it is one of the usual causes."""
    operands = inputs_of(element)
    if any(not cmath.isfinite(x.value) for x in operands) or element.opcode == "select":
        rules = _OF_NON_FINITE
    else:
        rules = _OF_FINITE
    found = next(filter(None, (rule(element, operands) for rule in rules)), None)
    if found and found.name in _CURED_BY_EPS and is_narrow(element):
        hint = f"An eps must not be too small for {element.element_type}, which rounds 1e-8 to 0"
        return found._replace(name="eps", sentence=f"{found.sentence}. {hint}")
    if found is None and rules is _OF_FINITE and _overflows(element):
        return _diverges(element, history) or _overflow(element)
    return found


def _at(element: Element, beside: Element | None = None) -> str:
    is_other = element.source and not (beside and beside.source == element.source)
    return f" at {file_and_line(element.source)}" if is_other else ""


def _zero_factor(element: Element, operands: list[Element]) -> Element | None:
    if element.opcode not in ("multiply", "divide", "dot"):
        return None
    factors = operands[:1] if element.opcode == "divide" else operands
    return next((x for x in factors if x.value == 0), None)


def _where_backward(element: Element, operands: list[Element]) -> Cause | None:
    if not (element.may_be_backward and cmath.isnan(element.value)):
        return None
    if (zero := _zero_factor(element, operands)) is None:
        return None

    def step(x: Element) -> list[Element]:
        # Without metadata, a sum of what a select chose may as well be a masked mean.
        return zeros_behind(x) if x.is_backward or (x.may_be_backward and not x.terms) else []

    for x in walk(zero, step):
        is_where = x.opcode == "select" and x.may_be_backward and "relu" not in x.scope.lower()
        if is_where and [uncast(y).opcode for y in chosen(x)] == ["constant"]:
            if not x.is_backward:
                sentence = f"The 0 is chosen by {x.name}, as in the backward pass of a `where`"
                return Cause("where", f"{sentence}, which still goes through the discarded branch")
            return Cause(
                "where",
                f"The `where`{_at(x)} discards this element, but the backward pass still goes "
                "through the branch that was not taken, and multiplies its gradient of 0 by a "
                "derivative that is not finite",
            )
    return None


def _masked_row(element: Element, operands: list[Element]) -> Cause | None:
    if element.opcode != "subtract" or [x.value for x in operands] != [-np.inf] * 2:
        return None

    def step(x: Element) -> list[Element]:
        return x.operands if x.opcode in ("maximum", "convert") else []

    if not any(x.opcode == "reduce maximum" for x in walk(operands[1], step)):
        return None
    return Cause(
        "masked row",
        "A row of a softmax is all masked: its maximum is -inf too, and is subtracted from it",
        element.source,
    )


def _empty_extreme(element: Element, operands: list[Element]) -> Cause | None:
    """The maximum of nothing is -inf, and the minimum inf."""

    def step(x: Element) -> list[Element]:
        return (
            chosen(x) if x.opcode == "select" else [y for y in x.operands if cmath.isinf(y.value)]
        )

    for x in (y for start in operands if cmath.isinf(start.value) for y in walk(start, step)):
        fold = x.op.to_apply.binary_opcode if isinstance(x.op, Reduce | Scatter) else None
        if fold in ("maximum", "minimum") and (x.value < 0) == (fold == "maximum"):
            what = "an empty segment" if x.opcode == "scatter" else "elements that are all masked"
            sentence = f"The {fold}{_at(x, element)} is over {what}, so it is {x.value}"
            return Cause("empty extreme", sentence, x.source)
    return None


def _zero_times(element: Element, operands: list[Element]) -> Cause | None:
    if element.is_backward or (zero := _zero_factor(element, operands)) is None:
        return None
    other = uncast(operands[operands[0] is zero])
    if other.opcode == "constant" and cmath.isinf(other.value):
        sentence = "An infinite mask is applied by multiplying, and 0 times infinity is NaN"
        return Cause("infinite factor", sentence, element.source)
    if other.opcode in _LOGS and cmath.isinf(other.value):
        deeper = _log_of_zero(other, other.operands)
        if deeper and deeper.name == "log(0)":
            return Cause("0 * log(0)", "This is 0 * log(0), which is NaN and not 0", other.source)
        return None
    is_mask = any(x.element_type == "pred" for x in walk(zero, zeros_behind))
    if is_mask and element.opcode != "divide":
        sentence = f"The mask{_at(element)} multiplies by 0, which removes no NaN and no infinity"
        return Cause("mask by product", sentence)
    return None


def _filled(element: Element, operands: list[Element]) -> Cause | None:
    """JAX reports a bad index, and a factorisation that failed, by selecting a NaN."""
    if element.opcode != "select" or not operands:
        return None
    other = operands[2 if operands[0].value else 1]
    if other.node and "potrf" in other.node.place[1].custom_call_target:
        return _not_positive_definite()
    assert element.node
    _, maker = element.node.operands[2 if operands[0].value else 1]
    while maker and maker.op and maker.op.opcode != "gather" and moved_count(maker.op) == 1:
        maker = maker.operands[0][1] if maker.operands else None
    if maker and maker.op and maker.op.opcode == "gather" and maker.operands:
        fault = maker.op.out_of_bounds(*(x for x, _ in maker.operands))
        if fault and "_where" not in element.scope:
            found = fault[1].removesuffix(", and is clamped")
            return Cause("index", f"An index that is out of range gives NaN: the gather {found}")
    return None


def _not_positive_definite() -> Cause:
    return Cause("cholesky", "The matrix is not positive definite, so it has no Cholesky factor")


def _matrix(element: Element, _: list[Element]) -> Cause | None:
    if not (node := element.node) or not all(
        np.isfinite(native(x)).all() for x, _ in node.operands
    ):
        return None
    name = node.place[1].custom_call_target or element.opcode
    if "cholesky" in name.lower() or "potrf" in name:
        return _not_positive_definite()
    matrix = next((x for x, _ in node.operands if x.ndim > 1), None)
    if _TRIANGULAR.search(name) and matrix is not None:
        own = native(matrix[element.index[: matrix.ndim - 2]])
        if (np.diagonal(own) == 0).any():
            return Cause("singular", "The matrix is singular: the solve divides by a pivot of 0")
    return None


def _outside_domain(element: Element, operands: list[Element]) -> Cause | None:
    if not (cmath.isnan(element.value) and operands) or isinstance(element.value, complex):
        return None
    x, opcode = operands[0], element.opcode
    if function := _INVERSE_FUNCTION.search(opcode) or _INVERSE_FUNCTION.search(element.scope):
        if (name := function[1].lower()).endswith("cosh"):
            return Cause("acosh", f"The argument of {name} is below 1")
        return Cause("acos", f"The argument of {name} is outside [-1, 1]")
    if opcode == "power" and x.value < 0:
        return Cause("negative base", "A negative base has no real power that is not whole")
    if opcode not in ("sqrt", "rsqrt", *_LOGS) or x.value >= 0:
        return None
    what = "logarithm" if opcode in _LOGS else "square root"

    def step(y: Element) -> list[Element]:
        is_plain = y.opcode in ("add", "convert", "divide", "multiply")
        parts = [z for z in y.operands if is_plain and not isinstance(z.value, complex)]
        constants = sum(uncast(z).opcode == "constant" for z in parts)
        return [z for z in parts if z.value < 0] if len(parts) - constants == 1 else []

    *_, last = walk(x, step)
    is_whole = type_info(last.array.dtype).kind not in ("float", "complex")
    factors = [y.value for y in last.operands] if last.opcode in ("add", "multiply") else []
    if is_whole and factors and min(factors) > 0:
        shown = f"{last.opcode}({', '.join(map(number, factors))}){_at(last, element)}"
        return Cause("wrap", f"It is negative because {shown} overflows {last.element_type}")
    if last.opcode == "subtract" and (parts := last.operands):
        if is_square(parts[1]) and is_mean_square(parts[0]):
            sentence = f"The variance{_at(last, element)} is negative: E[x²] - E[x]² cancels"
            return Cause(
                "variance", f"{sentence}, and only its rounding error is left", last.source
            )
        if is_square(parts[1]) and parts[0].value == 1:
            sentence = f"This is the {what} of 1 - x² with x outside [-1, 1], as in acos and asin"
            return Cause("acos", sentence)
        if not is_whole and -last.value <= 16 * float(limits(last).eps) * abs(parts[0].value):
            difference = f"{number(parts[0].value)} - {number(parts[1].value)}{_at(last, element)}"
            sentence = f"This is the {what} of {difference}, which is below 0 by a rounding error"
            return Cause("cancellation", sentence)
    return Cause("negative", f"A negative number has no real {what}")


def _lost_eps(zero: Element, user: Element) -> Cause | None:
    """An eps that is 0 in a narrow type. JAX leaves out the sum with it, so the text must tell."""
    for x in (*walk(zero, zeros_behind), user):
        if not (x.node and is_narrow(x)):
            continue
        tiny = float(limits(x).smallest_subnormal) / 2
        code = x.node.module.code_at(x.source).partition("#")[0]
        if user.opcode == "divide" and x.source == user.source and "/" in code:
            code = code.partition("/")[2]
        is_written = any(0 < float(literal) <= tiny for literal in _SMALL_NUMBER.findall(code))
        parts = x.operands if x.opcode in ("add", "maximum") else []
        is_cast = any(y.opcode == "convert" and 0 < abs(uncast(y).value) <= tiny for y in parts)
        if is_written or is_cast or _PLUS_EPS.search(code):
            sentence = f"The eps{_at(x, user)} is 0 in {x.element_type}"
            return Cause("eps", f"{sentence}, as any number below {tiny:.0e} is", x.source)
    return None


def _lost_zero(zero: Element, user: Element) -> Cause | None:
    """A zero that would be none with more range or precision."""
    if eps := _lost_eps(zero, user):
        return eps
    behind = list(walk(zero, zeros_behind))
    is_sum = any(x.opcode == "reduce add" for x in behind)
    for x in behind:
        operands = [y.value for y in x.operands]
        if x.opcode == "exponential" and operands == [-np.inf] and is_sum:
            return Cause("masked row", "A row of a softmax is all masked, so its sum is 0")
        is_lost = x.opcode in ("exponential", "logistic") and any(map(cmath.isfinite, operands))
        if is_lost and x.value == 0 and "jit(det)" in x.scope.replace("(_det", "(det"):
            return Cause("det", f"The 0 is a determinant{_at(x, user)} that underflows")
        if is_lost and x.value == 0:
            sentence = (
                f"The 0 comes from exp({number(operands[0])}){_at(x, user)}, which underflows"
            )
            return Cause("exp underflow", sentence, x.source if is_sum else None)
        if is_saturated(x):
            sentence = f"The 0 comes from a sigmoid or a softmax{_at(x, user)} that has saturated"
            return Cause("exp underflow", sentence)
        is_gap = x.opcode == "subtract" and operands == [1, 1] and is_square(x.operands[1])
        if is_gap and (tanh := x.operands[1].operands[0]).opcode == "tanh":
            return Cause("tanh", f"The 0 comes from a tanh{_at(tanh, user)} that has saturated")
        is_product = x.opcode in ("multiply", "convert") and operands and all(operands)
        if is_product and x.value == 0 and type_info(x.array.dtype).kind == "float":
            shown = f"{x.opcode}({', '.join(map(number, operands))}){_at(x, user)}"
            sentence = f"The 0 comes from {shown}, which underflows in {x.element_type}"
            return Cause("narrow underflow" if is_narrow(x) else "underflow", sentence)
    return None


def _log_of_zero(element: Element, operands: list[Element]) -> Cause | None:
    if element.opcode not in _LOGS or element.value != -np.inf or not operands:
        return None
    if function := _INVERSE_FUNCTION.search(element.scope):
        return Cause("acos", f"{function[1].lower()} is infinite at ±1")
    if "jit(slogdet)" in element.scope:
        return Cause("singular", "The matrix is singular, so its determinant is 0")
    lost = _lost_zero(operands[0], element) if element.opcode == "log" else None
    if lost:
        return lost._replace(sentence=f"log(0) is -inf. {lost.sentence}")
    return Cause("log(0)", "log(0) is -inf")


def _pole(element: Element, operands: list[Element]) -> Cause | None:
    """A division by zero, in any of its spellings."""
    opcode, values = element.opcode, [x.value for x in operands]
    if opcode in ("divide", "remainder") and values[1:] == [0]:
        zero = operands[1]
    elif values[:1] == [0] and (opcode == "rsqrt" or (opcode == "power" and values[1].real < 0)):
        zero = operands[0]
    else:
        return None
    lost = _lost_zero(zero, element)
    if lost and lost.name in ("eps", "masked row"):
        return lost
    if found := _EIGENVECTORS.search(element.scope):
        noun = "singular values" if found[1] == "svd" else "eigenvalues"
        sentence = f"Two {noun} are equal, and the derivative of their vectors divides by their gap"
        return Cause("eigenvalues", sentence)
    behind = list(walk(zero, zeros_behind))
    root = next((x for x in behind[:3] if x.opcode == "sqrt"), None)
    is_half = values[0] == 0.5 and operands[0].opcode == "constant"
    is_half &= "jvp" in element.scope or element.may_be_backward
    # PyTorch divides the gradient by twice the root.
    is_twice = zero.opcode == "multiply" and 2 in [x.value for x in zero.operands]
    if root and (
        is_half or (is_twice and element.may_be_backward) or _ROOT_GRADIENT.search(element.scope)
    ):
        sentence = "The derivative of a square root is infinite at 0, as for a norm or a std of 0"
        return Cause("sqrt(0)", sentence + (f". {lost.sentence}" if lost else ""))
    if opcode == "power":
        sentence = "0 to a negative power is infinite, as the derivative of x ** p is for p below 1"
        return Cause("pow(0)", sentence)
    if lost:
        return lost._replace(sentence=f"This divides by 0. {lost.sentence}")
    parts = zero.operands
    if (
        opcode == "rsqrt"
        and zero.opcode == "subtract"
        and parts
        and is_square(parts[1])
        and parts[0].value == 1
    ):
        return Cause("acos", "1 - x² is 0, so the derivative of acos or asin is infinite at ±1")
    if root or opcode == "rsqrt":
        return Cause(
            "zero norm", "This divides by a square root of 0, such as a norm or a std of 0"
        )
    total = uncast(zero)
    is_count = total.opcode == "reduce add" and total.terms and not total.terms[0].values.any()
    if is_count and not any(map(is_square, behind)):
        sentence = f"This divides by a sum{_at(total, element)} whose terms are all 0"
        return Cause("empty mask", f"{sentence}, as the mean over an empty mask does")
    if total.opcode == "scatter" and total.node and total.node.operands:
        updates = native(total.node.operands[-1][0])
        if (updates == 1).all():
            return Cause("empty mask", "This divides by the count of a segment that is empty")
    if element.is_backward:
        sentence = "The backward pass divides by 0, as the derivative of log(x) or 1 / x does at 0"
        return Cause("division", sentence)
    return Cause("division", "This divides by 0")


def _exp_overflow(element: Element, operands: list[Element]) -> Cause | None:
    if element.opcode not in _EXPONENTIALS or element.value != np.inf:
        return None
    limit = np.log(float(limits(element).max))
    return Cause("exp", f"exp overflows in {element.element_type} above {limit:.1f}")


def _overflows(element: Element) -> bool:
    """Whether an op with no pole gave a number that its type cannot hold."""
    arithmetic = ("add", "subtract", "multiply", "divide", "power", "convert", "dot", "convolution")
    if element.opcode not in (*arithmetic, "reduce add", "reduce multiply", "all-reduce"):
        return False
    if cmath.isinf(element.value):
        arrays = [x for x, _ in element.node.operands] if element.node else []
        is_whole = element.operands or element.terms
        return bool(is_whole) or all(np.isfinite(native(x)).all() for x in arrays)
    # A type with no infinity has NaN in its place.
    return element.opcode == "convert" and bool(element.operands)


def _overflow(element: Element) -> Cause:
    largest = float(limits(element).max)
    sentence = f"This overflows {element.element_type}, whose largest number is {largest:.5g}"
    if not is_narrow(element):
        return Cause("overflow", sentence)
    return Cause("narrow gradient" if element.is_backward else "narrow overflow", sentence)


def _diverges(element: Element, history: History) -> Cause | None:
    """The op's result grew geometrically in a loop, from what earlier iterations had computed."""
    for loop, now in element.node.loops if element.node else ():
        sizes: dict[int, float] = {}
        for loops, size in history:
            for number_then in (x.number for x in loops if x.loop is loop and x.number < now):
                sizes[number_then] = max(size, sizes.get(number_then, 0))
        grown = [size for size in sizes.values() if size]
        if len(grown) < 2 or grown[-1] < max(1e3 * grown[0], 10 * grown[(len(grown) - 1) // 2]):
            continue

        def is_earlier(x: Element, loop: object = loop, now: int = now) -> bool:
            loops = x.node.loops if x.node and x.opcode != "constant" else ()
            return any(y.loop is loop and y.number < now for y in loops)

        if any(map(is_earlier, walk(element, largest_inputs))):
            return Cause(
                "divergence",
                f"The loop diverges: this value grew from {grown[0]:.3g} to {grown[-1]:.3g} in "
                f"{len(sizes):,} iterations, and then overflowed {element.element_type}",
            )
    return None


_Rule = Callable[[Element, list[Element]], Cause | None]
_OF_NON_FINITE: tuple[_Rule, ...] = (
    *(_where_backward, _masked_row, _zero_times),
    *(_filled, _empty_extreme),
)
_OF_FINITE: tuple[_Rule, ...] = (
    *(_where_backward, _matrix, _outside_domain),
    *(_log_of_zero, _pole, _exp_overflow),
)
