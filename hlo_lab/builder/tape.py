"""The tape: all that a builder has recorded, and the modules that are made of it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from hlo_lab.analysis.liveness import Liveness
from hlo_lab.builder.arguments import WrongCall, brief, caller, quoted, require_one_value, wrong
from hlo_lab.builder.value import Value
from hlo_lab.ir.attributes import Attributes
from hlo_lab.ir.cloning import legal_name
from hlo_lab.ir.diagnostics import Document
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.frames import Source
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import OmittedShape, Shape, compatible
from hlo_lab.ir.shardings import sharding_fault, shardings
from hlo_lab.ir.traversal import without_dead_computations
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.rules import shown
from hlo_lab.ops.table import bind, inferred, with_dynamic
from hlo_lab.syntax.parser import parse
from hlo_lab.syntax.printer import to_text

if TYPE_CHECKING:
    from hlo_lab.builder.builder import Builder


ANNOTATION_KEYWORDS = ("op_name", "op_type", "sharding", "frontend_attributes")

_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_.\-]*")
# XLA's lexer takes these for types and keywords.
_RESERVED = re.compile(
    r"pred|token|opaque|buffer|(?:[suc]|b?f)\d+(?:e\d\w*)?|true|false|inf|nan|ROOT|ENTRY|HloModule"
    r"|maximal|replicated|manual|unknown|unreduced|last_tile_dim_replicate|shard_as|shard_like"
    r"|FileNames|FunctionNames|FileLocations|StackFrames"
)


@dataclass(frozen=True)
class Annotations:
    """What an instruction carries beside its meaning: metadata, sharding, frontend attributes."""

    op_name: str = ""
    op_type: str = ""
    sharding: str = ""
    frontend_attributes: Mapping[str, str] = field(default_factory=dict)

    def within(self, given: Mapping[str, object]) -> Annotations:
        """The annotations of an inner scope.

        Names nest, frontend attributes add up, and of the rest the innermost holds.
        """
        op_name, op_type, sharding = (_text(key, given.get(key)) for key in ANNOTATION_KEYWORDS[:3])
        if sharding:
            sharding = sharding if sharding.startswith("{") else f"{{{sharding}}}"
            require_one_value("sharding", sharding)
            if shardings(sharding) is None:
                wanted = "a sharding such as {replicated} or {devices=[2,1]<=[2]}"
                raise Invalid(f"needs {wanted}, but has {sharding}")
        return Annotations(
            "/".join(filter(None, (self.op_name, op_name))),
            op_type or self.op_type,
            sharding or self.sharding,
            {**self.frontend_attributes, **_pairs(given.get("frontend_attributes"))},
        )

    def metadata(self, source: Source) -> str:
        """The text of `metadata=` for an instruction that was made at this line."""
        texts = {"op_type": self.op_type, "op_name": self.op_name, "source_file": source.file}
        parts = [f"{key}={quoted(text)}" for key, text in texts.items() if text]
        return f"{{{' '.join(parts)} source_line={source.line}}}"

    def on_result(self, shape: Shape) -> dict[str, str]:
        """The attributes that go on a call's result, and not on the steps that lead to it."""
        attributes = {}
        if self.sharding:
            if fault := sharding_fault(self.sharding, shape):
                raise Invalid(fault)
            attributes["sharding"] = self.sharding
        if self.frontend_attributes:
            pairs = (f"{key}={quoted(text)}" for key, text in self.frontend_attributes.items())
            attributes["frontend_attributes"] = f"{{{','.join(pairs)}}}"
        return attributes


def _text(key: str, given: object) -> str:
    if given is not None and not isinstance(given, str):
        raise Invalid(f"needs a string as {key}, but has {brief(given)}")
    return given or ""


def _pairs(given: object) -> dict[str, str]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise Invalid(f"needs a dict as frontend_attributes, but has {brief(given)}")
    for key in given:
        if not isinstance(key, str) or not _KEY.fullmatch(key):
            wanted = "letters, digits, _, . and -, starting with a letter or _"
            raise Invalid(f"needs keys of {wanted}, in frontend_attributes, but has {brief(key)}")
    return {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in given.items()}


def allowed_name(name: object) -> str:
    """The nearest name that XLA's parser takes."""
    if not isinstance(name, str) or not name:
        raise Invalid(f"needs a string of one character or more as name, but has {brief(name)}")
    name = legal_name(name.removeprefix("%"))
    return f"{name}_" if _RESERVED.fullmatch(name) else name


@dataclass(eq=False)
class Frame:
    """A computation that is being written."""

    name: str
    instructions: list[Instruction] = field(default_factory=list)
    parameters: int = 0


class Tape:
    """The instructions and computations that a builder has recorded."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.entry = self.frame = Frame("main")
        """`frame` is where instructions go now."""
        self.computations: dict[str, Computation] = {}
        """Those that are finished, callees first."""
        self.annotations = Annotations()
        self._names = {self.entry.name: None}
        self._count = 0

    @contextmanager
    def step(self, what: str, *, keeps: bool = True) -> Iterator[None]:
        """One call by the user. If it fails, or unless it `keeps`, it leaves no trace."""
        frame, outer, count = self.frame, self.annotations, self._count
        parameters, length = frame.parameters, len(frame.instructions)
        tables: list[dict[str, Any]] = [self._names, self.computations]
        sizes = list(map(len, tables))
        is_kept = False
        try:
            yield
            is_kept = keeps
        except WrongCall:
            raise
        except Invalid as fault:
            raise wrong(f"{what} {fault}.") from None
        except HloLabError as error:
            raise wrong(f"{what}: {error}") from None
        finally:
            self.frame, self.annotations = frame, outer
            if not is_kept:
                self._count, frame.parameters = count, parameters
                del frame.instructions[length:]
                for table, size in zip(tables, sizes, strict=True):
                    while len(table) > size:
                        table.popitem()

    def fresh(self, wanted: str, *, numbered: bool = False) -> str:
        """A name that nothing else has. Those without a number are left for the user to give."""
        name = wanted
        while numbered or name in self._names:
            self._count += 1
            name, numbered = f"{wanted}.{self._count}", False
        self._names[name] = None
        return name

    def add(
        self,
        opcode: str,
        operands: Sequence[Value] = (),
        attributes: Mapping[str, str] | None = None,
        *,
        shape: Shape | None = None,
        is_hint: bool = False,
    ) -> Value:
        """Records an op.

        The op's rule gives the shape. It has to agree with `shape`, unless that `is_hint`.
        """
        names = tuple(operand.name for operand in operands)
        draft = Instruction(
            opcode, opcode, shape or OmittedShape(), names, Attributes.of(attributes or {})
        )
        op = bind(draft, [operand.shape for operand in operands], self.computations)
        assert op is not None
        try:
            found = inferred(op)
        except Invalid as fault:
            if "no declared shape" in str(fault):
                raise Invalid("needs shape=, since its operands do not determine one") from None
            raise
        if shape is not None and not is_hint:
            found = _as_declared(shape, found)
        return self.append(replace(draft, shape=found))

    def parameter(self, shape: Shape, name: str | None = None) -> Value:
        """Records the next parameter of the current computation."""
        number = str(self.frame.parameters)
        self.frame.parameters += 1
        return self.append(Instruction("", "parameter", shape, literal=number), name)

    def append(self, draft: Instruction, name: str | None = None) -> Value:
        """Records an instruction under a fresh name, with the user's line in its metadata."""
        attributes = draft.attributes.updated(metadata=self.annotations.metadata(caller()))
        name = self.fresh(legal_name(name or draft.opcode), numbered=True)
        self.frame.instructions.append(replace(draft, name=name, attributes=attributes))
        return self.last()

    def last(self) -> Value:
        """The value of the latest instruction."""
        return Value(self.builder, self.frame, self.frame.instructions[-1])

    def finish(self, name: object) -> Value:
        """Gives the last instruction what the user has asked for on the result of a call."""
        last = self.frame.instructions[-1]
        if extra := self.annotations.on_result(last.shape):
            pairs = {**last.attributes.without("metadata"), **extra}
            last = replace(last, attributes=Attributes.of({**pairs, **last.attributes}))
        if name is not None and name != last.name:
            last = replace(last, name=self.fresh(allowed_name(name)))
        self.frame.instructions[-1] = last
        return self.last()

    def require_own(self, value: Value) -> Value:
        """Requires a value of the current computation, and returns it."""
        if value._frame is self.frame:
            return value
        if value._builder is not self.builder:
            raise Invalid(
                f"needs values of the builder {self.builder.name}, but {value.name} is from "
                f"another one, named {value._builder.name}"
            )
        raise Invalid(
            f"is in the computation {self.frame.name}, but {value.name} is from "
            f"{value._frame.name}. A computation sees only its own values: pass others in as "
            "operands or in a loop's state, make constants inside it, and return its results"
        )


def _as_declared(declared: Shape, found: Shape) -> Shape:
    """The declared shape, with the `<=` of both. Raises `Invalid` if they disagree."""
    if not compatible(declared, found):
        raise Invalid(f"is declared {shown(declared)}, but its operands give {shown(found)}")
    pairs = zip(declared.leaves(), found.leaves(), strict=True)
    return with_dynamic(declared, (tuple(sorted({*a.dynamic, *b.dynamic})) for a, b in pairs))


@dataclass(frozen=True, repr=False)
class ProgramShape:
    """What a module takes and gives. It prints as the signature of a computation does in HLO."""

    parameters: tuple[Shape, ...]
    result: Shape
    names: tuple[str, ...]

    @classmethod
    def of(cls, entry: Computation) -> Self:
        """The signature of a computation."""
        shapes = tuple(parameter.shape for parameter in entry.parameters)
        names = tuple(parameter.name for parameter in entry.parameters)
        return cls(shapes, entry.root.shape, names)

    def __repr__(self) -> str:
        pairs = zip(self.names, self.parameters, strict=True)
        taken = ", ".join(f"{name}: {shape.text(layout=False)}" for name, shape in pairs)
        return f"({taken}) -> {self.result.text(layout=False)}"


def computation_of(
    name: str, instructions: Sequence[Instruction], root: str, callees: Mapping[str, Computation]
) -> Computation:
    """Makes a computation of the parameters, what the root needs, and the ops with effects."""
    whole = Computation(name, tuple(instructions), root)
    live = Liveness(reached_from(whole, callees)).live(whole)
    kept = (
        instruction
        for instruction in instructions
        if instruction.name in live or instruction.opcode == "parameter"
    )
    return Computation(name, tuple(kept), root)


def reached_from(entry: Computation, callees: Mapping[str, Computation]) -> Module:
    """A module of the entry and the computations that it reaches."""
    return without_dead_computations(Module(entry.name, (*callees.values(), entry), entry.name))


def module_of(name: str, entry: Computation, callees: Mapping[str, Computation]) -> Module:
    """Makes a module, read back from its own text so that findings have lines to point at."""
    text = to_text(replace(reached_from(entry, callees), name=name))
    module = parse(Document(f"<{name}>", text)).module
    assert module is not None
    return module
