"""Brings what a call, a branch or one turn of a loop computes into the entry."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hlo_lab.ir.attributes import Attributes
from hlo_lab.ir.cloning import FreshNames
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape
from hlo_lab.tools.locate.cases import Case, Frame, Origin
from hlo_lab.transforms.driver import S32, Emitter, fresh_names

CALLS = ("call", "fusion")
_PRED = ArrayShape("pred")
_MOST_INLINED = 100_000
_DEEPEST = 50


class Opened(NamedTuple):
    case: Case
    result: str
    """What now has the value of the instruction that was opened."""
    inside: frozenset[str]


class Loop(NamedTuple):
    """A loop in two parts: some turns, and then the rest."""

    case: Case
    head: str
    """The first part. Its value is (the turns done, the limit, the state)."""
    limit: str
    """The parameter that says how many turns the first part may do."""

    def after(self, turns: int) -> Case:
        return replace(self.case, values={**self.case.values, self.limit: np.array(turns, "i4")})


def flattened(case: Case) -> Case:
    """With every call and fusion of the entry inlined, and theirs in turn."""
    writer = _Writer(case)
    for each in case.module.entry.instructions:
        writer.copy(each, writer.aliases, case.origins.get(each.name), is_new=False)
    return writer.case(writer.aliases.get(case.root, case.root))


def open_call(case: Case, name: str) -> Opened:
    """Of a loop, this leaves one turn and no more."""
    each = case.by_name[name]
    return _opened(case, name, lambda writer: writer.inline(each.calls[-1][1], each.operands, name))


def open_branch(case: Case, name: str, selector: object) -> Opened:
    each, index = case.by_name[name], np.asarray(selector)
    branches = [callee for _, callee in each.calls]
    number = int(not index) if index.dtype == bool else int(index)
    number = number if 0 <= number < len(branches) else len(branches) - 1
    operands = [each.operands[1 + number]]
    return _opened(case, name, lambda writer: writer.inline(branches[number], operands, name))


def split_loop(case: Case, name: str) -> Loop:
    """The limit is a parameter, so that one compile serves every turn."""
    splitter = _Splitter(case, name, None)
    return Loop(_opened(case, name, splitter.write).case, splitter.head, splitter.limit)


def open_turn(case: Case, name: str, turn: int) -> Opened:
    """The turns before and after it stay in loops."""
    splitter = _Splitter(case, name, turn)
    opened = _opened(case, name, splitter.write)
    return opened._replace(case=Loop(opened.case, splitter.head, splitter.limit).after(turn - 1))


def _opened(case: Case, name: str, write: Callable[["_Writer"], str]) -> Opened:
    writer, result = _Writer(case), name
    for each in case.module.entry.instructions:
        if each.name == name:
            result = write(writer)
        else:
            operands = tuple(result if x == name else x for x in each.operands)
            writer.add(replace(each, operands=operands))
    inside = frozenset(writer.origins.keys() - case.origins.keys())
    if name in case.origins:
        writer.origins.setdefault(result, case.origins[name])
    return Opened(writer.case(result if case.root == name else case.root), result, inside)


class _Writer:
    """Writes a new entry."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self.fresh = FreshNames(case.by_name)
        self.written: dict[str, Instruction] = {}
        self.callees: list[Computation] = []
        self.origins = dict(case.origins)
        self.aliases: dict[str, str] = {}

    def add(self, each: Instruction) -> str:
        self.written[each.name] = each
        return each.name

    def emit(
        self,
        name: str,
        opcode: str,
        shape: Shape,
        *operands: str,
        literal: str = "",
        **more: object,
    ) -> str:
        attributes = Attributes.of(more)
        return self.add(Instruction(self.fresh(name), opcode, shape, operands, attributes, literal))

    def copy(
        self, each: Instruction, names: dict[str, str], origin: Origin | None, *, is_new: bool
    ) -> None:
        """`names` has what each instruction of its computation has become, and gains this one."""
        operands = tuple(names.get(x, x) for x in each.operands)
        whole = self.written.get(operands[0]) if operands else None
        elements = whole.operands if whole and whole.opcode == "tuple" else ()
        if each.opcode == "get-tuple-element" and 0 <= index_of(each) < len(elements):
            names[each.name] = elements[index_of(each)]
        elif each.opcode in CALLS and self._has_room(origin):
            names[each.name] = self._inline(each.calls[0][1], operands, origin, None)
        else:
            name = self.fresh(each.name) if is_new else each.name
            attributes = each.attributes.without("control-predecessors")
            names[each.name] = self.add(
                replace(each, name=name, operands=operands, attributes=attributes)
            )
            if origin:
                self.origins[name] = origin

    def inline(
        self, callee: str, operands: Sequence[str], caller: str, turn: int | None = None
    ) -> str:
        return self._inline(callee, operands, self.origins.get(caller), turn)

    def case(self, root: str) -> Case:
        case = self._case.with_entry(self.written.values(), root)
        entry = case.module.entry
        others = (each for each in case.module.definitions if each is not entry)
        module = replace(case.module, definitions=(*others, *self.callees, entry))
        return Case(module, case.values, self.origins)

    def _has_room(self, origin: Origin | None) -> bool:
        """Calls of calls can double a module's size at each level."""
        return len(self.written) < _MOST_INLINED and not (origin and origin.within[_DEEPEST:])

    def _inline(
        self, callee: str, operands: Sequence[str], caller: Origin | None, turn: int | None
    ) -> str:
        computation = self._case.module.computations[callee]
        within = (*caller.within, Frame(caller.computation, caller.name, turn)) if caller else ()
        names = dict(zip((each.name for each in computation.parameters), operands, strict=True))
        for each in computation.instructions:
            if each.opcode != "parameter":
                self.copy(each, names, Origin(callee, each.name, within), is_new=True)
        return names[computation.root_name]


class _Splitter:
    def __init__(self, case: Case, name: str, turn: int | None) -> None:
        self._case, self._loop, self._turn = case, case.by_name[name], turn
        self._callees = dict(self._loop.calls)
        self._counted = TupleShape((S32, S32, self._loop.shape))
        self._fresh = fresh_names(case.module)
        self.head = self.limit = ""

    def write(self, out: _Writer) -> str:
        loop, number = self._loop, str(len(self._case.module.entry.parameters))
        self.limit = out.emit("turns", "parameter", S32, literal=number)
        zero = out.emit("zero", "constant", S32, literal="0")
        start = out.emit("start", "tuple", self._counted, zero, self.limit, *loop.operands)
        self.head = out.emit(
            "head",
            "while",
            self._counted,
            start,
            condition=self._define(out, self._counted, self._may_go_on),
            body=self._define(out, self._counted, self._counted_turn),
        )
        done = out.emit("done", "get-tuple-element", S32, self.head, index=0)
        onward = state = out.emit("state", "get-tuple-element", loop.shape, self.head, index=2)
        goes = out.emit("goes", "compare", _PRED, done, self.limit, direction="EQ")
        if self._turn:
            seen = [self._with_invariants(out, state)]
            holds = out.inline(self._callees["condition"], seen, loop.name, self._turn)
            goes = out.emit("goes", "and", _PRED, goes, holds)
            onward = out.inline(self._callees["body"], seen, loop.name, self._turn)
        return out.emit(
            "rest",
            "conditional",
            loop.shape,
            *(goes, onward, state),
            true_computation=self._define(out, loop.shape, self._rest),
            false_computation=self._define(out, loop.shape, lambda _, state: state),
        )

    def _with_invariants(self, out: _Writer, state: str) -> str:
        """A constant that the state only carries is one to the compiler too."""
        start, shape = out.written[self._loop.operands[0]], self._loop.shape
        if start.opcode != "tuple" or not isinstance(shape, TupleShape):
            return state
        kept = invariants(self._case.module.computations, self._loop)
        elements = (
            start.operands[n]
            if n in kept
            else out.emit("state", "get-tuple-element", each, state, index=n)
            for n, each in enumerate(shape.elements)
        )
        return out.emit("state", "tuple", shape, *elements)

    def _define(self, out: _Writer, takes: Shape, write: Callable[[Emitter, str], str]) -> str:
        body = Emitter(self._fresh)
        root = write(body, body.emit(self._loop, "parameter", takes, literal=0))
        name = self._fresh(f"{self._loop.name}.part")
        out.callees.append(Computation(name, tuple(body.instructions), root))
        return name

    def _parts(self, out: Emitter, counted: str) -> list[str]:
        return [
            out.emit(self._loop, "get-tuple-element", shape, counted, index=n)
            for n, shape in enumerate(self._counted.elements)
        ]

    def _may_go_on(self, out: Emitter, counted: str) -> str:
        loop, (done, limit, state) = self._loop, self._parts(out, counted)
        holds = out.emit(loop, "call", _PRED, state, to_apply=self._callees["condition"])
        is_early = out.emit(loop, "compare", _PRED, done, limit, direction="LT")
        return out.emit(loop, "and", _PRED, holds, is_early)

    def _counted_turn(self, out: Emitter, counted: str) -> str:
        loop, (done, limit, state) = self._loop, self._parts(out, counted)
        state = out.emit(loop, "call", loop.shape, state, to_apply=self._callees["body"])
        done = out.emit(loop, "add", S32, done, out.emit(loop, "constant", S32, literal=1))
        return out.emit(loop, "tuple", self._counted, done, limit, state)

    def _rest(self, out: Emitter, state: str) -> str:
        return out.emit(self._loop, "while", self._loop.shape, state, **self._callees)


def invariants(computations: Mapping[str, Computation], loop: Instruction) -> set[int]:
    """The elements of a loop's state that its body hands on unchanged."""
    body = computations[dict(loop.calls)["body"]]
    elements = (body.by_name[x] for x in body.root.operands if body.root.opcode == "tuple")
    return {
        number
        for number, each in enumerate(elements)
        if each.opcode == "get-tuple-element"
        and each.operands == (body.parameters[0].name,)
        and index_of(each) == number
    }


def index_of(element: Instruction) -> int:
    return element.attributes.integer("index") or 0
