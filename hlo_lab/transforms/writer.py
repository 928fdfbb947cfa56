"""Writes small HLO expressions, such as sizes, indices and masks, and infers their shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from hlo_lab.ir.attributes import braced
from hlo_lab.ir.cloning import FreshNames
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape, compatible
from hlo_lab.ops.dynamic_dimensions import ARITHMETIC
from hlo_lab.transforms.driver import Emitter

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
        """Writes the origin itself. A change to None removes the attribute."""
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
        inner = Writer(self._fresh, self.origin, self._defined)
        names = [inner.write("parameter", x, literal=n) for n, x in enumerate(parameters)]
        root_name = body(inner, *names)
        self._defined.append(Computation(self._fresh(wanted), tuple(inner.instructions), root_name))
        return self._defined[-1].name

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
        if isinstance(x, int):
            x = self.write("constant", ArrayShape("s32"), literal=x)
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
