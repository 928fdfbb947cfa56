"""Writes small HLO expressions, such as sizes, indices and masks, and infers their shapes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from hlo_lab.ir.attributes import braced
from hlo_lab.ir.cloning import FreshNames
from hlo_lab.ir.module import Computation, Instruction
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape, compatible
from hlo_lab.ops.dynamic_dimensions import ARITHMETIC
from hlo_lab.ops.rules import one_or_tuple
from hlo_lab.transforms.driver import S32, Emitter

Term = int | str
"""A number that is known already, or the name of an instruction."""

_NEUTRAL = {"add": 0, "multiply": 1, "divide": 1}


class Writer(Emitter):
    """An emitter that knows the shapes of what it has written, and writes no helper twice."""

    def __init__(self, fresh: FreshNames, origin: Instruction, defined: list[Computation]) -> None:
        super().__init__(fresh)
        self.origin = origin
        """The instruction that helpers are now written for."""
        self.shapes: dict[str, Shape] = {}
        self._defined = defined
        self._written: dict[object, str] = {}

    def array(self, name: str) -> ArrayShape:
        shape = self.shapes[name]
        assert isinstance(shape, ArrayShape)
        return shape

    def add(self, opcode: str, shape: Shape, *operands: str, **attributes: object) -> str:
        name = self.emit(self.origin, opcode, shape, *operands, **attributes)
        self.shapes[name] = shape
        return name

    def write(self, opcode: str, shape: Shape, *operands: str, **attributes: object) -> str:
        """As `add`, for an op whose value is the same each time."""
        key = (opcode, shape, operands, *attributes.items())
        if key not in self._written:
            self._written[key] = self.add(opcode, shape, *operands, **attributes)
        return self._written[key]

    def restate(self, shape: Shape, *operands: str, **changes: object) -> str:
        """Writes the origin again, on these operands. A change to None removes the attribute."""
        old = self.origin
        changes["control-predecessors"] = None
        if not compatible(shape, old.shape):
            changes["sharding"] = None
        attributes = old.attributes.without(*(k for k, v in changes.items() if v is None))
        if given := {key: value for key, value in changes.items() if value is not None}:
            attributes = attributes.updated(**given)
        self.instructions.append(
            replace(old, shape=shape, operands=operands, attributes=attributes)
        )
        self.shapes[old.name] = shape
        return old.name

    def define(self, wanted: str, parameters: Sequence[Shape], body: Callable[..., str]) -> str:
        """Adds a computation. `body` takes a writer and the parameters, and returns the root."""
        inner = Writer(self.fresh, self.origin, self._defined)
        names = [inner.write("parameter", x, literal=n) for n, x in enumerate(parameters)]
        root_name = body(inner, *names)
        self._defined.append(Computation(self.fresh(wanted), tuple(inner.instructions), root_name))
        return self._defined[-1].name

    def reducer(self, opcode: str, kind: str) -> str:
        """Adds a computation that applies a binary op to two scalars of this element type."""
        wanted, scalars = f"{self.origin.name}.{opcode}", [ArrayShape(kind)] * 2
        return self.define(wanted, scalars, lambda inner, a, b: inner.apply(opcode, a, b))

    def bundle(self, *parts: str) -> str:
        return self.write("tuple", TupleShape(tuple(self.shapes[x] for x in parts)), *parts)

    def parts(self, name: str) -> list[str]:
        """The elements of a tuple. An array is its own only part."""
        shape = self.shapes[name]
        if not isinstance(shape, TupleShape):
            return [name]
        elements = enumerate(shape.elements)
        return [self.write("get-tuple-element", x, name, index=n) for n, x in elements]

    def typed(self, x: Term, kind: str = "s32") -> str:
        """A term as an instruction of this element type."""
        if isinstance(x, int):
            x = self.write("constant", S32, literal=x)
        if (shape := self.array(x)).element_type == kind:
            return x
        return self.write("convert", ArrayShape(kind, shape.dimensions), x)

    def broadcast_to(self, x: str, dimensions: Sequence[int], axes: Sequence[int] = ()) -> str:
        shape = ArrayShape(self.array(x).element_type, tuple(dimensions))
        return self.write("broadcast", shape, x, dimensions=braced(axes))

    def reshaped(self, x: str, dimensions: Sequence[int]) -> str:
        return self.write("reshape", ArrayShape(self.array(x).element_type, tuple(dimensions)), x)

    def cut(self, x: str, axis: int, start: int, limit: int) -> str:
        shape = self.array(x)
        ranges = [(start, limit) if n == axis else (0, y) for n, y in enumerate(shape.dimensions)]
        result = ArrayShape(shape.element_type, tuple(b - a for a, b in ranges))
        text = ",".join(f"[{a}:{b}]" for a, b in ranges)
        return self.write("slice", result, x, slice=f"{{{text}}}")

    def concatenated(self, axis: int, *arrays: str) -> str:
        """Static arrays, joined along an axis."""
        first = self.array(arrays[0])
        dimensions = list(first.dimensions)
        dimensions[axis] = sum(self.array(array).dimensions[axis] for array in arrays)
        shape = ArrayShape(first.element_type, tuple(dimensions))
        return self.write("concatenate", shape, *arrays, dimensions=braced([axis]))

    def reduced(self, opcode: str, x: str, start: str, axes: Sequence[int]) -> str:
        shape = self.array(x)
        kept = tuple(size for axis, size in enumerate(shape.dimensions) if axis not in axes)
        result, reducer = (
            ArrayShape(shape.element_type, kept),
            self.reducer(opcode, shape.element_type),
        )
        return self.write("reduce", result, x, start, dimensions=braced(axes), to_apply=reducer)

    def comparator(self, arrays: Sequence[str], precedes: Callable[..., str]) -> str:
        """Adds a computation, with a body as in `define`, that takes two elements of each array."""
        scalars = [ArrayShape(self.array(x).element_type) for x in arrays for _ in range(2)]
        return self.define(f"{self.origin.name}.order", scalars, precedes)

    def stably_sorted(self, arrays: Sequence[str], axis: int, comparator: str) -> list[str]:
        shape = one_or_tuple([self.array(array) for array in arrays])
        options = {"dimensions": braced([axis]), "is_stable": "true", "to_apply": comparator}
        return self.parts(self.write("sort", shape, *arrays, **options))

    def size(self, x: str, axis: int) -> str:
        """The real size of a dimension."""
        return self.write("get-dimension-size", S32, x, dimensions=braced([axis]))

    def resized(self, x: str, axis: int, size: Term, *, is_dynamic: bool = True) -> str:
        """The array with another real size, and with that dimension declared dynamic or static."""
        shape = self.array(x)
        axes = {*shape.dynamic, axis} if is_dynamic else set(shape.dynamic) - {axis}
        shape = replace(shape, dynamic=tuple(sorted(axes)))
        return self.write(
            "set-dimension-size", shape, x, self.typed(size), dimensions=braced([axis])
        )

    def iota(self, dimensions: Sequence[int], axis: int) -> str:
        return self.write("iota", ArrayShape("s32", tuple(dimensions)), iota_dimension=axis)

    def apply(self, opcode: str, *terms: Term) -> str:
        """An elementwise op, in the type of the first term that has one."""
        operands = self._alike(terms)
        return self.write(opcode, self.array(operands[0]), *operands)

    def calculate(self, opcode: str, a: Term, b: Term) -> Term:
        """Arithmetic on sizes, done at once where it can be."""
        if isinstance(a, int) and isinstance(b, int):
            return ARITHMETIC[opcode](a, b)
        if b == _NEUTRAL.get(opcode) or (a == b and opcode in ("minimum", "maximum")):
            return a
        return b if a == _NEUTRAL.get(opcode) and opcode != "divide" else self.apply(opcode, a, b)

    def fold(self, opcode: str, terms: Sequence[Term], start: Term) -> Term:
        """As `calculate`, for any number of terms."""
        for term in terms:
            start = self.calculate(opcode, start, term)
        return start

    def compare(self, a: Term, direction: str, b: Term) -> str:
        operands = self._alike((a, b))
        shape = ArrayShape("pred", self.array(operands[0]).dimensions)
        return self.write("compare", shape, *operands, direction=direction)

    def all(self, first: str, *rest: str) -> str:
        for condition in rest:
            first = self.apply("and", first, condition)
        return first

    def select(self, where: str, a: Term, b: Term) -> str:
        operands = self._alike((a, b), self.array(where).dimensions)
        return self.write("select", self.array(operands[0]), where, *operands)

    def _alike(self, terms: Sequence[Term], dimensions: tuple[int, ...] = ()) -> list[str]:
        shapes = [self.array(x) for x in terms if isinstance(x, str)]
        kind = shapes[0].element_type if shapes else "s32"
        dimensions = max([dimensions, *(shape.dimensions for shape in shapes)], key=len)
        names = [self.typed(x, kind) for x in terms]
        return [
            x if self.array(x).rank == len(dimensions) else self.broadcast_to(x, dimensions)
            for x in names
        ]
