"""A computation as a list of steps, with all decided that does not depend on values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from hlo_lab.analysis.dynamic_dimensions import DynamicDimensionInference, makes_static
from hlo_lab.analysis.liveness import Liveness
from hlo_lab.analysis.uses import Uses
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape, kind_of
from hlo_lab.ops.faults import Invalid, Unsupported
from hlo_lab.ops.numerics import converted, reinterpreted
from hlo_lab.ops.op import Family, Op, signature_of
from hlo_lab.ops.table import bind
from hlo_lab.values.dtypes import dtype_of

Place = tuple[Computation, Instruction]

# Between scalars, these leave the element as it is.
_SCALAR_IDENTITIES = ("broadcast", "reshape", "transpose", "reverse", "slice")


@dataclass(slots=True)
class Step:
    """One instruction, bound to its kernel."""

    owner: Computation
    instruction: Instruction
    op: Op
    kernel: Callable[..., Any]
    needs_machine: bool
    operands: tuple[str, ...]
    dtype: np.dtype[Any] | None
    """Of the result, if that is one array."""
    frees: tuple[str, ...] = ()
    """The values that no later step uses."""
    held: int = 0
    """The bytes of this computation's values that are live before the step."""
    needed: int = 0
    makes_static: bool = False
    """Whether it is a `set-dimension-size` that takes a size away."""


@dataclass
class Plan:
    """The steps of one computation, in the order in which they run."""

    parameters: tuple[str, ...]
    steps: list[Step]
    root: str
    owner: Computation


class Failure(Exception):
    """An instruction has no value. The message goes after its name."""

    def __init__(self, place: Place, code: str, message: str, *, is_overdue: bool = False) -> None:
        super().__init__(message)
        self.place, self.code, self.is_overdue = place, code, is_overdue
        self.calls: tuple[Place, ...] = ()


class Planner:
    """Makes each computation's plan once. With `keeps_dead`, dead code is computed too."""

    def __init__(self, module: Module, *, keeps_dead: bool) -> None:
        self.module, self._keeps_dead = module, keeps_dead
        self._plans: dict[str, Plan] = {}
        self._vectorised: dict[str, Plan | None] = {}
        self._liveness = Liveness(module)

    def plan(self, computation: Computation) -> Plan:
        """The plan of a computation. Raises `Failure` if an instruction does not fit its op."""
        if computation.name not in self._plans:
            self._plans[computation.name] = self._made(computation)
        return self._plans[computation.name]

    def vectorised(self, computation: Computation) -> Plan | None:
        """A plan that takes arrays in place of scalars, if the computation is elementwise."""
        if computation.name not in self._vectorised:
            plan = self._made(computation)
            steps = [_on_arrays(self, step) for step in plan.steps]
            plan.steps = [step for step in steps if step]
            self._vectorised[computation.name] = plan if all(steps) else None
        return self._vectorised[computation.name]

    def dynamic_axes(self, step: Step) -> list[set[int]]:
        """For each leaf of a result, the axes that are dynamic on any path through the module."""
        if step.owner.name not in self._size_flow.visited:
            return [set() for _ in step.op.shape.leaves()]
        return list(map(set, self._size_flow.sources(step.owner, step.instruction.name)))

    @cached_property
    def _size_flow(self) -> DynamicDimensionInference:
        return DynamicDimensionInference(Uses(self.module), keeps_full=True)

    def _made(self, computation: Computation) -> Plan:
        needed, steps = {computation.root_name}, []
        live = computation.by_name if self._keeps_dead else self._liveness.live(computation)
        for instruction in reversed(computation.instructions):
            if instruction.opcode != "parameter" and instruction.name in live:
                step = self.step(computation, instruction)
                step.makes_static = makes_static(computation, instruction)
                step.frees = tuple({*instruction.operands, instruction.name} - needed)
                needed.update(instruction.operands)
                steps.append(step)
        steps.reverse()
        held, sizes = 0, {}
        for step in steps:
            step.held = held
            if not step.op.is_opaque or step.op.family is Family.CONSTANT:
                sizes[step.instruction.name] = sum(leaf.byte_count for leaf in _stored(step.op))
                step.needed = _working_bytes(step.op)
            held += sizes.get(step.instruction.name, 0) - sum(sizes.get(n, 0) for n in step.frees)
        names = tuple(parameter.name for parameter in computation.parameters)
        return Plan(names, steps, computation.root_name, computation)

    def step(self, owner: Computation, instruction: Instruction) -> Step:
        """Binds one instruction to its kernel."""
        shapes = [owner.by_name[name].shape for name in instruction.operands]
        try:
            op = bind(instruction, shapes, self.module.computations)
        except Invalid as fault:
            raise Failure((owner, instruction), "run.invalid", str(fault)) from None
        op = op or _Unknown(instruction, shapes, {})
        is_array = isinstance(instruction.shape, ArrayShape) and not instruction.shape.is_token
        dtype = dtype_of(op.result.element_type) if is_array and not op.is_opaque else None
        kernel = cache(op.evaluate) if instruction.opcode == "constant" else op.evaluate
        needs_machine = signature_of(type(op)).needs_machine
        return Step(owner, instruction, op, kernel, needs_machine, instruction.operands, dtype)


class _Unknown(Op):
    """An opcode with no definition. It fails only if the run reaches it."""

    family = Family.OTHER

    def evaluate(self, *values: Any, **_: Any) -> Any:
        raise Unsupported(f"has the opcode {self.opcode}, which hlo-lab does not know")


def _stored(op: Op) -> list[ArrayShape]:
    """The leaves of the result, without a library's scratch space, which takes no memory here."""
    *rest, last = (*op.shape.leaves(),) or (ArrayShape("token"),)
    is_scratch = op.opcode == "custom-call" and rest and last.element_type in ("s8", "u8")
    return rest if is_scratch and last.rank == 1 else [*rest, last]


def _working_bytes(op: Op) -> int:
    """A kernel that computes makes 64-bit copies of what it reads and writes, and a few more."""
    results = _stored(op)
    own = sum(leaf.byte_count for leaf in results)
    if op.family is Family.CONSTANT or (op.moves and op.opcode != "gather"):
        return own
    leaves = [*results, *(leaf for shape in op.operands for leaf in shape.leaves())]
    if op.opcode == "gather":
        del leaves[1]
    widths = (16 if kind_of(leaf.element_type) == "complex" else 8 for leaf in leaves)
    copies = 8 if op.opcode in ("sort", "select-and-scatter") else 2
    return own + copies * sum(
        w * leaf.element_count for w, leaf in zip(widths, leaves, strict=True)
    )


def _on_arrays(planner: Planner, step: Step) -> Step | None:
    op = step.op
    leaves = [leaf for shape in (op.shape, *op.operands) for leaf in shape.leaves()]
    if any(leaf.rank for leaf in leaves):
        return None
    if op.opcode in _SCALAR_IDENTITIES:
        step.kernel = lambda x: x
    elif op.opcode == "bitcast":
        dtype = dtype_of(op.result.element_type)
        step.kernel = lambda x: reinterpreted(x, dtype).reshape(x.shape)
    elif op.is_call:
        callee = getattr(op, "to_apply" if op.opcode == "call" else "calls").computation
        if (inner := planner.vectorised(callee)) is None:
            return None
        step.kernel = lambda machine, *values: machine.follow(inner, values)
    elif op.opcode == "tuple-select" or not (
        op.family in (Family.ELEMENTWISE, Family.TUPLE)
        or op.opcode in ("constant", "copy", "bitcast-convert")
    ):
        return None
    return step


def as_declared(result: Any, shape: Shape) -> Any:
    """A kernel's result in the declared types. One array may come in a tuple, or not."""
    if isinstance(shape, TupleShape):
        results = result if isinstance(result, tuple) else (result,)
        return tuple(as_declared(*pair) for pair in zip(results, shape.elements, strict=True))
    if isinstance(result, tuple):
        (result,) = result
    leaf = next(shape.leaves())
    return None if leaf.is_token else converted(np.asarray(result), dtype_of(leaf.element_type))
