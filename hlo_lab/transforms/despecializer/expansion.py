"""Rules that replace one instruction by several, working from its decoded op."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from hlo_lab.ir.attributes import braced
from hlo_lab.ir.module import Instruction
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape, compatible, kind_of
from hlo_lab.ir.wording import count
from hlo_lab.ops.custom_calls.library_call import LibraryCall
from hlo_lab.ops.faults import Invalid, Unsupported
from hlo_lab.ops.op import Op
from hlo_lab.ops.rules import shown
from hlo_lab.ops.table import bind, definition_of
from hlo_lab.transforms.driver import Rule, Scope, Unportable, rule
from hlo_lab.transforms.writer import Writer

Parts = Sequence[str | None]
"""The leading leaves of a library call's result. None, or one left out, is scratch space."""


class Expansion(Writer):
    """Writes what stands in for one instruction."""

    def __init__(self, old: Instruction, scope: Scope) -> None:
        super().__init__(scope.fresh, old, scope.callees)
        self.scope = scope
        self.shapes.update({name: scope.shapes[name] for name in old.operands})

    def array(self, name: str) -> ArrayShape:
        if not isinstance(shape := self.shapes[name], ArrayShape):
            raise Invalid(f"needs an array, but has {shown(shape)}")
        return shape

    def number(self, value: complex, like: str) -> str:
        """A scalar of the element type of `like`."""
        return self._scalar(value, self.array(like).element_type)

    def zeros(self, shape: Shape) -> str:
        if isinstance(shape, TupleShape):
            return self.bundle(*map(self.zeros, shape.elements))
        (leaf,) = shape.leaves()
        if leaf.is_token:
            return self.add("after-all", leaf)
        return self.broadcast_to(self._scalar(0, leaf.element_type), leaf.dimensions)

    def scaled(self, x: str, factor: complex) -> str:
        return x if factor == 1 else self.apply("multiply", x, self.number(factor, x))

    def transposed(self, x: str, order: Sequence[int]) -> str:
        if list(order) == sorted(order):
            return x
        shape = self.array(x)
        result = ArrayShape(shape.element_type, tuple(shape.dimensions[axis] for axis in order))
        return self.write("transpose", result, x, dimensions=braced(order))

    def reshaped(self, x: str, dimensions: Sequence[int]) -> str:
        shape = self.array(x)
        if shape.element_count != (wanted := math.prod(dimensions)):
            # XLA's parser would abort.
            raise Invalid(f"needs {count(wanted, 'element')} where it has {shown(shape)}")
        return x if shape.dimensions == tuple(dimensions) else super().reshaped(x, dimensions)

    def fold_axes(self, opcode: str, x: str, axes: Sequence[int]) -> str:
        """A reduction that starts from 0."""
        return self.reduced(opcode, x, self.number(0, x), axes)

    def coerced(self, x: str, shape: Shape) -> str:
        """Converts a value, which may be a tuple, to the element types of `shape`."""
        if compatible(self.shapes[x], shape):
            return x
        if isinstance(shape, TupleShape):
            pairs = zip(self.parts(x), shape.elements, strict=True)
            return self.bundle(*(self.coerced(*pair) for pair in pairs))
        (leaf,) = shape.leaves()
        return self.typed(x, leaf.element_type)

    def finished(self, result: str) -> Instruction:
        """Hands the helpers to the scope, and returns the instruction that takes the old name."""
        old = self.origin
        if not self.instructions or self.instructions[-1].name != result:
            self.add("get-tuple-element", self.shapes[result], self.bundle(result), index=0)
        *helpers, last = self.instructions
        self.scope.instructions += helpers
        kept = {key: old.attributes[key] for key in ("sharding",) if key in old.attributes}
        attributes = last.attributes.updated(**kept)
        return replace(last, name=old.name, shape=old.shape, attributes=attributes)

    def _scalar(self, value: complex, kind: str) -> str:
        text = repr(value)
        if kind_of(kind) == "complex":
            text = f"({value.real!r}, {value.imag!r})"
        elif kind_of(kind) != "float":
            text = str(int(value.real))
        return self.write("constant", ArrayShape(kind), literal=text)


def expands(
    *definitions: type[Op], opcodes: Sequence[str] = ()
) -> Callable[[Callable[..., str | None]], Rule]:
    """Makes a rule of a function of an op, an `Expansion` and the operands.

    The function returns the name of the result, or None to change nothing.
    """

    def make(function: Callable[..., str | None]) -> Rule:
        def apply(old: Instruction, scope: Scope) -> Instruction | None:
            if not issubclass(definition_of(old) or object, definitions):
                return None
            if not all(name in scope.shapes for name in old.operands):
                return None
            out = Expansion(old, scope)
            try:
                op = bind(old, [out.shapes[x] for x in old.operands], scope.module.computations)
                result = function(op, out, *old.operands)
            except (Invalid, Unsupported) as fault:
                raise Unportable(str(fault)) from None
            except (ArithmeticError, LookupError, TypeError, ValueError):
                # XLA takes the shapes of a custom-call on trust, so nothing has checked them.
                operands = shown(*(out.shapes[x] for x in old.operands))
                what = old.custom_call_target or old.opcode
                raise Unportable(
                    f"({what}) cannot give {shown(old.shape)} from {operands}"
                ) from None
            return None if result is None else out.finished(result)

        return replace(rule(*opcodes)(function), apply=apply)  # type: ignore[arg-type]

    return make


def expands_call(*definitions: type[LibraryCall]) -> Callable[[Callable[..., Parts | None]], Rule]:
    """As `expands`, for a function that returns `Parts`, which may be of wider types."""

    def make(function: Callable[..., Parts | None]) -> Rule:
        def whole(op: Any, out: Expansion, *operands: str) -> str | None:
            if not all(isinstance(x, ArrayShape) and not x.is_token for x in op.operands):
                raise op.misfit(f"takes arrays, but has {shown(*op.operands)}")
            if (parts := function(op, out, *operands)) is None:
                return None
            padded = [*parts, *[None] * len(op.leaves)]
            leaves = [_as_leaf(op, out, *pair) for pair in zip(padded, op.leaves, strict=False)]
            return out.bundle(*leaves) if isinstance(op.shape, TupleShape) else leaves[0]

        whole.__name__, whole.__doc__ = function.__name__, function.__doc__
        return expands(*definitions, opcodes=["custom-call"])(whole)

    return make


def unknown_form(op: LibraryCall, what: str) -> Unsupported:
    """The fault for a library call with an option that no rule covers."""
    return Unsupported(f"calls {op.custom_call_target} with {what}, which has no portable form")


def _as_leaf(op: LibraryCall, out: Expansion, part: str | None, leaf: ArrayShape) -> str:
    if part is None:
        return out.zeros(leaf)
    if out.array(part).dimensions != leaf.dimensions:
        raise op.misfit(f"gives {shown(out.array(part))} where {shown(leaf)} is declared")
    return out.typed(part, leaf.element_type)
