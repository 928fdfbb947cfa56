"""Gives each instruction one line of the user's program.

An op has the line of its own innermost user frame. A fusion has that of the op that does its work.
An op with no user frame has its caller's, and one that lost its metadata has a neighbour's.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from hlo_lab.ir.attributes import fields
from hlo_lab.ir.frames import Source, is_backward_name, metadata_in, stack_of, user_source
from hlo_lab.ir.libraries import installed_package

if TYPE_CHECKING:
    from hlo_lab.ir.module import Computation, Instruction, Module

    Call = tuple[Computation, Instruction]

# Roughly the work for each element. It only has to rank the ops of one fusion.
_WORK = {
    **dict.fromkeys(("dot", "ragged-dot", "scaled-dot", "convolution", "custom-call"), 1024),
    **dict.fromkeys(("sort", "fft", "cholesky", "triangular-solve", "while", "fusion"), 256),
    **dict.fromkeys(("scatter", "gather", "reduce", "reduce-window", "select-and-scatter"), 32),
    **dict.fromkeys(("exponential", "log", "tanh", "logistic", "power", "erf"), 16),
    **dict.fromkeys(("exponential-minus-one", "log-plus-one", "sine", "cosine", "atan2"), 16),
    **dict.fromkeys(("divide", "sqrt", "rsqrt", "dynamic-update-slice"), 8),
    **dict.fromkeys(("copy", "transpose", "convert", "slice", "pad", "concatenate"), 2),
    **dict.fromkeys(("broadcast", "iota", "reshape", "bitcast"), 1),
    **dict.fromkeys(("parameter", "constant", "tuple", "get-tuple-element"), 0),
}
_ORDINARY_WORK = 4
_HANDS_ON = re.compile(r"copy.*|get-tuple-element|.*-done")
"""Opcodes that belong with their operand. Any other that a pass adds leads up to its user."""
_UNLABELLED = ("constant", "broadcast", "get-tuple-element")
"""What frameworks emit with no metadata."""
_SCAN_NAME = re.compile(r"jit\(_?cum\w+\)+$")
_PRODUCTS = ("dot", "convolution")
_PRODUCT_NAME = re.compile(r"(?i:conv(?!ert)|dot|matmul|mm|einsum)\w{0,40}$")
_AUTOGRAD = re.compile(r"torch[/\\]autograd[/\\](?:__init__|graph)\.py$")
_DEEPEST_FUSION = 8


class Origin(NamedTuple):
    """What is known of where an instruction came from."""

    source: Source | None = None
    op_name: str = ""
    is_backward: bool = False
    is_labelled: bool = False
    """Whether its metadata is whole, so that a missing line was never there."""
    stack: tuple[Source, ...] = ()


class Origins:
    """The origins of a module's instructions. Each is worked out when it is first asked for."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._by_metadata: dict[tuple[str, int], Origin] = {}
        self._borrowed: dict[str, dict[str, Origin | None]] = {}
        self._positions: dict[str, dict[str, int]] = {}
        self._workers: dict[str, Origin] = {}
        self._inherited: dict[str, Origin] = {}

    def of(
        self, computation: Computation, instruction: Instruction, calls: Sequence[Call] = ()
    ) -> Origin:
        """The origin of an instruction that `calls` lead to, the outermost first.

        Beyond those, each computation is taken to be reached by its first call.
        """
        if not self.has_metadata:
            return Origin()
        origin = self.local(computation, instruction)
        # A fusion has the line and the pass of one of its ops, and says nothing of the others.
        if calls and calls[-1][1].opcode == "fusion" and self.own(instruction).source:
            computation, calls = calls[-1][0], calls[:-1]
        for owner, call in reversed(calls):
            # JAX once gave a cached helper the frames of its first call, wherever else it is used.
            if origin.source in self._lines_that_call(computation):
                origin = origin._replace(source=None)
            origin, computation = _within(origin, self.local(owner, call)), owner
        if computation.name == self._module.entry_name:
            is_work = instruction.opcode not in ("parameter", "tuple") and self._module.is_live
            return _within(origin, self._program) if is_work and not origin.source else origin
        origin = _within(origin, self._from_callers(computation))
        return (
            origin if origin.source or not self._module.is_live else _within(origin, self._program)
        )

    def source(self, computation: Computation, instruction: Instruction) -> Source | None:
        """The line alone, for which an op that has its own needs no look at the call graph."""
        return self._direct(instruction).source or self.of(computation, instruction).source

    def all_sources(self, computation: Computation, instruction: Instruction) -> list[Source]:
        """Its line, or for an op of a shared helper that has none, the line of each call."""
        found: dict[Source, None] = {}
        pending, seen = [(computation, instruction)], set()
        for owner, op in pending:
            if source := self.local(owner, op).source:
                found[source] = None
            elif owner.name not in seen:
                seen.add(owner.name)
                pending += self._calls.get(owner.name, ())
        return list(found)

    def own(self, instruction: Instruction) -> Origin:
        """What an instruction's own metadata says."""
        key = metadata_in(instruction.attributes.text), id(instruction.frames)
        if (origin := self._by_metadata.get(key)) is None:
            metadata = fields(key[0])
            stack, name = stack_of(metadata, instruction.frames), metadata.get("op_name", "")
            origin = self._by_metadata[key] = Origin(
                user_source(stack, self.user_packages),
                name,
                is_backward_name(name) or any(_in_autograd(frame.file) for frame in stack),
                # Ops that were merged keep their names, joined by `;`, and lose their frames.
                bool(stack) or (bool(name) and ";" not in name),
                stack,
            )
        return origin

    @cached_property
    def user_packages(self) -> tuple[str, ...]:
        """The installed packages that are the user's own, as that of the jitted function is."""
        module = self._module
        name = module.name.removeprefix("jit_")
        files = module.frames.files_that_define(name) if module.frames else set()
        # Any library may have a `step` too.
        package = installed_package(files.pop()) if len(files) == 1 else None
        return (*module.user_packages, package) if package else module.user_packages

    def local(self, computation: Computation, instruction: Instruction) -> Origin:
        """The origin as far as the instruction's own computation tells."""
        origin = self._direct(instruction)
        if not self._is_lost(computation, instruction):
            return origin
        borrowed = self._borrowed.setdefault(computation.name, {})
        if instruction.name not in borrowed:
            borrowed.update(self._from_neighbours(computation, instruction))
        return _within(origin, borrowed[instruction.name])

    def _direct(self, instruction: Instruction, depth: int = 0) -> Origin:
        """The origin as far as the instruction and what it wraps tell."""
        origin = self.own(instruction)
        is_wrapper = instruction.opcode == "fusion" or not origin.is_labelled
        if is_wrapper and depth < _DEEPEST_FUSION and (calls := instruction.calls):
            worker = self._worker(calls[-1][1], depth)
            if worker.source or worker.stack or (not origin.source and worker.op_name):
                return worker
        return origin

    def _worker(self, name: str, depth: int) -> Origin:
        """The origin of the op that does most of a computation's work."""
        if name not in self._workers:
            self._workers[name] = Origin()
            if callee := self._module.computations.get(name):
                origins = {x.name: self._direct(x, depth + 1) for x in callee.instructions}
                ops = sorted(callee.instructions, key=lambda op: _work(callee, op))[::-1]
                ranked = [origins[op.name] for op in ops if op.opcode != "parameter"]
                named = next((origin for origin in ranked if origin.op_name), Origin())
                # A product that only a library's frame names is not the work of the relu after it.
                is_known = named.stack and not self._module.is_live
                with_line = (origin for origin in ranked if origin.source)
                self._workers[name] = named if is_known else next(with_line, named)
        return self._workers[name]

    def _from_neighbours(
        self, computation: Computation, start: Instruction
    ) -> dict[str, Origin | None]:
        """For a connected set of ops that lost their metadata, the origins of those around it."""
        lost, known = self._lost_around(computation, start)

        def borrow(op: Instruction, origins: Iterable[Origin | None]) -> None:
            if op.name not in known and (origin := next(filter(None, origins), None)):
                known[op.name] = origin

        def from_operands(op: Instruction) -> Iterator[Origin]:
            return filter(None, map(known.get, op.operands))

        def from_users(op: Instruction) -> Iterator[Origin]:
            for user in computation.users.get(op.name, ()):
                if origin := self._at_use(computation.by_name[user], op.name) or known.get(user):
                    yield origin

        for op in lost:
            if _HANDS_ON.fullmatch(op.opcode) or self.own(op).op_name.startswith("reduce_window"):
                borrow(op, reversed(list(from_operands(op))))
            elif op.opcode in _PRODUCTS:
                borrow(op, (x for x in from_users(op) if _PRODUCT_NAME.search(x.op_name)))
                borrow(op, [self._twin(computation, op)])
            elif self._wrapped_opcode(op) == "reduce-window":
                # Of a cumulative sum, only the initial value keeps its frame.
                borrow(op, (x for x in from_operands(op) if _SCAN_NAME.search(x.op_name)))
        for _ in range(2):
            for op in reversed(lost):
                borrow(op, from_users(op))
            for op in lost:
                if op.opcode != "tuple":
                    borrow(op, from_operands(op))
        return {op.name: known.get(op.name) for op in lost}

    def _wrapped_opcode(self, op: Instruction) -> str:
        """An op's opcode, or for a fusion that of its root."""
        calls = op.calls if op.opcode == "fusion" else ()
        callee = self._module.computations.get(calls[0][1]) if calls else None
        root = callee.by_name.get(callee.root_name) if callee else None
        return (root or op).opcode

    def _lost_around(
        self, computation: Computation, start: Instruction
    ) -> tuple[list[Instruction], dict[str, Origin]]:
        """The lost ops that reach one by way of others, in order, and the origins next to them."""
        lost, known, seen = [start], {}, {start.name}
        for op in lost:
            for name in (*op.operands, *computation.users.get(op.name, ())):
                if name not in seen and (other := computation.by_name.get(name)):
                    seen.add(name)
                    if self._is_lost(computation, other):
                        lost.append(other)
                    elif (origin := self._direct(other)).source or (
                        origin.is_labelled and other.opcode != "parameter"
                    ):
                        known[name] = origin
        if len(lost) > 1:
            if computation.name not in self._positions:
                names = (op.name for op in computation.instructions)
                self._positions[computation.name] = {name: n for n, name in enumerate(names)}
            lost.sort(key=lambda op: self._positions[computation.name].get(op.name, 0))
        return lost, known

    def _is_lost(self, computation: Computation, op: Instruction) -> bool:
        """Whether an op lacks a line that its neighbours may give it."""
        module, origin = self._module, self._direct(op)
        is_entry = computation.name == module.entry_name
        if origin.source or (is_entry and op.opcode == "parameter"):
            return False
        # The entry has no caller, and all of a live program is some line's doing.
        if is_entry and module.is_live:
            return True
        if origin.is_labelled:
            # Once its calls are inlined, each op that JAX made has a frame.
            return not origin.stack and module.name.startswith("jit_") and self._is_optimised
        return (
            op.opcode in _UNLABELLED or module.is_live or self._is_optimised or self._has_merged_ops
        )

    def _twin(self, computation: Computation, product: Instruction) -> Origin | None:
        """The line of the product that this is a gradient of, if only one can be that.

        Otherwise a weight's gradient would be taken for a part of the update that uses it.
        """
        twins = self._products.get(_sizes(computation, product), [])
        if len({twin.source for twin in twins}) != 1:
            return None
        return twins[0]._replace(is_backward=self._has_backward_pass)

    @cached_property
    def _products(self) -> dict[object, list[Origin]]:
        products: dict[object, list[Origin]] = {}
        for owner, op in self._module.walk():
            if op.opcode in _PRODUCTS and (origin := self.own(op)).source:
                products.setdefault(_sizes(owner, op), []).append(origin)
        return products

    @cached_property
    def _has_backward_pass(self) -> bool:
        return any(self.own(op).is_backward for op in self._module.instructions)

    @cached_property
    def _program(self) -> Origin:
        """The line that calls the whole program, for a copy of an argument to the result."""
        origins = [x for op in self._module.entry.instructions if (x := self.own(op)).source]
        if not origins:
            return Origin()
        stacks = {origin.stack for origin in origins}
        common = (x for x in origins[-1].stack if all(x in stack for stack in stacks))
        return Origin(user_source(common, self.user_packages) or origins[-1].source)

    @cached_property
    def has_metadata(self) -> bool:
        """Whether any instruction has any."""
        return any("metadata=" in op.attributes.text for op in self._module.instructions)

    @cached_property
    def _is_optimised(self) -> bool:
        return any(op.opcode == "fusion" for op in self._module.instructions)

    @cached_property
    def _has_merged_ops(self) -> bool:
        ops = (op for op in self._module.instructions if ";" in op.attributes.text)
        return any(";" in self.own(op).op_name for op in ops)

    def _at_use(self, user: Instruction, operand: str) -> Origin | None:
        """The origin of the first op with a line that reads an operand inside a fusion."""
        calls = user.calls if user.opcode == "fusion" and operand in user.operands else ()
        callee = self._module.computations.get(calls[0][1]) if calls else None
        if callee is None or (number := user.operands.index(operand)) >= len(callee.parameters):
            return None
        reached = {callee.parameters[number].name}
        for op in callee.instructions:
            if not reached.isdisjoint(op.operands):
                if (origin := self.own(op)).source or origin.is_labelled:
                    return origin if origin.source else None
                reached.add(op.name)
        return None

    def _from_callers(self, computation: Computation) -> Origin:
        """What the first call of a computation hands down to it."""
        chain = []
        name, callers = computation.name, self._module.callers
        while name not in self._inherited and name in callers:
            chain.append(name)
            name = callers[name][0].name
        origin = self._inherited.get(name, Origin())
        for name in reversed(chain):
            origin = self._inherited[name] = _within(self.local(*callers[name]), origin)
        return origin

    @cached_property
    def _calls(self) -> dict[str, list[Call]]:
        calls: dict[str, list[Call]] = {}
        for owner, call in self._module.walk():
            for _, name in call.calls:
                calls.setdefault(name, []).append((owner, call))
        return calls

    def _lines_that_call(self, computation: Computation) -> set[Source | None]:
        return {self.own(call).source for _, call in self._calls.get(computation.name, ())}


def _within(origin: Origin, outer: Origin | None) -> Origin:
    """An origin, completed by that of its caller or its neighbour."""
    if outer is None or (origin.source and origin.is_backward >= outer.is_backward):
        return origin
    return Origin(
        origin.source or outer.source,
        origin.op_name or outer.op_name,
        origin.is_backward or outer.is_backward,
        origin.is_labelled,
        origin.stack,
    )


def _in_autograd(file: str) -> bool:
    return "autograd" in file and _AUTOGRAD.search(file) is not None


def _sizes(computation: Computation, product: Instruction) -> object:
    """What a product has in common with its gradients: the sizes of its three arrays."""
    ops = filter(None, (product, *map(computation.by_name.get, product.operands)))
    return product.opcode, *sorted(leaf.element_count for op in ops for leaf in op.shape.leaves())


def _work(computation: Computation, op: Instruction) -> int:
    weight = _WORK.get(op.opcode, _ORDINARY_WORK)
    # A reduction or a product works on its operands, and an update on less than its result.
    reads_all = weight >= _WORK["reduce"] and op.opcode not in ("gather", "scatter")
    operands = (computation.by_name.get(name) for name in op.operands) if reads_all else ()
    shapes = [op.shape, *(operand.shape for operand in operands if operand)]
    sizes = (abs(leaf.element_count) for shape in shapes for leaf in shape.leaves())
    return weight * max(sizes, default=0)
