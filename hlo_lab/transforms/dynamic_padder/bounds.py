"""Readies a module for XLA's own dynamic shapes, and says where those cannot be trusted.

XLA lets a size travel with its value, whatever shape is declared. StableHLO goes by the declared
type: it drops a size that is not declared, and rejects some bounds that no size stands behind. So
`<=` is put exactly where a size arrives, and each operand is given the size that its op uses.
"""

from collections.abc import Sequence
from dataclasses import replace

from hlo_lab.ir.attributes import braced
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import Shape, TupleShape
from hlo_lab.transforms.driver import S32
from hlo_lab.transforms.dynamic_padder.legality import why_illegal
from hlo_lab.transforms.dynamic_padder.site import Extent, Guard, Site, Value, bounded
from hlo_lab.transforms.dynamic_padder.walk import Walk
from hlo_lab.transforms.writer import Term, Writer


class Bounding(Walk):
    """Keeps XLA's dynamic shapes, and records the instructions that are not legal with them."""

    def __init__(self, module: Module, first_size: int) -> None:
        super().__init__(module, first_size)
        self.illegal: list[tuple[Computation, Instruction, str]] = []
        """Each with the rest of a sentence that starts with the instruction's name."""
        self.adapted: list[tuple[Computation, Instruction]] = []

    def declared(self, shape: Shape) -> Shape:
        return shape

    def widened(self, guard: Guard, name: str, shape: Shape) -> str:
        out = guard.out
        if _axes(out.shapes[name]) == _axes(shape):
            return name
        if isinstance(shape, TupleShape):
            pairs = zip(out.parts(name), shape.elements, strict=True)
            return out.bundle(*(self.widened(guard, *pair) for pair in pairs))
        (leaf,) = shape.leaves()
        for axis in sorted(set(leaf.dynamic) - set(out.array(name).dynamic)):
            name = _resized(out, name, axis, leaf.dimensions[axis], is_dynamic=True)
        return name

    def unknown(self, guard: Guard, operands: Sequence[Value]) -> Value:
        out, shape = guard.out, guard.out.origin.shape
        name = out.restate(shape, *(operand.name for operand in operands))
        return Value(name, tuple(_asked(out, name)))

    def apply(self, site: Site) -> str:
        out, instruction = site.out, site.out.origin
        if reason := why_illegal(site):
            self.illegal.append((site.guard.owner, instruction, reason))
        extents = (Extent({n: x.sizes[n] for n in x.dynamic}) for x in site.results)
        shape = bounded(instruction.shape, extents)
        if instruction.opcode == "set-dimension-size":
            return out.restate(shape, *(x.name for x in site.operands))
        names = [_fitted(site, number) for number in range(len(site.operands))]
        if _axes(shape) != _axes(instruction.shape) or names != [x.name for x in site.operands]:
            self.adapted.append((site.guard.owner, instruction))
        if instruction.opcode == "sort" and len({tuple(x.dynamic) for x in site.operands}) > 1:
            # What a static operand has past the real size then keeps its order.
            return out.restate(shape, *names, is_stable="true")
        return out.restate(shape, *names)

    def resizes(self, guard: Guard) -> None:
        # StableHLO folds a size that equals its bound, and XLA then takes it for static for good.
        reason = f"({guard.out.origin.opcode}) changes a real size"
        self.illegal.append((guard.owner, guard.out.origin, reason))


def _fitted(site: Site, number: int) -> str:
    """The operand with the sizes that the op uses of it."""
    x, given = site.operands[number], site.given[number].sizes
    name = x.name
    if site.repeated_axes(number):
        for axis in given:
            name = _resized(site.out, name, axis, x.shape.dimensions[axis], is_dynamic=False)
        name, given = site.broadcast(number, name), {}
    for axis, (size, bound) in enumerate(zip(x.sizes, x.shape.dimensions, strict=True)):
        if given.get(axis, bound) != size:
            name = _resized(site.out, name, axis, size, is_dynamic=size != bound)
    return name


def _resized(out: Writer, name: str, axis: int, size: Term, *, is_dynamic: bool) -> str:
    shape = out.array(name)
    axes = {*shape.dynamic, axis} if is_dynamic else set(shape.dynamic) - {axis}
    shape = replace(shape, dynamic=tuple(sorted(axes)))
    return out.write("set-dimension-size", shape, name, out.typed(size), dimensions=braced([axis]))


def _asked(out: Writer, name: str) -> list[Extent]:
    """The sizes that XLA gives to the dimensions that are declared dynamic."""
    if isinstance(out.shapes[name], TupleShape):
        return [extent for part in out.parts(name) for extent in _asked(out, part)]
    return [
        Extent(
            {n: out.write("get-dimension-size", S32, name, dimensions=braced([n])) for n in axes}
        )
        for axes in _axes(out.shapes[name])
    ]


def _axes(shape: Shape) -> list[tuple[int, ...]]:
    return [leaf.dynamic for leaf in shape.leaves()]
