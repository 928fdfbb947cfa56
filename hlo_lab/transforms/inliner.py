"""The inliner: brings what a call, a branch or an iteration of a loop computes into the entry.

Each function also says where every instruction of the new entry came from. Pass those `origins`
to the next one to keep the way back through several steps.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from hlo_lab.ir.attributes import Attributes
from hlo_lab.ir.cloning import FreshNames, clone_instruction, fresh_names, with_control_predecessors
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import Shape, TupleShape
from hlo_lab.ops import traits
from hlo_lab.ops.rules import PRED
from hlo_lab.transforms.driver import S32
from hlo_lab.transforms.writer import Writer

_MOST_INLINED = 100_000
_DEEPEST = 50


class CallSite(NamedTuple):
    """A loop, a call or a conditional that was inlined."""

    computation: str
    name: str
    iteration: int | None = None
    """Of a loop, from 1."""


class Origin(NamedTuple):
    """Where an instruction of the entry came from."""

    computation: str
    name: str
    within: tuple[CallSite, ...] = ()


Origins = Mapping[str, Origin]
"""By the name of an instruction of the entry. A helper that the inliner added has none."""


class Inlined(NamedTuple):
    """A module after inlining."""

    module: Module
    origins: Origins
    result: str
    """What now has the value of the instruction that was inlined."""
    inside: frozenset[str]
    """The instructions that came into the entry."""


class SplitLoop(NamedTuple):
    """A module with a loop in two parts: some iterations, and then the rest."""

    inlined: Inlined
    head: str
    """The first part. Its value is (the iterations done, the limit, the state)."""
    limit: str
    """The entry's new last parameter: an s32 that limits the iterations of the first part."""


def own_origins(module: Module) -> Origins:
    """The origins of an entry into which nothing has been inlined."""
    return {name: Origin(module.entry_name, name) for name in module.entry.by_name}


def inline_calls(module: Module, origins: Origins) -> Inlined:
    """Inlines every call and fusion of the entry, and those that they hold."""
    inliner, entry = _Inliner(module, origins), module.entry
    names: dict[str, str] = {}
    for instruction in entry.instructions:
        inliner.copy(instruction, names, origins.get(instruction.name), is_new=False)
    root = names.get(entry.root_name, entry.root_name)
    return Inlined(inliner.module(root), inliner.origins, root, inliner.inside())


def inline_call(module: Module, origins: Origins, name: str) -> Inlined:
    """Inlines one call or fusion of the entry. Of a loop, this leaves one iteration and no more."""
    call = module.entry.by_name[name]
    callee, origin = call.calls[-1][1], origins.get(name)
    return _replaced(module, origins, name, lambda out: out.inline(callee, call.operands, origin))


def inline_branch(module: Module, origins: Origins, name: str, number: int) -> Inlined:
    """Replaces a conditional of the entry by one branch: the last, if `number` is out of range."""
    conditional = module.entry.by_name[name]
    branches = [callee for _, callee in conditional.calls]
    number = number if 0 <= number < len(branches) else len(branches) - 1
    callee, operands = branches[number], [conditional.operands[1 + number]]
    origin = origins.get(name)
    return _replaced(module, origins, name, lambda out: out.inline(callee, operands, origin))


def split_loop(
    module: Module, origins: Origins, name: str, iteration: int | None = None
) -> SplitLoop:
    """Splits a loop of the entry at a limit that is a parameter, so that one compile serves all.

    With an `iteration`, one is inlined between the two parts. The limit must then be one less.
    """
    splitter = _LoopSplitter(module, name, iteration)
    inlined = _replaced(module, origins, name, splitter.write)
    return SplitLoop(inlined, splitter.head, splitter.limit)


def tuple_index(element: Instruction) -> int:
    """The index of a `get-tuple-element`."""
    return element.attributes.integer("index") or 0


def _replaced(
    module: Module, origins: Origins, name: str, write: Callable[["_Inliner"], str]
) -> Inlined:
    """Copies the entry, with what `write` adds in place of the instruction `name`."""
    inliner, result = _Inliner(module, origins), name
    for instruction in module.entry.instructions:
        if instruction.name == name:
            result = write(inliner)
        else:
            inliner.add(clone_instruction(instruction, {name: result}))
    inside, root = inliner.inside(), module.entry.root_name
    if name in origins:
        inliner.origins.setdefault(result, origins[name])
    return Inlined(
        inliner.module(result if root == name else root), inliner.origins, result, inside
    )


class _Inliner:
    """Writes a new entry."""

    def __init__(self, module: Module, origins: Origins) -> None:
        self._module, self._given_origins = module, origins
        self._fresh = FreshNames(module.entry.by_name)
        self.written: dict[str, Instruction] = {}
        self.callees: list[Computation] = []
        self.origins = dict(origins)

    def add(self, instruction: Instruction) -> str:
        self.written[instruction.name] = instruction
        return instruction.name

    def emit(self, wanted: str, opcode: str, shape: Shape, *operands: str, **more: object) -> str:
        """Adds a helper. The keywords are its attributes, or its `literal`."""
        name, literal = self._fresh(wanted), str(more.pop("literal", ""))
        return self.add(Instruction(name, opcode, shape, operands, Attributes.of(more), literal))

    def copy(
        self, old: Instruction, names: dict[str, str], origin: Origin | None, *, is_new: bool
    ) -> None:
        """`names` has what each instruction of its computation has become, and gains this one."""
        operands = tuple(names.get(x, x) for x in old.operands)
        whole = self.written.get(operands[0]) if operands else None
        elements = whole.operands if whole and whole.opcode == "tuple" else ()
        if old.opcode == "get-tuple-element" and 0 <= tuple_index(old) < len(elements):
            names[old.name] = elements[tuple_index(old)]
        elif old.opcode in traits.CALLS and self._has_room(origin):
            names[old.name] = self.inline(old.calls[0][1], operands, origin)
        else:
            name = names[old.name] = self._fresh(old.name) if is_new else old.name
            self.add(clone_instruction(with_control_predecessors(old, ()), names))
            if origin:
                self.origins[name] = origin

    def inline(
        self,
        callee: str,
        operands: Sequence[str],
        caller: Origin | None,
        iteration: int | None = None,
    ) -> str:
        """Copies a computation into the entry, and returns the name of its result."""
        computation = self._module.computations[callee]
        within: tuple[CallSite, ...] = ()
        if caller:
            within = (*caller.within, CallSite(caller.computation, caller.name, iteration))
        names = dict(zip((x.name for x in computation.parameters), operands, strict=True))
        for old in computation.instructions:
            if old.opcode != "parameter":
                self.copy(old, names, Origin(callee, old.name, within), is_new=True)
        return names[computation.root_name]

    def inside(self) -> frozenset[str]:
        return frozenset(self.origins.keys() - self._given_origins.keys())

    def module(self, root: str) -> Module:
        module = self._module
        entry = Computation(module.entry_name, tuple(self.written.values()), root)
        others = (x for x in module.definitions if x.name != entry.name)
        return replace(module, definitions=(*others, *self.callees, entry))

    def _has_room(self, origin: Origin | None) -> bool:
        """Calls of calls can double a module's size at each level."""
        depth = len(origin.within) if origin else 0
        return len(self.written) < _MOST_INLINED and depth <= _DEEPEST


class _LoopSplitter:
    """Writes a counted loop, perhaps one inlined iteration, and a loop for the rest."""

    def __init__(self, module: Module, name: str, iteration: int | None) -> None:
        self._module, self._loop, self._iteration = module, module.entry.by_name[name], iteration
        self._callees = dict(self._loop.calls)
        self.head = self.limit = ""

    def write(self, out: _Inliner) -> str:
        loop, number = self._loop, str(len(self._module.entry.parameters))
        writer = Writer(fresh_names(self._module), loop, out.callees)
        define = partial(writer.define, f"{loop.name}.part")
        counted = TupleShape((S32, S32, loop.shape))
        self.limit = out.emit("iterations", "parameter", S32, literal=number)
        zero = out.emit("zero", "constant", S32, literal=0)
        start = out.emit("start", "tuple", counted, zero, self.limit, *loop.operands)
        condition = define([counted], self._counted_condition)
        body = define([counted], self._counted_body)
        self.head = out.emit("head", "while", counted, start, condition=condition, body=body)
        done = out.emit("done", "get-tuple-element", S32, self.head, index=0)
        onward = state = out.emit("state", "get-tuple-element", loop.shape, self.head, index=2)
        goes = out.emit("goes", "compare", PRED, done, self.limit, direction="EQ")
        if self._iteration:
            seen, origin = [self._with_invariants(out, state)], out.origins.get(loop.name)
            holds = out.inline(self._callees["condition"], seen, origin, self._iteration)
            goes = out.emit("goes", "and", PRED, goes, holds)
            onward = out.inline(self._callees["body"], seen, origin, self._iteration)
        branches = {
            "true_computation": define([loop.shape], self._rest),
            "false_computation": define([loop.shape], lambda _, state: state),
        }
        return out.emit("rest", "conditional", loop.shape, goes, onward, state, **branches)

    def _with_invariants(self, out: _Inliner, state: str) -> str:
        """A constant that the state only carries is one to the compiler too."""
        start, shape = out.written[self._loop.operands[0]], self._loop.shape
        if start.opcode != "tuple" or not isinstance(shape, TupleShape):
            return state
        kept = _invariants(self._module.computations[self._callees["body"]])
        elements = (
            start.operands[n]
            if n in kept
            else out.emit("state", "get-tuple-element", element, state, index=n)
            for n, element in enumerate(shape.elements)
        )
        return out.emit("state", "tuple", shape, *elements)

    def _counted_condition(self, out: Writer, counted: str) -> str:
        done, limit, state = out.parts(counted)
        holds = out.add("call", PRED, state, to_apply=self._callees["condition"])
        return out.all(holds, out.compare(done, "LT", limit))

    def _counted_body(self, out: Writer, counted: str) -> str:
        done, limit, state = out.parts(counted)
        state = out.add("call", self._loop.shape, state, to_apply=self._callees["body"])
        return out.bundle(out.apply("add", done, 1), limit, state)

    def _rest(self, out: Writer, state: str) -> str:
        return out.add("while", self._loop.shape, state, **self._callees)


def _invariants(body: Computation) -> set[int]:
    """The elements of a loop's state that its body hands on unchanged."""
    elements = (body.by_name[x] for x in body.root.operands if body.root.opcode == "tuple")
    return {
        number
        for number, element in enumerate(elements)
        if element.opcode == "get-tuple-element"
        and element.operands == (body.parameters[0].name,)
        and tuple_index(element) == number
    }
