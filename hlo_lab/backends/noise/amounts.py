"""Tells integers that measure something, such as counts, from those that name something."""

from collections.abc import Iterator

from hlo_lab.analysis.dataflow import Budget, Exhausted, Frame, Place
from hlo_lab.ir.module import Module
from hlo_lab.ir.shapes import ArrayShape, kind_of
from hlo_lab.ir.traversal import breadth_first
from hlo_lab.ops import traits

_ARITHMETIC = ("add", "subtract", "multiply", "negate", "abs", "minimum", "maximum", "clamp")
_MOVES = traits.DATA_MOVEMENT - traits.INDEXED
_KEEPS_AMOUNTS = (*_ARITHMETIC, *_MOVES, *traits.PRODUCTS, "convert", "select")
_FOLDS = ("reduce", "reduce-window", "all-reduce", "scatter")
_SOURCES = ("constant", "parameter")


def is_amount(module: Module, path: tuple[int, ...]) -> bool:
    """Whether an integer output is surely a count or a quantised float.

    A flipped decision moves such a number about as far on any backend. It may move an index, or
    what is looked up by one, anywhere.
    """
    try:
        output = Frame(module, module.entry, None, Budget()).root.at(path).source()
        return all(map(_is_known, breadth_first([output], _integer_operands)))
    except Exhausted:
        return False


def _is_known(place: Place) -> bool:
    is_array = isinstance(place.instruction.shape, ArrayShape)
    return is_array and not place.loop and place.opcode in (*_KEEPS_AMOUNTS, *_FOLDS, *_SOURCES)


def _integer_operands(place: Place) -> Iterator[Place]:
    for number, operand in enumerate(place.operands if _is_known(place) else ()):
        is_index = place.opcode == "scatter" and number == 1
        if not is_index and kind_of(operand.shape.element_type) in ("signed", "unsigned"):
            yield operand.source()
