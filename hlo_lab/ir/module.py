"""Instructions, computations and modules: immutable, flat, and linked by name.

An instruction names its operands, so it can outlive them or point nowhere.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, Protocol, TypeVar

from hlo_lab.ir.attributes import NO_ATTRIBUTES, Attributes, fields, unquote
from hlo_lab.ir.diagnostics import Document, Finding, Severity
from hlo_lab.ir.errors import UnknownNameError
from hlo_lab.ir.frames import FrameTables, Source, metadata_in, stack_of, user_source
from hlo_lab.ir.origins import Origins
from hlo_lab.ir.shapes import Shape
from hlo_lab.ir.signature import Binding, Signature
from hlo_lab.ir.wording import count, did_you_mean, file_and_line, listing, printable, shorten

CALLS_ONE = (
    "to_apply",
    "calls",
    "condition",
    "body",
    "select",
    "scatter",
    "true_computation",
    "false_computation",
)
CALLS_MANY = ("branch_computations", "called_computations")
"""With `CALLS_ONE`, the attributes whose values name computations."""
CONTROL_PREDECESSORS = "control-predecessors"

# A pattern that starts with one fixed character is found several times as fast.
AFTER_CALL_KEY = f"=(?:{'|'.join(f'(?<={key}=)' for key in CALLS_ONE + CALLS_MANY)})"
_CALL_KEY = re.compile(AFTER_CALL_KEY)
# TensorFlow of 2017 put a function's attributes in its name: `body[T=float].v3`.
NAME = re.compile(r"[\w.\-]++(?:\[[^\[\]\s]*+\][\w.\-]*+)?")
_ARGUMENT = re.compile(r"[^\W\d]\w*(?:[\[.].*)?")


@dataclass(frozen=True, slots=True, repr=False)
class Instruction:
    """An immutable HLO instruction."""

    name: str
    opcode: str
    shape: Shape
    """As declared, which may be wrong."""
    operands: tuple[str, ...] = ()
    attributes: Attributes = NO_ATTRIBUTES
    literal: str = ""
    """What a `constant` or a `parameter` has in its parentheses."""
    line: int | None = field(default=None, compare=False)
    """The line of the user's file, from 1."""
    frames: FrameTables | None = field(default=None, compare=False)

    @property
    def parameter_number(self) -> int | None:
        """The number of a `parameter`, and None for any other opcode."""
        return int(self.literal) if self.opcode == "parameter" else None

    @property
    def is_elided(self) -> bool:
        """Whether this is a constant whose data XLA left out when it printed the module."""
        return "..." in self.literal

    @property
    def custom_call_target(self) -> str:
        """The target of a custom-call, and empty for any other opcode."""
        return unquote(self.attributes.get("custom_call_target", ""))

    @property
    def calls(self) -> tuple[tuple[str, str], ...]:
        """Each computation that this calls, as (attribute, computation)."""
        if not _CALL_KEY.search(self.attributes.text):
            return ()
        keys = set(self.attributes)
        return tuple(
            (key, name)
            for key in CALLS_ONE + CALLS_MANY
            if key in keys
            for name in NAME.findall(self.attributes[key])
        )

    @property
    def control_predecessors(self) -> list[str]:
        """The instructions that must run first, though they are not operands."""
        if CONTROL_PREDECESSORS not in self.attributes.text:
            return []
        return NAME.findall(self.attributes.get(CONTROL_PREDECESSORS, ""))

    @property
    def source(self) -> Source | None:
        """The innermost of its own frames that is the user's. `Module.source_of` knows more."""
        return user_source(self.stack)

    @property
    def stack(self) -> tuple[Source, ...]:
        """Every Python frame that its metadata names, innermost first."""
        return stack_of(fields(metadata_in(self.attributes.text)), self.frames)

    def __repr__(self) -> str:
        return printable(f"<Instruction {self.name} = {self.shape} {self.opcode}>")


class Draft:
    """An instruction whose fields can still be set. Setting its `__class__` freezes it.

    A frozen dataclass sets each field through a call, which would double the time of a load.
    """

    __slots__ = Instruction.__slots__


class _Named(Protocol):
    """Anything that has a name."""

    @property
    def name(self) -> str: ...


_T = TypeVar("_T", bound=_Named)


class ByName(Mapping[str, _T]):
    """A read-only index whose failed lookups offer close names. The first of a name wins."""

    def __init__(self, items: Sequence[_T], what: str) -> None:
        self._what = what
        self._items = {item.name: item for item in items}
        if len(self._items) < len(items):
            self._items.update((item.name, item) for item in reversed(items))

    def __getitem__(self, name: str) -> _T:
        if not isinstance(name, str) or name not in self._items:
            raise UnknownNameError(
                f"There is no {self._what} named {name!r}.{did_you_mean(str(name), self._items)}"
            )
        return self._items[name]

    def get(self, name: str, default: None = None) -> _T | None:  # type: ignore[override]
        return self._items.get(name, default)

    def __contains__(self, name: object) -> bool:
        return name in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"<{listing(list(self), most=20)}>"


@dataclass(frozen=True, repr=False)
class Computation:
    """An immutable HLO computation, with its instructions in the order written."""

    name: str
    instructions: tuple[Instruction, ...]
    root_name: str
    attributes: Attributes = NO_ATTRIBUTES
    line: int | None = field(default=None, compare=False)

    @cached_property
    def by_name(self) -> ByName[Instruction]:
        """The instructions by name."""
        return ByName(self.instructions, f"instruction of {self.name}")

    @property
    def root(self) -> Instruction:
        """The instruction whose value the computation returns."""
        return self.by_name[self.root_name]

    @cached_property
    def parameters(self) -> tuple[Instruction, ...]:
        """The `parameter` instructions, in the order of their numbers."""
        found = (x for x in self.instructions if x.opcode == "parameter")
        return tuple(sorted(found, key=lambda parameter: int(parameter.literal)))

    @cached_property
    def users(self) -> Mapping[str, tuple[str, ...]]:
        """For each instruction, the names of those that have it as an operand."""
        users: dict[str, list[str]] = {instruction.name: [] for instruction in self.instructions}
        for instruction in self.instructions:
            for operand in dict.fromkeys(instruction.operands):
                if operand in users:
                    users[operand].append(instruction.name)
        return {name: tuple(names) for name, names in users.items()}

    def __repr__(self) -> str:
        size = count(len(self.instructions), "instruction")
        return f"<Computation {printable(self.name)}: {size}>"


@dataclass(frozen=True, repr=False)
class Module:
    """An HLO module. Equality ignores where its text came from."""

    name: str
    definitions: tuple[Computation, ...]
    """The computations in the order written."""
    entry_name: str
    attributes: Attributes = NO_ATTRIBUTES
    frames: FrameTables | None = None
    findings: tuple[Finding, ...] = field(default=(), compare=False)
    """What loading repaired or could not read."""
    document: Document = field(default=Document(), compare=False)
    inputs: tuple[object, ...] | None = field(default=None, compare=False)
    """One value for each parameter, if the module came with them."""
    signature: Signature | None = field(default=None, compare=False)
    """Read it through `input_paths`, `output_paths` and `binding`, which notice a cut."""
    callbacks: tuple[Callable[..., Any], ...] = field(default=(), compare=False)
    """The Python functions that its custom-calls name by their index."""
    source_texts: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False)
    """The lines of the user's Python files, by the name that the metadata gives each."""
    is_live: bool = field(default=False, compare=False)
    """Whether it was traced in this process, so that its metadata names the user's own files."""
    user_packages: tuple[str, ...] = field(default=(), compare=False)
    """How the paths start of the installed packages that are the user's own."""
    checkpoint_names: Mapping[str, Sequence[tuple[str, str]]] = field(
        default_factory=dict, compare=False
    )
    """The values that the program named, each as (computation, instruction)."""

    def with_signature(
        self, input_paths: Sequence[str], output_paths: Sequence[str], binding: Binding | None
    ) -> Module:
        """A copy with a path for each parameter and each output. An input's may be empty."""
        names = [parameter.name for parameter in self.entry.parameters]
        by_name = dict(zip(names, input_paths, strict=True))
        signature = Signature(by_name, tuple(output_paths), self._root_identity, binding)
        return replace(self, signature=signature)

    @property
    def _root_identity(self) -> object:
        root = self.entry.root
        return root.name, root.operands, len(list(root.shape.leaves()))

    @cached_property
    def input_paths(self) -> tuple[str | None, ...]:
        """For each parameter, its path in the user's arguments, if that is known."""
        parameters = self.entry.parameters
        if self.signature:
            return tuple(self.signature.input_paths.get(x.name) or None for x in parameters)
        # JAX writes each parameter's path as its `op_name`.
        is_jax = self.name.startswith(("jit_", "pjit_", "pmap_"))
        names = (self.origins.own(x).op_name if is_jax else "" for x in parameters)
        return tuple(name if _ARGUMENT.fullmatch(name) else None for name in names)

    @cached_property
    def output_paths(self) -> tuple[str | None, ...]:
        """For each leaf of the result, its path as `Signature` has it, if that is known."""
        if self.signature and self.signature.root == self._root_identity:
            return self.signature.output_paths
        return tuple(None for _ in self.entry.root.shape.leaves())

    @property
    def binding(self) -> Binding | None:
        """The way from and to the program's own values, if this is still that program."""
        signature, names = self.signature, [parameter.name for parameter in self.entry.parameters]
        if signature and signature.root == self._root_identity:
            return signature.binding if list(signature.input_paths) == names else None
        return None

    def with_texts_of(self, original: Module) -> Module:
        """A copy with what is known of the program behind `original`, which this was compiled from.

        That is its Python text, its callbacks, and its paths as far as they fit.
        """
        signature = self.signature
        names = [parameter.name for parameter in self.entry.parameters]
        if original.signature and not signature and len(names) == len(original.input_paths):
            inputs = {x: path or "" for x, path in zip(names, original.input_paths, strict=True)}
            outputs = tuple(path for path in original.output_paths if path is not None)
            fits = len(outputs) == len(self.output_paths)
            signature = Signature(inputs, outputs, self._root_identity if fits else None)
        return replace(
            self,
            signature=signature,
            source_texts=original.source_texts,
            callbacks=self.callbacks or original.callbacks,
            is_live=original.is_live,
            user_packages=original.origins.user_packages,
        )

    @cached_property
    def origins(self) -> Origins:
        """Where its instructions came from. The methods below ask it."""
        return Origins(self)

    def source_of(self, computation: Computation, instruction: Instruction) -> Source | None:
        """The user's line that an instruction belongs to. Whatever shows a line asks this."""
        return self.origins.source(computation, instruction)

    def where(self, computation: Computation, instruction: Instruction, short: bool = False) -> str:
        """The user's `file:line`, or else the scope, or nothing. `short` is for a table's cell."""
        origin = self.origins.of(computation, instruction)
        if origin.source:
            return file_and_line(origin.source) if short else str(origin.source)
        scope = printable(origin.op_name)
        return shorten(scope[::-1], 60)[::-1] if short else scope

    def is_backward(self, computation: Computation, instruction: Instruction) -> bool:
        """Whether an instruction belongs to the backward pass, as far as its metadata tells."""
        return self.origins.of(computation, instruction).is_backward

    def code_at(self, source: Source | None) -> str:
        """The text of a Python line without its indentation, or nothing if it is not held."""
        lines = self.source_texts.get(source.file, ()) if source else ()
        return lines[source.line - 1].strip() if source and 0 < source.line <= len(lines) else ""

    @cached_property
    def computations(self) -> ByName[Computation]:
        """The computations by name."""
        return ByName(self.definitions, f"computation of {self.name}")

    @property
    def entry(self) -> Computation:
        """The ENTRY computation."""
        return self.computations[self.entry_name]

    @cached_property
    def instructions(self) -> tuple[Instruction, ...]:
        """The instructions of all computations, in the order written."""
        return tuple(chain.from_iterable(owner.instructions for owner in self.definitions))

    @cached_property
    def is_dynamic(self) -> bool:
        """Whether the size of any value can be below its bound."""
        shapes = {id(x.shape): x.shape for x in self.instructions}.values()
        is_declared = any(shape.is_dynamic for shape in shapes)
        return is_declared or any(x.opcode == "set-dimension-size" for x in self.instructions)

    def walk(self) -> Iterator[tuple[Computation, Instruction]]:
        """Every instruction, with the computation that holds it."""
        return ((owner, x) for owner in self.definitions for x in owner.instructions)

    @cached_property
    def callers(self) -> Mapping[str, tuple[Computation, Instruction]]:
        """The computations that the entry reaches, nearest first, each with its first call."""
        found: dict[str, tuple[Computation, Instruction]] = {}
        pending = deque([self.entry])
        while pending:
            owner = pending.popleft()
            for call, name in ((x, name) for x in owner.instructions for _, name in x.calls):
                if name not in found and name != self.entry_name and name in self.computations:
                    found[name] = owner, call
                    pending.append(self.computations[name])
        return found

    @cached_property
    def _owners(self) -> dict[str, list[Computation]]:
        owners: dict[str, list[Computation]] = {}
        for computation in self.computations.values():
            for name in computation.by_name:
                owners.setdefault(name, []).append(computation)
        return owners

    def find(self, name: str) -> tuple[Computation, Instruction]:
        """Resolves `name` or `computation/name`."""
        if not isinstance(name, str):
            raise UnknownNameError(
                f"Look an instruction up by its name, not by {name!r}; "
                "`.instructions` has them in order."
            )
        scope, _, unqualified = (part.removeprefix("%") for part in name.rpartition("/"))
        owners = [self.computations[scope]] if scope else self._owners.get(unqualified, [])
        if not owners:
            hint = did_you_mean(unqualified, self._owners)
            raise UnknownNameError(f"{self.name} has no instruction named {name!r}.{hint}")
        if len(owners) > 1:
            choices = listing([f"{owner.name}/{unqualified}" for owner in owners])
            raise UnknownNameError(
                f"{unqualified} is in {len(owners)} computations. Use one of: {choices}"
            )
        return owners[0], owners[0].by_name[unqualified]

    def __getitem__(self, name: str) -> Instruction:
        return self.find(name)[1]

    def __contains__(self, name: str) -> bool:
        scope, _, unqualified = (part.removeprefix("%") for part in name.rpartition("/"))
        return any(scope in ("", owner.name) for owner in self._owners.get(unqualified, ()))

    def label(self, computation: Computation, name: str) -> str:
        """The name by which results refer to an instruction: qualified only if it repeats."""
        return f"{computation.name}/{name}" if len(self._owners.get(name, ())) > 1 else name

    def finding(
        self,
        computation: Computation,
        instruction: Instruction,
        code: str,
        message: str,
        severity: Severity = "error",
        at: str = "",
        calls: Sequence[tuple[Computation, Instruction]] = (),
    ) -> Finding:
        """A finding that points at an instruction in the user's text, or at the part `at` of it.

        `calls` are those that led to the instruction, the outermost first, if they are known.
        """
        line, name = instruction.line, instruction.name
        excerpt = self.document.point_at(line, name, at)
        label = self.label(computation, name)
        source, scope, is_backward, *_ = self.origins.of(computation, instruction, calls)
        if source is None and instruction.opcode == "parameter":
            users = (computation.by_name[user] for user in computation.users.get(name, ()))
            source = next(filter(None, (self.source_of(computation, x) for x in users)), None)
        if is_backward:
            stop = "" if message.endswith((".", "?")) else "."
            message += f"{stop} {name} belongs to the backward pass"
        finding = Finding(code, severity, message, label, line, self.document.name, excerpt)
        return self.quoting(replace(finding, source=source, scope=scope))

    def quoting(self, finding: Finding) -> Finding:
        """A finding about this module, with the code of its Python line if that is held."""
        if not (self.is_live or self.source_texts):
            return finding
        return replace(finding, quote=self.code_at(finding.source), is_live=self.is_live)

    def with_computation(self, new: Computation) -> Module:
        """A copy in which `new` stands in for the computation of the same name."""
        kept = (new if old.name == new.name else old for old in self.definitions)
        return replace(self, definitions=tuple(kept))

    @property
    def counts(self) -> str:
        """Its size and its faults in words, as in "2 computations, 9 instructions, 1 error"."""
        parts = [
            count(len(self.definitions), "computation"),
            count(len(self.instructions), "instruction"),
        ]
        severities = [finding.severity for finding in self.findings]
        parts += [count(severities.count(x), x) for x in ("error", "warning") if x in severities]
        return ", ".join(parts)

    def __repr__(self) -> str:
        return printable(f"<Module {self.name}: {self.counts}>")
