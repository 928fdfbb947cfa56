"""Dynamic dimension inference: which dimensions have a real size, and which instruction set it.

A size travels with its value, whatever shape is declared on the way. A computation that is called
from several places counts as dynamic wherever any of its callers makes it so.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import chain, repeat
from typing import Any, NamedTuple

from hlo_lab.analysis.dataflow import small_constant
from hlo_lab.analysis.uses import Uses
from hlo_lab.ir.module import Computation, Instruction
from hlo_lab.ir.shapes import ArrayShape, Shape
from hlo_lab.ir.tuple_tree import flatten, unflatten
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions
from hlo_lab.ops.faults import Invalid, Unsupported
from hlo_lab.ops.op import Op, signature_of
from hlo_lab.ops.opcodes.control import Call, Conditional, Fusion, While
from hlo_lab.ops.table import with_dynamic


class Origin(NamedTuple):
    """The dimension at which a size starts."""

    computation: str
    instruction: str
    leaf: int
    axis: int


Sources = Mapping[int, frozenset[Origin]]
"""For each dynamic axis of an array, the origins that its size is computed from."""


class DynamicDimensionInference:
    """Infers the dynamic dimensions of every value of a module that has passed the check.

    A dimension that is set to its bound by a constant has no padding, and counts as static. With
    `keeps_full` it counts as dynamic if it is declared so, as it does for XLA's implicit broadcast.
    """

    def __init__(self, uses: Uses, *, keeps_full: bool = False) -> None:
        self._uses, self._keeps_full = uses, keeps_full
        # A value here is `Sources`, or a tuple of values.
        self._values: dict[str, dict[str, Any]] = {}
        self._arguments: dict[str, Any] = {}
        entry = uses.module.entry
        given = tuple(_declared(entry, parameter) for parameter in entry.parameters)
        self._has_grown = True
        while self._has_grown:
            self._has_grown = False
            self._fresh: set[str] = set()
            self._visit(entry, given)

    @property
    def computations(self) -> list[Computation]:
        """The computations that the entry reaches, apart from those applied to scalars."""
        return [owner for owner in self._uses.module.definitions if owner.name in self._values]

    @property
    def visited(self) -> Collection[str]:
        """The names of `computations`."""
        return self._values.keys()

    def sources(self, owner: Computation, name: str) -> list[Sources]:
        """The dynamic dimensions of an instruction's value, for each leaf."""
        return list(flatten(self._values[owner.name][name]))

    def shape(self, owner: Computation, name: str) -> Shape:
        """The declared shape, with `<=` exactly where a size can arrive."""
        axes = (tuple(sorted(sources)) for sources in self.sources(owner, name))
        return with_dynamic(owner.by_name[name].shape, axes)

    def _visit(self, computation: Computation, arguments: tuple[Any, ...]) -> Any:
        name = computation.name
        joined = _joined(self._arguments.get(name, arguments), arguments)
        if name in self._arguments and joined != self._arguments[name]:
            self._has_grown = True
        elif name in self._fresh:
            return self._values[name][computation.root_name]
        self._arguments[name] = joined
        self._fresh.add(name)
        values = self._values[name] = {}
        for instruction, use in zip(computation.instructions, self._uses.of[name], strict=True):
            if instruction.opcode == "parameter":
                values[instruction.name] = joined[int(instruction.literal)]
            else:
                operands = [values[operand] for operand in instruction.operands]
                values[instruction.name] = self._result(computation, instruction, use.op, operands)
        return values[computation.root_name]

    def _result(
        self, owner: Computation, instruction: Instruction, op: Op | None, values: list[Any]
    ) -> Any:
        if isinstance(op, Call | Fusion):
            return self._call(op.to_apply if isinstance(op, Call) else op.calls, *values)
        if isinstance(op, Conditional):
            return _joined(*map(self._call, op.branches, values[1:]))
        if isinstance(op, While):
            state = values[0]
            while (after := _joined(state, self._call(op.body, state))) != state:
                state = after
            self._call(op.condition, state)
            return state
        if op and (leaves := forwarded_leaves(op, values)) is not None:
            return nested(instruction.shape, iter(leaves))
        if op and not values and instruction.opcode != "custom-call":
            # No operand gives it a size, so a `<=` here has none behind it.
            return nested(instruction.shape, iter(()))
        if op and has_dynamic_dimension_rule(op):
            return self._propagated(owner, instruction, op, values)
        return _declared(owner, instruction)

    def _call(self, callee: Callee, *arguments: Any) -> Any:
        return self._visit(callee.computation, arguments)

    def _propagated(
        self, owner: Computation, instruction: Instruction, op: Op, values: list[Sources]
    ) -> Any:
        shapes = [
            replace(s, dynamic=tuple(sorted(x))) for s, x in zip(op.operands, values, strict=True)
        ]
        rule: DynamicDimensions = op.dynamic_dimensions(*shapes)
        of_label = {
            label: frozenset().union(*(values[number].get(axis, ()) for number, axis in members))
            for label, members in rule.members(shapes).items()
        }
        leaves = []
        for number, leaf in enumerate(instruction.shape.leaves()):
            sources = {}
            for axis, size in enumerate(rule.result(number, leaf.rank)):
                origins: frozenset[Origin] = frozenset()
                for term in size.leaves() if size else ():
                    if term.kind == "label":
                        origins |= of_label[term]
                    else:
                        here = Origin(owner.name, instruction.name, number, axis)
                        size_name = instruction.operands[term.terms[0]]
                        origins |= self._set_by(owner, size_name, here, leaf)
                if origins:
                    sources[axis] = origins
            leaves.append(sources)
        return nested(instruction.shape, iter(leaves))

    def _set_by(
        self, owner: Computation, name: str, here: Origin, leaf: ArrayShape
    ) -> frozenset[Origin]:
        """A size that is copied from another value keeps that one's origin."""
        size = owner.by_name[name]
        if size.opcode == "get-dimension-size":
            (sources,) = self.sources(owner, size.operands[0])
            if origins := sources.get(size.attributes.integer("dimensions") or 0):
                return origins
        is_bound = small_constant(owner, name) == leaf.dimensions[here.axis]
        is_kept = self._keeps_full and here.axis in leaf.dynamic
        return frozenset() if is_bound and not is_kept else frozenset([here])


def makes_static(owner: Computation, instruction: Instruction) -> bool:
    """Whether it sets a dimension to its bound by a constant, and declares it static."""
    if instruction.opcode != "set-dimension-size":
        return False
    (shape,), axis = instruction.shape.leaves(), instruction.attributes.integer("dimensions") or 0
    if axis in shape.dynamic:
        return False
    return bool(small_constant(owner, instruction.operands[1]) == shape.dimensions[axis])


def has_dynamic_dimension_rule(op: Op) -> bool:
    """Whether an op has a rule for the dynamic dimensions of its result, and can apply it."""
    takes_arrays = all(isinstance(shape, ArrayShape) for shape in op.operands)
    has_rule = type(op).dynamic_dimensions is not Op.dynamic_dimensions
    return has_rule and takes_arrays and not op.is_opaque


def forwarded_leaves(op: Op, values: list[Any]) -> list[Any] | None:
    """The leaves that an op such as `tuple` forwards. None if it does more than that.

    `values` has a stand-in for each leaf of each operand, and the op is evaluated on those.
    """
    if not (op.is_opaque and values) or signature_of(type(op)).needs_machine:
        return None
    try:
        found = list(flatten(op.evaluate(*values)))
    except (Invalid, Unsupported):
        return None
    kind: type = type(next(flatten(tuple(values)), {}))
    is_sound = len(found) == len(list(op.shape.leaves())) and all(type(x) is kind for x in found)
    return found if is_sound else None


def _declared(owner: Computation, instruction: Instruction) -> Any:
    leaves = (
        {
            axis: frozenset([Origin(owner.name, instruction.name, number, axis)])
            for axis in leaf.dynamic
        }
        for number, leaf in enumerate(instruction.shape.leaves())
    )
    return nested(instruction.shape, leaves)


def nested(shape: Shape, leaves: Iterator[Any]) -> Any:
    """The leaves, nested as the shape is. Any that are missing have no dynamic dimension."""
    return unflatten(shape, chain(leaves, repeat({})))


def _joined(*values: Any) -> Any:
    if isinstance(values[0], tuple):
        return tuple(map(_joined, *values))
    axes = {axis for sources in values for axis in sources}
    return {axis: frozenset().union(*(x.get(axis, ()) for x in values)) for axis in axes}
