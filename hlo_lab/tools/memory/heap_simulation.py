"""Heap simulation: our estimate of a module's buffers, their live ranges and their reuse.

The instructions run in the order written, which in a scheduled module is XLA's. As in XLA's own
live ranges, a loop's condition and body, a call's and each branch stand once before their caller.
"""

import re
from collections.abc import Generator, Iterable, Sequence

from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import Shape, ShapeIndex, TupleShape
from hlo_lab.ir.tiling import bytes_of
from hlo_lab.ir.tuple_tree import flatten, subshapes, unflatten
from hlo_lab.ops import traits
from hlo_lab.ops.table import async_phase
from hlo_lab.tools.memory.buffers import Buffer, BufferAssignment, Kind

_MOST_STEPS = 1_000_000
"""Calls within calls can multiply a small module without end."""
_DONATED = re.compile(r"\((\d{1,9}),\s*+\{([\d,\s]{0,200}+)\}")

_Value = Buffer | tuple["_Value", ...]
_Run = Generator[tuple[Computation, Sequence[_Value]], _Value, _Value]
"""Yields each computation that it calls, and is sent what that returns."""


def is_scheduled(module: Module) -> bool:
    """Whether the order of its instructions is the order in which they run."""
    return module.attributes.get("is_scheduled") == "true"


def donated(module: Module) -> set[tuple[int, tuple[int, ...]]]:
    """The number of each parameter that an output may overwrite, and the place in it."""
    header = (module.attributes.get(key, "") for key in ("input_output_alias", "buffer_donor"))
    return {
        (int(number), tuple(map(int, re.findall(r"\d++", index))))
        for number, index in _DONATED.findall(" ".join(header))
    }


def simulate(module: Module, *, is_optimised: bool) -> BufferAssignment:
    """Estimates a module's buffer assignment.

    Before optimisation, it allows for the simplest things that XLA will do.
    """
    simulator = _Simulator(module, is_optimised)
    parameters = module.entry.parameters
    arguments = [simulator.fresh(module.entry, parameter, "argument") for parameter in parameters]
    outputs = dict.fromkeys(flatten(simulator.run(module.entry, arguments)))
    found, given = simulator.found, donated(module)
    for buffer in found.buffers:
        if buffer in outputs and buffer.kind == "temporary":
            buffer.kind = "output"
    donors = [
        leaf
        for parameter, value in zip(parameters, arguments, strict=True)
        for leaf in flatten(value)
        if (parameter.parameter_number, leaf.index) in given and leaf not in outputs
    ]
    replaced = _donate(donors, [output for output in outputs if output.kind == "output"])
    for buffer in found.buffers:
        if buffer.kind != "temporary" and buffer not in replaced:
            buffer.end = len(found.schedule) - 1
    _overwrite(simulator.overwrites)
    if len(found.schedule) > _MOST_STEPS:
        found.notes.append(f"After {_MOST_STEPS:,} steps, calls count only by their results.")
    return found


class _Simulator:
    """Steps through a module, and notes where each buffer is defined and last used."""

    def __init__(self, module: Module, is_optimised: bool) -> None:
        self.found = BufferAssignment()
        self.overwrites: list[tuple[Buffer, list[Buffer]]] = []
        """Each result that could be written over one of some operands."""
        self._module, self._is_optimised = module, is_optimised
        self._constants: dict[int, _Value] = {}
        self._sizes: dict[Shape, int] = {}
        self._active: set[str] = set()

    def run(self, entry: Computation, arguments: Sequence[_Value]) -> _Value:
        stack = [self._computation(entry, arguments)]
        returned: _Value | None = None
        while stack:
            try:
                call = next(stack[-1]) if returned is None else stack[-1].send(returned)
            except StopIteration as done:
                stack.pop()
                returned = done.value
            else:
                stack.append(self._computation(*call))
                returned = None
        return returned or ()

    def fresh(
        self, owner: Computation, instruction: Instruction, kind: Kind = "temporary"
    ) -> _Value:
        return self._part(self._module.label(owner, instruction.name), instruction.shape, (), kind)

    def _part(self, name: str, shape: Shape, index: ShapeIndex, kind: Kind) -> _Value:
        """New buffers for the part of a result that has this shape index."""
        if isinstance(shape, TupleShape):
            parts = (x for x in subshapes(shape, index) if not isinstance(x[1], TupleShape))
            buffers: _Value = unflatten(shape, (self._part(name, x, at, kind) for at, x in parts))
            return buffers
        if shape not in self._sizes:
            self._sizes[shape] = bytes_of(shape)
        start = len(self.found.schedule) if kind == "temporary" else 0
        buffer = Buffer(name, index, self._sizes[shape], shape, kind, None, start, start)
        self.found.buffers.append(buffer)
        return buffer

    def _use(self, value: _Value) -> None:
        for buffer in flatten(value):
            buffer.end = len(self.found.schedule)

    def _computation(self, owner: Computation, arguments: Sequence[_Value]) -> _Run:
        self._active.add(owner.name)
        names = (parameter.name for parameter in owner.parameters)
        values = dict(zip(names, arguments, strict=False))
        for instruction in owner.instructions:
            operands = tuple(values.get(name, ()) for name in instruction.operands)
            if callees := self._callees(instruction):
                values[instruction.name] = yield from self._call(
                    owner, instruction, operands, callees
                )
            elif instruction.name not in values:
                values[instruction.name] = self._value(owner, instruction, operands)
            self.found.schedule.append(self._module.label(owner, instruction.name))
        self._active.discard(owner.name)
        return values.get(owner.root_name, ())

    def _callees(self, instruction: Instruction) -> list[Computation]:
        """The computations to step through: none if one is undefined, or is running already."""
        if instruction.opcode not in traits.CONTROL_FLOW or len(self.found.schedule) >= _MOST_STEPS:
            return []
        names, computations = [name for _, name in instruction.calls], self._module.computations
        if any(name in self._active or name not in computations for name in names):
            return []
        return [computations[name] for name in names]

    def _call(
        self,
        owner: Computation,
        instruction: Instruction,
        operands: tuple[_Value, ...],
        callees: list[Computation],
    ) -> _Run:
        result: _Value = ()
        if instruction.opcode != "conditional":
            for callee in callees:
                result = yield callee, operands
            if instruction.opcode == "while":
                self._use(result)
            return result
        self._use(operands[:1])
        for number, callee in enumerate(callees, 1):
            result = yield callee, operands[number : number + 1]
            for leaf in flatten(result):
                leaf.end = max(leaf.end, len(self.found.schedule) - 1)
        return self.fresh(owner, instruction)

    def _value(
        self, owner: Computation, instruction: Instruction, operands: tuple[_Value, ...]
    ) -> _Value:
        opcode, first = instruction.opcode, operands[0] if operands else ()
        phase = async_phase(opcode)
        if opcode == "tuple":
            return operands
        if opcode == "constant":
            if id(instruction) not in self._constants:
                self._constants[id(instruction)] = self.fresh(owner, instruction, "constant")
            return self._constants[id(instruction)]
        if opcode == "get-tuple-element":
            index = instruction.attributes.integer("index")
            if isinstance(first, tuple) and index is not None and 0 <= index < len(first):
                return first[index]
        elif opcode in traits.FORWARDING:
            self._use(first if phase == "done" else ())
            return first
        elif not self._is_optimised and first and _needs_no_buffer(owner, instruction):
            return first
        self._use(operands)
        if phase == "done" and isinstance(first, tuple) and len(first) > 1:
            return first[0 if opcode in ("copy-done", "recv-done") else 1]
        if phase == "start" and opcode != "all-reduce-start":
            return self._started(owner, instruction, operands)
        result = self.fresh(owner, instruction)
        if isinstance(result, Buffer):
            candidates = _overwritable(self._module, instruction, operands)
            self.overwrites.append((result, [x for x in candidates if isinstance(x, Buffer)]))
        return result

    def _started(self, owner: Computation, instruction: Instruction, operands: _Value) -> _Value:
        """The result of an asynchronous start holds its operands, beside its outputs."""
        if not isinstance(instruction.shape, TupleShape):
            return self.fresh(owner, instruction)
        name = self._module.label(owner, instruction.name)
        held = 1 if instruction.opcode == "copy-start" else 0
        return tuple(
            operands if n == held else self._part(name, part, (n,), "temporary")
            for n, part in enumerate(instruction.shape.elements)
        )


def _needs_no_buffer(owner: Computation, instruction: Instruction) -> bool:
    """A reshape becomes a bitcast, and a broadcast is fused into elementwise users."""
    if instruction.opcode == "reshape" or traits.is_annotation(instruction):
        return True
    if instruction.opcode != "broadcast" or instruction.name == owner.root_name:
        return False
    users = owner.users[instruction.name]
    return all(owner.by_name[name].opcode in traits.ELEMENTWISE for name in users)


def _overwritable(
    module: Module, instruction: Instruction, operands: Sequence[_Value]
) -> Sequence[_Value]:
    """The operands whose bytes the result may take, if nothing else needs them."""
    if instruction.opcode == "fusion":
        bodies = filter(None, (module.computations.get(name) for _, name in instruction.calls))
        is_update = any(body.root.opcode in traits.IN_PLACE for body in bodies)
        return operands if is_update or instruction.attributes.get("kind") == "kLoop" else ()
    if instruction.opcode in traits.IN_PLACE:
        return operands[:1]
    return operands if instruction.opcode in traits.ELEMENTWISE else ()


def _overwrite(candidates: Iterable[tuple[Buffer, list[Buffer]]]) -> None:
    """Each result takes the slot of an operand of its size that dies as it is made."""
    for result, operands in candidates:
        for operand in operands if result.kind in ("temporary", "output") else ():
            if (operand.kind, operand.end, operand.size) == (
                "temporary",
                result.start,
                result.size,
            ):
                _share(operand, result)
                break


def _donate(donors: list[Buffer], outputs: list[Buffer]) -> set[Buffer]:
    """Puts outputs in the place of arguments of their size, and returns those arguments."""
    waiting: dict[int, list[Buffer]] = {}
    for result in sorted(outputs, key=lambda buffer: -(buffer.start or 0)):
        waiting.setdefault(result.size, []).append(result)
    replaced = set()
    for donor in sorted(donors, key=lambda buffer: buffer.end):
        if waiting.get(donor.size):
            output = waiting[donor.size].pop()
            replaced.add(donor)
            if donor.end <= (output.start or 0):
                donor.end, output.kind = output.start or 0, "argument"
                _share(donor, output)
    return replaced


def _share(first: Buffer, second: Buffer) -> None:
    second.slot = first.slot = first.slot or id(first)
