"""Conditions that many shape rules share. Each raises `Invalid` with what it expected and found."""

from collections.abc import Iterable, Sequence

from hlo_lab.ir.attributes import braced
from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, Kind, Shape, TupleShape, compatible, kind_of
from hlo_lab.ir.wording import count, listing, shorten
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.faults import Invalid

Kinds = tuple[Kind, ...]
INTEGER: Kinds = ("signed", "unsigned")
BITS: Kinds = ("pred", *INTEGER)
FLOAT: Kinds = ("float",)
INEXACT: Kinds = ("float", "complex")
NUMBER: Kinds = (*INTEGER, *INEXACT)
ANY: Kinds = ("pred", *NUMBER)

PRED = ArrayShape("pred")
S32 = ArrayShape("s32")
TOKEN = ArrayShape("token")


def shown(*shapes: Shape) -> str:
    """Shapes as a message shows them: without layouts, and cut if long."""
    return listing([shorten(shape.text(layout=False), 200) for shape in shapes]) or "none"


def array(element_type: str, dimensions: Iterable[int] = ()) -> ArrayShape:
    """A static array shape with no layout."""
    return ArrayShape(element_type, tuple(dimensions))


def one_or_tuple(shapes: Sequence[Shape]) -> Shape:
    """The shape itself if there is one, and otherwise a tuple of them."""
    return shapes[0] if len(shapes) == 1 else TupleShape(tuple(shapes))


def others(rank: int, *taken: Sequence[int]) -> list[int]:
    """The axes that are in none of these lists."""
    return [axis for axis in range(rank) if not any(axis in axes for axes in taken)]


def fits(a: int, b: int) -> bool:
    """Whether two sizes are equal, or either is unbounded."""
    return a == b or UNBOUNDED in (a, b)


def require_kind(x: ArrayShape, kinds: Kinds, what: str = "operands") -> None:
    """Requires an element type of one of these kinds."""
    if kind_of(x.element_type) not in kinds:
        words = [f"{kind} integer" if kind in INTEGER else kind for kind in kinds]
        wanted = " or ".join(words).replace("signed integer or unsigned integer", "integer")
        raise Invalid(f"needs {wanted} {what}, but has {shown(x)}")


def require_shape(found: Shape, wanted: Shape, what: str) -> None:
    """Requires a shape that is compatible with the wanted one."""
    if not compatible(found, wanted):
        raise Invalid(f"needs {shown(wanted)} as {what}, but has {shown(found)}")


def require_same_type(*shapes: ArrayShape) -> None:
    """Requires one element type in all the shapes."""
    for shape in shapes[1:]:
        if shape.element_type != shapes[0].element_type:
            found = f"{shown(shapes[0])} and {shown(shape)}"
            raise Invalid(f"needs operands of one element type, but has {found}")


def require_same_dimensions(*shapes: ArrayShape) -> None:
    """Requires the same dimensions in all the shapes."""
    for shape in shapes[1:]:
        if not compatible(array(shapes[0].element_type, shape.dimensions), shapes[0]):
            found = f"{shown(shapes[0])} and {shown(shape)}"
            raise Invalid(f"needs operands of the same dimensions, but has {found}")


def require_axes(axes: Sequence[int], x: ArrayShape, key: str = "dimensions") -> None:
    """Requires distinct dimensions of `x`."""
    for axis in axes:
        if not 0 <= axis < x.rank:
            has = f"dimensions 0 to {x.rank - 1}" if x.rank > 1 else "only dimension 0"
            has = has if x.rank else "no dimensions"
            raise Invalid(f"names dimension {axis} in {key}, but {shown(x)} has {has}", at=key)
    if len(set(axes)) < len(axes):
        raise Invalid(f"needs distinct dimensions in {key}, but has {braced(axes)}", at=key)


def require_one_axis(axes: Sequence[int], x: ArrayShape, key: str = "dimensions") -> int:
    """Requires exactly one dimension of `x`, and returns it."""
    if len(axes) != 1:
        raise Invalid(f"needs exactly one dimension in {key}, but has {braced(axes)}", at=key)
    require_axes(axes, x, key)
    return axes[0]


def require_one_per_axis(entries: Sequence[object], x: ArrayShape, key: str) -> None:
    """Requires as many entries as `x` has dimensions."""
    if len(entries) != x.rank:
        wanted = f"one entry in {key} for each of the {count(x.rank, 'dimension')} of {shown(x)}"
        raise Invalid(f"needs {wanted}, but has {len(entries)}", at=key)


def require_signature(
    callee: Callee, arguments: Sequence[Shape], result: Shape | None = None, key: str = "to_apply"
) -> Shape:
    """Requires that a callee take these arguments, and returns its result's shape."""
    parameters = callee.parameters
    if not compatible(TupleShape(parameters), TupleShape(tuple(arguments))):
        message = (
            f"passes {count(len(arguments), 'operand')} ({shown(*arguments)}) to {callee.name}, "
            f"which takes {count(len(parameters), 'parameter')} ({shown(*parameters)})"
        )
        if len(parameters) == len(arguments) > 2:
            pairs = enumerate(zip(arguments, parameters, strict=True))
            number, (a, b) = next((n, pair) for n, pair in pairs if not compatible(*pair))
            message += f": number {number} is {shown(a)}, not {shown(b)}"
        raise Invalid(message, at=key)
    if result is not None and not compatible(callee.result, result):
        wanted = f"{shown(result)}, not {shown(callee.result)}"
        raise Invalid(f"needs {callee.name} to return {wanted}", at=key)
    return callee.result


def require_reducer(callee: Callee, types: Sequence[str], key: str = "to_apply") -> list[str]:
    """Requires a callee that folds scalars of these types.

    Returns the types that it folds them in, which XLA lets be wider ones of the same kind.
    """
    own = [leaf.element_type for leaf in callee.result.leaves()]
    kinds = [["signed" if kind_of(t) in INTEGER else kind_of(t) for t in x] for x in (own, types)]
    scalars = [array(element_type) for element_type in (own if kinds[0] == kinds[1] else types)]
    is_wrapped = isinstance(callee.result, TupleShape)
    result = TupleShape(tuple(scalars)) if is_wrapped else one_or_tuple(scalars)
    require_signature(callee, scalars * 2, result, key)
    return [scalar.element_type for scalar in scalars]
