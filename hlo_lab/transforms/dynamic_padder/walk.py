"""Takes sizes, as s32 scalars, beside their values through a module and all that it calls.

A computation that sizes reach takes one tuple and gives one: the values, then the `Extent` of
each dynamic array, then the fault. What becomes of each op on arrays is left to a subclass.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal

from hlo_lab.analysis.dataflow import small_constant
from hlo_lab.analysis.dynamic_dimensions import (
    DynamicDimensionInference,
    forwarded_leaves,
    has_dynamic_dimension_rule,
    nested,
)
from hlo_lab.analysis.uses import Uses
from hlo_lab.ir.cloning import fresh_names
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape
from hlo_lab.ir.traversal import breadth_first, callee_names, without_dead_computations
from hlo_lab.ops.op import Op
from hlo_lab.ops.opcodes.control import Call, Conditional, Fusion, While
from hlo_lab.transforms.driver import S32
from hlo_lab.transforms.dynamic_padder.site import (
    NO_FAULT,
    SIZE_OPCODES,
    SIZE_TARGETS,
    Extent,
    Guard,
    Site,
    Value,
    Watch,
    across_devices,
    bounded,
    measure,
)
from hlo_lab.transforms.writer import Term, Writer


@dataclass(frozen=True)
class _Callee:
    """A computation that was rewritten to take and return sizes."""

    name: str
    result: Shape
    """With `<=` where it gives a size."""
    packed: Shape
    can_fault: bool
    given: list[dict[int, Term]]
    """The sizes of each leaf of its arguments."""
    returned: list[dict[int, Term]]
    """The same for its result, with the bound for a static axis that is returned as dynamic."""


class Walk:
    """The rewrite of a module that passes sizes on, as a base for `Bounding` and `Lowering`.

    The module has passed the check, and has the signature of `static_boundary`. The parameters from
    number `first_size` on are sizes. The fault is added to its outputs.
    """

    def __init__(self, module: Module, first_size: int) -> None:
        self.watches: list[Watch] = []
        self._uses = Uses(module)
        self._flow = DynamicDimensionInference(self._uses, keeps_full=True)
        self._given = {parameter.name for parameter in module.entry.parameters[first_size:]}
        self._callees: dict[object, _Callee] = {}
        self._defined: list[Computation] = []
        self._sized = _with_sizes(module)

    def declared(self, shape: Shape) -> Shape:
        """How to write a shape that has `<=` where its value has a size."""
        raise NotImplementedError

    def apply(self, site: Site) -> str:
        """Writes an op whose sizes are known, and returns the name of the result."""
        raise NotImplementedError

    def unknown(self, guard: Guard, operands: Sequence[Value]) -> Value:
        """Writes an op that has a dynamic operand or result, and no rule for sizes."""
        raise NotImplementedError

    def widened(self, guard: Guard, name: str, shape: Shape) -> str:
        """A value as `shape`, which may have more dynamic axes than it has."""
        raise NotImplementedError

    def resizes(self, guard: Guard) -> None:
        """Learns that the loop or conditional being written gives a size that it did not get."""

    def rewritten(self) -> Module:
        """The module with its sizes as values, and the fault among its outputs."""
        module = self._uses.module
        out = Writer(fresh_names(module), module.entry.root, self._defined)
        guard = Guard(out, module.entry, self.watches)
        root_name = out.bundle(self._follow(guard, None).name, *guard.first_fault())
        entry = replace(module.entry, instructions=tuple(out.instructions), root_name=root_name)
        others = (x for x in module.definitions if x is not module.entry)
        return without_dead_computations(
            replace(module, definitions=(*others, *self._defined, entry))
        )

    def _follow(self, guard: Guard, arguments: Sequence[Value] | None) -> Value:
        owner, values = guard.owner, dict[str, Value]()
        for instruction, use in zip(owner.instructions, self._uses.of[owner.name], strict=True):
            guard.out.origin = instruction
            if arguments is not None and instruction.opcode == "parameter":
                values[instruction.name] = arguments[int(instruction.literal)]
            else:
                values[instruction.name] = self._step(
                    guard, use.op, [values[x] for x in instruction.operands]
                )
        guard.out.origin = owner.root
        return values[owner.root_name]

    def _step(self, guard: Guard, op: Op | None, operands: list[Value]) -> Value:
        instruction = guard.out.origin
        has_sizes = any(extent.sizes for x in operands for extent in x.extents)
        is_control = isinstance(op, Call | Fusion | While | Conditional)
        if is_control and (has_sizes or any(name in self._sized for _, name in instruction.calls)):
            return self._control(guard, op, operands)
        if op and (has_sizes or _is_sized(instruction)) and has_dynamic_dimension_rule(op):
            return self._flowed(guard, op, operands)
        extents: Sequence[Extent] | None = [Extent() for _ in instruction.shape.leaves()]
        if has_sizes:
            extents = _handed_on(op, operands) if op else None
        elif instruction.shape.is_dynamic and (op is None or instruction.opcode == "custom-call"):
            extents = None
        if extents is None:
            return self.unknown(guard, operands)
        shape = self.declared(bounded(instruction.shape, extents))
        return Value(guard.out.restate(shape, *(x.name for x in operands)), tuple(extents))

    def _flowed(self, guard: Guard, op: Op, operands: list[Value]) -> Value:
        out, owner, instruction = guard.out, guard.owner, guard.out.origin
        is_setter, is_given = instruction.opcode == "set-dimension-size", False
        if is_setter:
            is_given = owner is self._uses.module.entry and instruction.operands[1] in self._given
        numbers = (_number(owner, name) for name in instruction.operands)
        operands = [replace(x, number=n) for x, n in zip(operands, numbers, strict=True)]
        site = across_devices(measure(guard, op, operands, is_given))
        flags = dict.fromkeys(x.is_given for x in site.given if x.sizes and x.is_given != 0)
        first, *rest = [int(is_given)] if is_setter or not flags else flags
        flag = out.fold("maximum", rest, first)
        extents = (
            Extent({n: x.sizes[n] for n in x.dynamic}, flag, is_static)
            for x, is_static in zip(site.results, site.is_static, strict=True)
        )
        return Value(self.apply(site), tuple(extents))

    def _control(self, guard: Guard, op: Any, operands: list[Value]) -> Value:
        if isinstance(op, While):
            return self._loop(guard, op, operands[0])
        if isinstance(op, Conditional):
            return self._branch(guard, op, *operands)
        called = op.to_apply if isinstance(op, Call) else op.calls
        callee, packed = self._entered(guard, called.computation, operands, None)
        name = guard.out.add("call", callee.packed, packed, to_apply=callee.name)
        return self._unpack(guard, name, [callee.result])[0]

    def _branch(self, guard: Guard, op: Conditional, selector: Value, *values: Value) -> Value:
        out, shape = guard.out, self._flow.shape(guard.owner, guard.out.origin.name)
        pairs = zip(op.branches, values, strict=True)
        calls = [self._entered(guard, x.computation, [value], shape) for x, value in pairs]
        for callee, _ in calls:
            given = {size for sizes in callee.given for size in sizes.values()}
            if any(size not in given for sizes in callee.returned for size in sizes.values()):
                self.resizes(guard)
        names = [callee.name for callee, _ in calls]
        how = {"branch_computations": f"{{{', '.join(names)}}}"}
        if out.array(selector.name).element_type == "pred":
            how = {"true_computation": names[0], "false_computation": names[1]}
        arguments = (packed for _, packed in calls)
        name = out.add("conditional", calls[0][0].packed, selector.name, *arguments, **how)
        return self._unpack(guard, name, [shape])[0]

    def _loop(self, guard: Guard, op: While, state: Value) -> Value:
        out, shape = guard.out, self._flow.shape(guard.owner, guard.out.origin.name)
        body = self._callee(out, op.body.computation, (shape,), shape, "body")
        test = self._callee(out, op.condition.computation, (shape,), None, "condition")
        if body.returned != body.given:
            self.resizes(guard)
        start = self._pack(guard, [state], [shape], is_loop=True)
        end = out.add("while", body.packed, start, condition=test.name, body=body.name)
        (state,) = self._unpack(guard, end, [shape])
        if test.can_fault:
            # A condition returns a pred alone. A fault in it ends the loop, and is met again here.
            again = self._callee(out, op.condition.computation, (shape,), None)
            name = out.add("call", again.packed, end, to_apply=again.name)
            self._unpack(guard, name, [again.result])
        return state

    def _entered(
        self, guard: Guard, called: Computation, values: Sequence[Value], result: Shape | None
    ) -> tuple[_Callee, str]:
        """The computation to call, and its argument."""
        shapes = tuple(bounded(guard.out.shapes[x.name], x.extents) for x in values)
        return self._callee(guard.out, called, shapes, result), self._pack(guard, values, shapes)

    def _callee(
        self,
        caller: Writer,
        computation: Computation,
        shapes: tuple[Shape, ...],
        result: Shape | None,
        role: Literal["body", "condition", "call"] = "call",
    ) -> _Callee:
        key = (computation.name, shapes, result, role)
        if key in self._callees:
            return self._callees[key]
        found = []

        def body(out: Writer, parameter: str) -> str:
            guard = Guard(out, computation, self.watches)
            arguments, before = self._unpack(guard, parameter, shapes), guard.earlier
            root = self._follow(guard, arguments)
            shape = result or bounded(computation.root.shape, root.extents)
            name = (
                out.all(root.name, out.compare(guard.first_fault()[0], "EQ", 0))
                if role == "condition"
                else self._pack(guard, [root], [shape], is_loop=role == "body")
            )
            can_fault = bool(guard.tests) or guard.earlier != before
            given = [dict(extent.sizes) for value in arguments for extent in value.extents]
            found.append((shape, out.shapes[name], can_fault, given, _sizes(root, shape)))
            return name

        scalars = sum(2 * len(x.dynamic) + 1 for y in shapes for x in y.leaves() if x.dynamic)
        packed = TupleShape((*map(self.declared, shapes), *[S32] * (scalars + len(NO_FAULT))))
        name = caller.define(computation.name, [packed], body)
        self._callees[key] = _Callee(name, *found[0])
        return self._callees[key]

    def _pack(
        self, guard: Guard, values: Sequence[Value], shapes: Sequence[Shape], is_loop: bool = False
    ) -> str:
        """An axis that gains a size here stays static in a loop, and is dynamic after a branch."""
        names, scalars = [], list[Term]()
        for value, shape in zip(values, shapes, strict=True):
            names.append(self.widened(guard, value.name, shape))
            for extent, sizes in zip(value.extents, _sizes(value, shape), strict=True):
                if sizes:
                    scalars += sizes.values()
                    scalars += (
                        extent.is_static.get(axis, 0) if axis in extent.sizes else int(is_loop)
                        for axis in sizes
                    )
                    scalars.append(extent.is_given if extent.sizes else 0)
        return guard.out.bundle(*names, *map(guard.out.typed, scalars), *guard.first_fault())

    def _unpack(self, guard: Guard, name: str, shapes: Sequence[Shape]) -> list[Value]:
        parts = iter(guard.out.parts(name))
        names = list(islice(parts, len(shapes)))
        values = [
            Value(name, tuple(_extent(leaf, parts) for leaf in shape.leaves()))
            for name, shape in zip(names, shapes, strict=True)
        ]
        guard.earlier, guard.tests = list(parts), []
        return values


def _sizes(value: Value, shape: Shape) -> list[dict[int, Term]]:
    """For each leaf, the size of each axis that `shape` has as dynamic."""
    return [
        {axis: extent.sizes.get(axis, leaf.dimensions[axis]) for axis in leaf.dynamic}
        for extent, leaf in zip(value.extents, shape.leaves(), strict=True)
    ]


def _extent(leaf: ArrayShape, scalars: Iterator[str]) -> Extent:
    sizes = {axis: next(scalars) for axis in leaf.dynamic}
    is_static = {axis: next(scalars) for axis in leaf.dynamic}
    return Extent(sizes, next(scalars), is_static) if sizes else Extent()


def _handed_on(op: Op, operands: Sequence[Value]) -> list[Extent] | None:
    """An opaque op hands extents on as it would values."""
    pairs = zip(op.operands, operands, strict=True)
    return forwarded_leaves(op, [nested(shape, iter(x.extents)) for shape, x in pairs])


def _number(owner: Computation, name: str) -> int | None:
    is_size = owner.by_name[name].shape.text(layout=False) == "s32[]"
    known = small_constant(owner, name) if is_size else None
    return None if known is None else int(known)


def _is_sized(instruction: Instruction) -> bool:
    is_about_sizes = (
        instruction.opcode in SIZE_OPCODES or instruction.custom_call_target in SIZE_TARGETS
    )
    return is_about_sizes or instruction.shape.is_dynamic


def _with_sizes(module: Module) -> set[str]:
    """The computations that speak of sizes, or call one that does."""
    callers: dict[str, list[str]] = {name: [] for name in module.computations}
    for owner in module.definitions:
        for name in callee_names(module, owner):
            callers[name].append(owner.name)
    sized = (owner.name for owner, instruction in module.walk() if _is_sized(instruction))
    return set(breadth_first(sized, callers.__getitem__))
