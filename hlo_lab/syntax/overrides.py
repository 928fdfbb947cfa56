"""The shapes that XLA's parser takes from the operands, whatever the text declares."""

from collections.abc import Sequence

from hlo_lab.ir.shapes import ArrayShape, OmittedShape, Shape, TupleShape, compatible

OVERRIDDEN = frozenset(
    {"add-dependency", "after-all", "infeed", "outfeed", "recv", "recv-done", "send", "send-done"}
)
"""The opcodes for which it does so."""

_CONTEXT = ArrayShape("u32")
_TOKEN = ArrayShape("token")


def overriding_shape(opcode: str, declared: Shape, operands: Sequence[Shape]) -> Shape | None:
    """The shape that replaces the declared one. None if that stands, or if it cannot be told.

    The transfers of the earliest dumps have no tokens, match no case here, and keep their shapes.
    """
    implied: Shape
    match opcode, declared, operands:
        case ("after-all", _, _) | ("outfeed", _, [_, _]):
            implied = _TOKEN
        case "send-done", _, [TupleShape([_, _, _]) | OmittedShape()]:
            implied = _TOKEN
        case "add-dependency", _, [data, _]:
            implied = data
        case ("send", _, [data, _]) | ("recv", TupleShape([data, *_]), [_]):
            implied = TupleShape((data, _CONTEXT, _TOKEN))
        case ("recv-done", _, [TupleShape([data, _, _])]) | ("infeed", TupleShape([data, *_]), [_]):
            implied = TupleShape((data, _TOKEN))
        case _:
            return None
    parts = implied.elements if isinstance(implied, TupleShape) else ()
    if compatible(declared, implied) or any(isinstance(part, OmittedShape) for part in parts):
        return None
    return implied
