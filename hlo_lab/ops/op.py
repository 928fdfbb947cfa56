"""What a definition of an opcode consists of, and how it enters the table."""

from __future__ import annotations

import copy
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from typing import (
    Any,
    ClassVar,
    NamedTuple,
    Protocol,
    Self,
    TypeVar,
    cast,
    get_origin,
    get_type_hints,
)

import numpy as np

from hlo_lab.ir.attributes import Attributes
from hlo_lab.ir.module import Computation, Instruction
from hlo_lab.ir.shapes import ArrayShape, OmittedShape, Shape
from hlo_lab.ir.wording import count, did_you_mean
from hlo_lab.ops.choices import Choice, Draw, Known
from hlo_lab.ops.decoding import Callee, decode
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions
from hlo_lab.ops.faults import BadAttribute, Invalid, Unsupported
from hlo_lab.ops.rounding import Decides, Rounds
from hlo_lab.values.dtypes import Array

_SHORTHAND = re.compile(r"\b(add|multiply|maximum|minimum|or|and|lt|ge|gt)_(pred|[a-z]+\d+)\b")


class Example:
    """One use of an op, with its inputs and its expected result.

    Args:
        text: An instruction from its shape on. Lines before it define helpers, as `a = …`.
            `add_f32`, `lt_s32` and the like name a computation of two scalars.
        gives: The result, or a tuple of its leaves. `...` stands for a leaf with no promised value,
            and NotImplemented for an op with no kernel. With several devices, a list of those.
        uses: Any other computations.
        given: The inputs, if `text` has the parameters itself.
        devices: The number of replicas.
        not_on_xla: Why XLA on CPU cannot confirm the result, and where it is from instead.
        operands: Each as ("s32", values), or as values of the first type in `text`. The type may be
            a whole shape. With several devices, the values are a list of one for each.
    """

    def __init__(
        self,
        text: str,
        /,
        *,
        gives: Any,
        uses: str = "",
        given: Sequence[Any] = (),
        devices: int = 1,
        not_on_xla: str = "",
        **operands: Any,
    ) -> None:
        self.text, self.gives, self.uses = text.strip(), gives, uses
        self.devices, self.not_on_xla = devices, not_on_xla
        self._operands, self._given = operands, given

    def module_text(self) -> str:
        """The HLO text of a whole module that holds the example."""
        *helpers, root = (line.strip() for line in self.text.split("\n"))
        parameters = (
            f"{name} = {shape} parameter({number})"
            for number, (name, shape, _) in enumerate(self._parameters())
        )
        body = "\n  ".join([*parameters, *helpers, f"ROOT result = {root}"])
        shorthands = dict.fromkeys(_SHORTHAND.findall(self.text + self.uses))
        callees = [_scalar_computation(*shorthand) for shorthand in shorthands]
        callees.append(self.uses.strip())
        header = f", replica_count={self.devices}" if self.devices > 1 else ""
        blocks = [f"HloModule example{header}", *callees, f"ENTRY main {{\n  {body}\n}}\n"]
        return "\n\n".join(filter(None, blocks))

    def inputs(self, device: int = 0) -> list[Any]:
        """The module's inputs on one device."""
        inputs = [*(values for *_, values in self._parameters()), *self._given]
        return [values[device] if self.devices > 1 else values for values in inputs]

    def _parameters(self) -> Iterator[tuple[str, str, Any]]:
        first_type = re.findall(r"(\w+)\[", self.text)[0]
        for name, given in self._operands.items():
            kind, values = given if isinstance(given, tuple) else (first_type, given)
            sizes = np.shape(values)[self.devices > 1 :] if "[" not in kind else ()
            yield name, kind if "[" in kind else str(ArrayShape(kind, sizes)), values


def _scalar_computation(function: str, kind: str) -> str:
    root = f"{kind}[] {function}(a, b)"
    if function in ("lt", "ge", "gt"):
        root = f"pred[] compare(a, b), direction={function.upper()}"
    parameters = f"a = {kind}[] parameter(0)\n  b = {kind}[] parameter(1)"
    return f"{function}_{kind} {{\n  {parameters}\n  ROOT c = {root}\n}}"


class Family(StrEnum):
    """The groups into which opcodes fall, in the docs and in the colours of a graph."""

    PARAMETER = "parameter"
    CONSTANT = "constant"
    ELEMENTWISE = "elementwise"
    MOVEMENT = "data movement"
    REDUCTION = "reduction"
    ALGEBRA = "linear algebra"
    CONTROL = "control flow"
    TUPLE = "tuple"
    SIZE = "dynamic size"
    COLLECTIVE = "collective"
    TRANSFER = "transfer"
    OTHER = "other"


class Work(NamedTuple):
    """The arithmetic of one run of an op, counted as XLA's `HloCostAnalysis` does."""

    flops: int = 0
    """A multiply-add is two. Arithmetic on integers counts too."""
    transcendentals: int = 0
    applies: Sequence[tuple[Callee, int]] = ()
    """Computations whose arithmetic comes on top, each with how often it is applied."""


class Traffic(NamedTuple):
    """The bytes that one run of an op reads and writes."""

    reads: Sequence[int] = ()
    """Bytes, by operand."""
    writes: int = 0

    @property
    def total(self) -> int:
        return sum(self.reads) + self.writes


def elements(shape: Shape) -> int:
    """The number of elements in all the arrays of a shape."""
    return sum(leaf.element_count for leaf in shape.leaves())


def first_elements(shape: Shape) -> int:
    """The number of elements in the first array, for an op that works on several alike."""
    return next((leaf.element_count for leaf in shape.leaves()), 0)


def data_bytes(shape: Shape) -> int:
    """The bytes in all the arrays of a shape, without the padding of tiles."""
    return sum(leaf.byte_count for leaf in shape.leaves())


_T = TypeVar("_T")

OPCODES: dict[str, type[Op]] = {}
TARGETS: dict[str, type[Op]] = {}
"""Custom-calls, by target."""


class Machine(Protocol):
    """The interpreter, as a kernel sees it. Device d is replica d // partitions."""

    replica: int
    partition: int
    replicas: int
    partitions: int
    header: Attributes
    """The module's own attributes."""
    random: np.random.Generator
    state: dict[str, Any]
    """What ops keep on this device from one instruction to the next."""

    def call(self, callee: Callee, *values: Any) -> Any:
        """Runs a computation once."""

    def map(self, callee: Callee, *arrays: Array) -> list[Array]:
        """Applies a computation of scalars to each element. One array for each result."""

    def decide(self, value: Any) -> int:
        """The number in a scalar that steers control flow."""

    def exchange(self, devices: Sequence[int], value: Any) -> list[Any]:
        """Waits until each of these devices has come with a `Parcel`, and returns them all."""

    def call_back(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """The results of the Python callback that is being evaluated."""

    def tick(self) -> None:
        """Lets a long kernel be stopped."""


class Op:
    """An opcode's definition. An instance is one use of it, with its attributes decoded.

    A subclass annotates the attributes that it reads; one with no default is required. The
    signature of `infer` gives the number of operands, and which of them have to be arrays. If the
    first parameter of `evaluate` is named `machine`, it gets the interpreter. An instance is shared
    by all instructions that differ only in their names and metadata.
    """

    family: ClassVar[Family]
    examples: ClassVar[Sequence[Example]] = ()
    no_kernel: ClassVar[str] = ""
    """Why the op has no value on a host, as the rest of a sentence that starts with its name."""

    # Traits. Code outside ops/ reads them here, or as sets of opcodes from `traits.py`.

    is_pure: ClassVar[bool] = True
    """False if its value depends on more than its operands, or if it may have a side effect."""
    has_side_effect: ClassVar[bool] = False
    """Whether XLA keeps it even if nothing reads it. For `rng`, only some versions do."""
    is_free: ClassVar[bool] = False
    """Whether it touches no data itself: it only names buffers, orders ops or runs others."""
    is_plumbing: ClassVar[bool] = False
    """Whether it only brings values to other ops, so that a summary may leave it out."""

    calls_whole: ClassVar[bool] = False
    """Whether its computations run on whole values, and not on single elements as a reducer."""
    is_call: ClassVar[bool] = False
    """Whether it runs one computation once on its operands, so that it can be inlined."""
    is_control_flow: ClassVar[bool] = False
    """Whether the instructions that it calls are scheduled, and get buffers, like its siblings."""

    is_identity: ClassVar[bool] = False
    """Whether its value is that of its first operand."""
    forwards_operand: ClassVar[bool] = False
    """Whether its result is in the buffers of its first operand, which it does not write."""
    updates_in_place: ClassVar[bool] = False
    """Whether it may write its result over its first operand, though it is not elementwise."""

    moves: ClassVar[int] = 0
    """How many leading operands it only copies elements from; -1 for all."""
    is_reshape: ClassVar[bool] = False
    """Whether it only gives all of its one operand other dimensions, repeating it if need be."""
    is_slice: ClassVar[bool] = False
    """Whether it reads no more of its first operand than it returns."""
    changes_layout: ClassVar[bool] = False
    """Whether XLA inserts it to give a value another layout or memory space."""
    reads_bits: ClassVar[bool] = False
    """Whether its value depends on how its operand's type encodes numbers."""
    is_product: ClassVar[bool] = False
    """Whether it is a matrix product or a convolution."""
    rounds: ClassVar[Rounds] = Rounds.NEVER
    decides: ClassVar[Decides] = Decides.NOTHING

    is_opaque: ClassVar[bool] = False
    """Whether it hands values on without looking inside: `evaluate` gets them with their sizes."""
    sets_sizes: ClassVar[bool] = False
    """Whether its operands after the first are the dynamic sizes of its result."""
    pads: ClassVar[bool] = False
    """Whether its first result is its first operand, padding and all, and the rest are sizes."""
    finds_sizes: ClassVar[bool] = False
    """Whether only the kernel knows its result's sizes, so `dynamic_dimensions` is not asked."""

    def __init__(
        self,
        instruction: Instruction,
        operands: Sequence[Shape],
        computations: Mapping[str, Computation],
    ) -> None:
        self.opcode: str = instruction.opcode
        self.shape: Shape = instruction.shape
        """As declared. A kernel sees real sizes here."""
        self.operands: tuple[Any, ...] = tuple(operands)
        """As declared, at their bounds."""
        self.attributes: Attributes = instruction.attributes
        self.literal: str = instruction.literal
        self.computations: Mapping[str, Computation] = computations
        for key, hint in attributes_of(type(self)).items():
            if key in self.attributes:
                setattr(self, key, decode(key, self.attributes[key], hint, computations))
            elif not hasattr(self, key):
                close = did_you_mean(key, self.attributes)
                has = f": it has {close.removeprefix(' Did you mean ')[:-1]}=" if close else ""
                raise BadAttribute(f"needs the attribute {key}=, and has none of that name{has}")

    def infer(self, *operands: Any, **_: Any) -> Shape:
        """The shape that the operands give, without regard to `<=` and layouts."""
        raise NotImplementedError

    def dynamic_dimensions(self, *operands: Any, **_: Any) -> DynamicDimensions:
        """Says how real sizes pass from the operands to the result.

        Gets shapes with `<=` where the values are dynamic, whatever is declared.
        """
        return DynamicDimensions()

    def stays_static(self, operand: ArrayShape, axis: int, leaf: int = 0) -> bool:
        """Whether an axis is static in both the operand and the result that XLA sizes by it."""
        declared = [*self.shape.leaves()][leaf : leaf + 1]
        return not any(axis in shape.dynamic for shape in (operand, *declared))

    def evaluate(self, *values: Any, **_: Any) -> Any:
        """The reference kernel.

        Gets arrays at their real sizes, and changes none. The result may be of a wider type.
        """
        raise Unsupported(self.no_kernel)

    def out_of_bounds(self, *arrays: Any, **_: Any) -> tuple[str, str] | None:
        """Reports an index out of range: "clamped" or "dropped", and the rest of a sentence."""
        return None

    def propagate_taint(self, arrays: Sequence[Array], taints: Sequence[Array]) -> Array | None:
        """Which elements of the result depend on tainted ones, if the default would overstate."""
        return None

    def choices(
        self, machine: Machine, arrays: Sequence[Array], results: Sequence[Array], draw: Draw
    ) -> Iterator[Choice]:
        """What XLA leaves to the backend on these operands. `results` are the kernel's leaves."""
        yield from ()

    def may_choose(self, machine: Machine, known: Known) -> bool:
        """Whether `choices` may find any, on some values."""
        return type(self).choices is not Op.choices

    def tells_nans_apart(self, machine: Machine) -> bool:
        """Whether its value may depend on the sign or the payload of a NaN, which are open."""
        return False

    def aligned(self, result: Any, like: Any) -> Any:
        """Of the results that are as right as this one, the nearest to `like`."""
        return result

    def work(self) -> Work | None:
        """The arithmetic of one run, at the bounds. None if that cannot be known."""
        return Work()

    def traffic(self) -> Traffic:
        """The bytes that one run touches, at the bounds."""
        if self.is_free:
            return Traffic()
        reads, writes = [*map(data_bytes, self.operands)], data_bytes(self.shape)
        return Traffic([writes, *reads[1:]] if self.is_slice else reads, writes)

    def describe(self, *names: Any, **_: Any) -> str:
        """What this use does, with its own numbers. Gets the operands' names; `checked` passed."""
        return ""

    @property
    def result(self) -> ArrayShape:
        """The declared shape, for an op whose operands do not determine it."""
        if isinstance(self.shape, OmittedShape):
            raise Invalid("has no declared shape, and its operands do not determine one")
        if not isinstance(self.shape, ArrayShape) or self.shape.is_token:
            raise Invalid(f"gives an array, but is declared {self.shape.text(layout=False)}")
        return self.shape

    @property
    def result_type(self) -> str | None:
        """The declared element type, for an op that may widen or narrow its operands'."""
        return self.shape.element_type if isinstance(self.shape, ArrayShape) else None

    def checked(self) -> Shape:
        """Applies the shape rule, once the operands are of the number and kind that it takes."""
        takes = signature_of(type(self))
        if not takes.least <= len(self.operands) <= takes.most:
            more = "" if takes.least == takes.most else "at least "
            wanted = f"{more}{count(takes.least, 'operand')}"
            if takes.least < takes.most < len(self.operands):
                wanted = f"at most {takes.most} operands"
            raise Invalid(
                f"has {count(len(self.operands), 'operand')}; {self.opcode} takes {wanted}"
            )
        for number, shape in enumerate(self.operands):
            is_array = isinstance(shape, ArrayShape) and not shape.is_token
            if not is_array and takes.arrays[min(number, len(takes.arrays) - 1)]:
                found = shape.text(layout=False)
                raise Invalid(f"needs an array as operand {number}, but has {found}")
        return self.infer(*self.operands)

    def resized(self, shape: Shape) -> Self:
        """A copy of the op with another result shape."""
        other = copy.copy(self)
        other.shape = shape
        return other


def _remembered(function: Callable[[type[Op]], _T]) -> Callable[[type[Op]], _T]:
    """`cache`, whose annotations reject a class as a key."""
    return cast("Callable[[type[Op]], _T]", cache(function))


@dataclass(frozen=True)
class Signature:
    """How many operands a definition takes, which are arrays, and if it needs a `Machine`."""

    least: int
    most: float
    arrays: tuple[bool, ...]
    needs_machine: bool


@_remembered
def signature_of(definition: type[Op]) -> Signature:
    """Reads a definition's signature from its `infer` and `evaluate`."""
    _, *parameters = inspect.signature(definition.infer).parameters.values()
    positional = [
        parameter for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD
    ]
    named = [
        parameter for parameter in positional if parameter.kind is not parameter.VAR_POSITIONAL
    ]
    return Signature(
        sum(parameter.default is parameter.empty for parameter in named),
        len(named) if named == positional else float("inf"),
        tuple(parameter.annotation in (ArrayShape, "ArrayShape") for parameter in positional),
        "machine" in inspect.signature(definition.evaluate).parameters,
    )


@_remembered
def attributes_of(definition: type[Op]) -> dict[str, Any]:
    """The attributes that a definition annotates, with their types."""
    hints = get_type_hints(definition).items()
    return {key: hint for key, hint in hints if get_origin(hint) is not ClassVar}


_D = TypeVar("_D", bound=type[Op])


def define(*opcodes: str, family: Family) -> Callable[[_D], _D]:
    """A class decorator that enters a definition in `OPCODES` under these opcodes."""

    def enter(definition: _D) -> _D:
        definition.family = family
        OPCODES.update(dict.fromkeys(opcodes, definition))
        return definition

    return enter


def target(*names: str) -> Callable[[_D], _D]:
    """A class decorator that enters a definition in `TARGETS` under these custom-call targets."""

    def enter(definition: _D) -> _D:
        definition.family = Family.OTHER
        TARGETS.update(dict.fromkeys(names, definition))
        return definition

    return enter
