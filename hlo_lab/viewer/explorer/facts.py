"""What a shape, a layout, a sharding, an opcode and a traced value are, in words."""

import inspect
import math

from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, Shape, TupleShape
from hlo_lab.ir.shardings import Sharding, shardings
from hlo_lab.ir.tiling import bytes_of, has_sound_layout, major_to_minor
from hlo_lab.ir.wording import byte_size, count, listing, shorten
from hlo_lab.ops.table import definition_of


def meaning(instruction: Instruction) -> str:
    """What an instruction's opcode does: the first paragraph of its definition's docstring."""
    definition = definition_of(instruction)
    if definition is None:
        return "hlo-lab does not know this opcode."
    return " ".join(
        (inspect.getdoc(definition) or "").partition("\n\n")[0].replace("`", "").split()
    )


def brief(shape: Shape, width: int, *, layout: bool = False) -> str:
    """A shape's text, cut to `width` characters.

    A loop's state can have thousands of elements, and as many users.
    """
    if isinstance(shape, TupleShape):
        shape = TupleShape(shape.elements[: width // 5])
    return shorten(shape.text(layout=layout), width)


def size_words(shape: Shape) -> str:
    """The bytes of a shape, and those with its tiles' padding if that adds any."""
    if any(UNBOUNDED in leaf.dimensions for leaf in shape.leaves()):
        return "unbounded"
    data, stored = bytes_of(shape, tiled=False), bytes_of(shape)
    words = f"at most {byte_size(data)}" if shape.is_dynamic else byte_size(data)
    return words if stored <= data else f"{words}; {byte_size(stored)} with its tiles' padding"


def layout_words(shape: Shape) -> str:
    """A layout's text, and what it means."""
    if not isinstance(shape, ArrayShape) or not shape.layout:
        return ""
    order = major_to_minor(shape)
    if not has_sound_layout(shape) or shape.rank < 2:
        return str(shape.layout)
    if order == tuple(range(shape.rank)):
        return f"{shape.layout}: row-major"
    if order == tuple(reversed(range(shape.rank))):
        return f"{shape.layout}: column-major"
    return f"{shape.layout}: dimension {order[-1]} varies fastest"


def sharding_words(text: str) -> str:
    """A sharding's text, and how it cuts and copies the array."""
    found = shardings(text) if text else None
    if not isinstance(found, Sharding) or not found.devices:
        return text
    cuts = [f"dimension {axis} into {n}" for axis, n in enumerate(found.tiles) if n > 1]
    copies = math.prod(size for kind, size in found.subgroups if kind == "replicated")
    words = [f"cuts {listing(cuts)}"] if cuts else []
    words += [f"each piece on {count(copies, 'device')}"] if copies > 1 else []
    return f"{text}: {'; '.join(words)}" if words else text
