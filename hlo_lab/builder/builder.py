"""The public `Builder`, and its test of whether a value is constant."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.reference.run import interpret
from hlo_lab.backends.reference.settings import Reference
from hlo_lab.builder import recipes  # noqa: F401 (importing it enters the recipes)
from hlo_lab.builder.arguments import brief
from hlo_lab.builder.indexing import index
from hlo_lab.builder.methods import as_method, method_for
from hlo_lab.builder.operands import operand
from hlo_lab.builder.tape import (
    ANNOTATION_KEYWORDS,
    ProgramShape,
    Tape,
    allowed_name,
    computation_of,
    module_of,
    reached_from,
)
from hlo_lab.builder.value import Value
from hlo_lab.ir.module import Computation, Instruction
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.traversal import backward_slice
from hlo_lab.ir.tuple_tree import unflatten
from hlo_lab.ir.wording import count, did_you_mean
from hlo_lab.module import Module
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.op import OPCODES
from hlo_lab.ops.table import bind
from hlo_lab.ops.traits import IDENTITIES, traits_of

_EVALUATION_SECONDS = 600.0
# What XlaBuilder, jax.lax and NumPy call the ops whose names a close spelling would not find.
_KNOWN_AS = {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "remainder": "rem mod",
    "negate": "neg",
    "power": "pow",
    "maximum": "max",
    "minimum": "min",
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "log_plus_one": "log1p",
    "count_leading_zeros": "clz",
    "select": "where",
    "reduce": "sum",
    "dot": "matmul dot_general",
    "conditional": "cond switch",
    "convolution": "conv conv_general_dilated",
    "compare": "eq ne lt le gt ge",
}


class Builder:
    """Makes a module from Python, one op at a time.

    >>> b = Builder("demo")
    >>> x = b.parameter("f32[2,3]", name="x")
    >>> b.reduce(x * x + 1, 0, "add", [1]).shape
    f32[2]
    >>> m = b.build()

    There is a method for each opcode, with `_` for `-`, and after a word that Python reserves:
    `reduce_window`, `and_`, `while_`. Each infers the shape, and returns a value that has Python's
    operators. A wrong call raises `HloLabError` and changes nothing.

    An operand is a value, or else a number or an array, which takes the type of the value beside
    it. Attributes go by their names in HLO, as Python values or as HLO text. A computation is a
    function of values, a `Builder`, a `Module`, an opcode such as "add" or a direction such as
    "LT". Every method also takes `name`, and the keywords of `scope`. `axis`, `axes` and
    `dimension` stand for `dimensions`, and `dtype` for `element_type`.
    """

    def __init__(self, name: str = "module") -> None:
        self._tape = Tape(self)
        with self._tape.step("Builder"):
            self._name = allowed_name(name)

    @property
    def name(self) -> str:
        """The name of the modules that it builds."""
        return self._name

    def build(self, root: Any = None) -> Module:
        """A module with the parameters, what the root needs, and the ops that have effects.

        The builder stays as it is, so this can be called at any step.

        Args:
            root: A value, or a list or tuple of them. Left out, it is the last value added.
        """
        with self._tape.step("build", keeps=False):
            return Module(module_of(self._name, self._entry(root), self._tape.computations))

    def program_shape(self, root: Any = None) -> ProgramShape:
        """The shapes that `build(root)` takes and gives: `.parameters`, `.result` and `.names`."""
        with self._tape.step("program_shape", keeps=False):
            return ProgramShape.of(self._entry(root))

    def is_constant(self, value: Any) -> bool:
        """Whether the value depends on no parameter, and on no op such as `rng` or `infeed`.

        `evaluate` gives the value, or names what prevents it.
        """
        with self._tape.step("is_constant", keeps=False):
            return _Dependencies(self._tape, operand(self._tape, value)).obstacle() is None

    def evaluate(self, value: Any) -> Any:
        """A constant's value, from the reference interpreter: an array, or a tuple of them.

        Raises:
            HloLabError: It is not constant. The message names the parameter or op at fault.
        """
        tape = self._tape
        with tape.step("evaluate", keeps=False):
            needed = _Dependencies(tape, root := operand(tape, value))
            if obstacle := needed.obstacle():
                raise Invalid(f"needs a constant, but {root.name} depends on {obstacle}")
            module = module_of(self._name, needed.entry, tape.computations)
        done = interpret(module, [], Reference(), RunOptions(timeout=_EVALUATION_SECONDS))
        return unflatten(root.shape, done.run.outputs)

    @contextmanager
    def scope(
        self,
        op_name: str | None = None,
        *,
        op_type: str | None = None,
        sharding: str | None = None,
        frontend_attributes: Mapping[str, object] | None = None,
    ) -> Iterator[None]:
        """Attaches these to each op that is added in a `with` block.

        Args:
            op_name: For the metadata. Those of nested scopes and of a call are joined by `/`.
            op_type: For the metadata.
            sharding: HLO text, such as "{devices=[2,1]<=[2]}" or "{replicated}".
            frontend_attributes: Strings by name. Like the sharding, they go on the result of each
                call, and not on its implicit constants and broadcasts or in its computations.
        """
        tape, outer = self._tape, self._tape.annotations
        given = (op_name, op_type, sharding, frontend_attributes)
        with tape.step("scope"):
            inner = outer.within(dict(zip(ANNOTATION_KEYWORDS, given, strict=True)))
        tape.annotations = inner
        try:
            yield
        finally:
            tape.annotations = outer

    def __repr__(self) -> str:
        if not (added := self._tape.entry.instructions):
            return f"<Builder {self._name}: empty>"
        shape = ProgramShape.of(Computation(self._name, tuple(added), added[-1].name))
        return f"<Builder {self._name} {shape}: {count(len(added), 'instruction')}>"

    def _repr_mimebundle_(self, **options: object) -> dict[str, Any]:
        if not self._tape.entry.instructions:
            return {"text/plain": repr(self)}
        return self.build()._repr_mimebundle_(**options)

    def __getattr__(self, name: str) -> Callable[..., Value]:
        public = [member for member in dir(type(self)) if not member.startswith("_")]
        known = (f" Use {own}." for own, others in _KNOWN_AS.items() if name in others.split())
        close = next(known, "") or did_you_mean(name, public)
        raise AttributeError(f"A Builder has no method {name}.{close}")

    _index = as_method("index", index)

    def _entry(self, root: Any) -> Computation:
        tape = self._tape
        if tape.frame is not tape.entry:
            raise Invalid(f"cannot be called while the computation {tape.frame.name} is being made")
        if root is None and not tape.entry.instructions:
            raise Invalid(f"needs a value as the root, but {self._name} has none yet")
        if not isinstance(root, Value | list | tuple | None):
            raise Invalid(f"needs a value or a list of them as the root, but has {brief(root)}")
        given = tuple(root) if isinstance(root, list) else root
        name = (tape.last() if root is None else operand(tape, given)).name
        return computation_of(tape.entry.name, tape.entry.instructions, name, tape.computations)


class _Dependencies:
    """The instructions that a value depends on, seen through tuples and past data to sizes."""

    def __init__(self, tape: Tape, value: Value) -> None:
        self._callees = tape.computations
        self._by_name: dict[str, Instruction] = {}
        """For each instruction's name, the simplest instruction of the same value."""
        for instruction in tape.frame.instructions:
            operands = tuple(self._by_name[name].name for name in instruction.operands)
            self._by_name[instruction.name] = self._simplest(
                replace(instruction, operands=operands)
            )
        root = self._by_name[value.name].name
        # Two names can have one simplest instruction.
        distinct = {simplest.name: simplest for simplest in self._by_name.values()}
        whole = Computation("main", tuple(distinct.values()), root)
        self.entry = replace(whole, instructions=tuple(backward_slice(whole, [root])))

    def obstacle(self) -> str | None:
        """What keeps the value from being constant."""
        for parameter in self.entry.parameters:
            return f"parameter {parameter.literal} ({parameter.name})"
        for instruction in reached_from(self.entry, self._callees).instructions:
            if instruction.opcode != "parameter" and not traits_of(instruction).is_pure:
                name, opcode = instruction.name, instruction.opcode
                return f"{name}, and {opcode} is not a function of its operands"
        return None

    def _simplest(self, instruction: Instruction) -> Instruction:
        if instruction.opcode == "get-tuple-element":
            source = self._by_name[instruction.operands[0]]
            while source.opcode in IDENTITIES:
                source = self._by_name[source.operands[0]]
            if source.opcode == "tuple":
                return self._by_name[source.operands[int(instruction.attributes["index"])]]
        if instruction.opcode == "get-dimension-size":
            (axis,) = instruction.attributes.integers("dimensions") or ()
            return self._size(instruction, self._by_name[instruction.operands[0]], axis)
        return instruction

    def _size(self, asker: Instruction, of: Instruction, axis: int) -> Instruction:
        """Follows a dynamic size back, for as long as ops hand it on unchanged."""
        assert isinstance(of.shape, ArrayShape)
        if axis not in of.shape.dynamic:
            return Instruction(
                asker.name, "constant", asker.shape, literal=str(of.shape.dimensions[axis])
            )
        while True:
            operands = [self._by_name[name] for name in of.operands]
            shapes = [
                operand.shape for operand in operands if isinstance(operand.shape, ArrayShape)
            ]
            op = bind(of, shapes, self._callees) if len(shapes) == len(operands) else None
            if op is None or op.is_opaque:
                return asker
            dimensions = op.dynamic_dimensions(*shapes)
            size = dimensions.result(0, op.result.rank)[axis]
            if size and size.kind == "value":
                return operands[int(size.terms[0])]
            members = dimensions.members(shapes).get(size, []) if size else []
            sources = [(operands[n], at) for n, at in members if at in shapes[n].dynamic]
            if len(sources) != 1:
                return asker
            ((of, axis),) = sources


for _method in map(method_for, OPCODES):
    setattr(Builder, _method.__name__, _method)
