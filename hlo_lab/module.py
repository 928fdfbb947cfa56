"""The public `Module`, `Computation` and `Instruction`: thin handles on the IR.

A handle knows its module, and can show and export itself. The layers below take its `.ir`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hlo_lab.ir.attributes import Attributes
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.frames import Source
from hlo_lab.ir.module import ByName
from hlo_lab.ir.module import Computation as IrComputation
from hlo_lab.ir.module import Instruction as IrInstruction
from hlo_lab.ir.module import Module as IrModule
from hlo_lab.ir.shapes import Shape
from hlo_lab.ir.wording import printable_table
from hlo_lab.syntax.printer import to_text

if TYPE_CHECKING:
    import pandas as pd

    from hlo_lab.viewer.widgets.graph import Graph


@dataclass(frozen=True, repr=False)
class Module:
    """An HLO module, as `hl.load` returns it. It never changes."""

    ir: IrModule

    @property
    def name(self) -> str:
        """The name on the `HloModule` line."""
        return self.ir.name

    @property
    def attributes(self) -> Attributes:
        """The other fields of the `HloModule` line, as text."""
        return self.ir.attributes

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What was repaired, skipped or found wrong while it was loaded."""
        return self.ir.findings

    @property
    def inputs(self) -> tuple[object, ...] | None:
        """One value for each parameter, if the module came with them."""
        return self.ir.inputs

    @property
    def is_dynamic(self) -> bool:
        """Whether the size of any value can be below its bound."""
        return self.ir.is_dynamic

    @cached_property
    def computations(self) -> ByName[Computation]:
        """The computations, by name."""
        handles = [Computation(computation, self.ir) for computation in self.ir.definitions]
        return ByName(handles, f"computation of {self.name}")

    @property
    def entry(self) -> Computation:
        """The computation that a run starts in."""
        return self.computations[self.ir.entry_name]

    @cached_property
    def instructions(self) -> Instructions:
        """The instructions of all computations, in the order of the text."""
        return Instructions(self.ir.definitions, self.ir)

    def __getitem__(self, name: str) -> Instruction:
        """The instruction `name`, or `computation/name` if the name repeats."""
        computation, instruction = self.ir.find(name)
        return Computation(computation, self.ir)._handle(instruction)

    def __contains__(self, name: str) -> bool:
        return name in self.ir

    def to_text(self) -> str:
        """HLO text that parses back to an equal module. Control characters are escaped."""
        return to_text(self.ir)

    def to_proto(self) -> bytes:
        """A serialised `HloModuleProto`. XLA makes it, in a worker process."""
        from hlo_lab.inputs.protos.modules import to_proto

        return to_proto(self.ir)

    def to_stablehlo(self) -> str:
        """StableHLO text. It has no layouts, control dependencies or names of instructions."""
        from hlo_lab.backends.xla.conversions import to_stablehlo

        return to_stablehlo(self.ir)

    def to_frame(self) -> pd.DataFrame:
        """A table with a row for each instruction."""
        import pandas as pd

        from hlo_lab.report.tables import with_origin

        paths = dict(zip(map(id, self.ir.entry.parameters), self.ir.input_paths, strict=True))
        rows = (
            {
                "instruction": self.ir.label(computation, instruction.name),
                "computation": computation.name,
                "opcode": instruction.opcode,
                "shape": str(instruction.shape),
                "dynamic": instruction.shape.is_dynamic,
                "operands": instruction.operands,
                "line": instruction.line,
                "source": (source := self.ir.source_of(computation, instruction)) and str(source),
                "path": paths.get(id(instruction)),
            }
            for computation, instruction in self.ir.walk()
        )
        return printable_table(with_origin(pd.DataFrame(rows)))

    def __repr__(self) -> str:
        return repr(self.ir)

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        return self._graph()._repr_mimebundle_()

    def _ipython_display_(self) -> None:
        from IPython.display import display

        from hlo_lab.report.html import shows_html

        if shows_html():
            self._graph()._ipython_display_()
        else:
            display({"text/plain": repr(self)}, raw=True)

    def _graph(self) -> Graph:
        from hlo_lab.viewer.explorer.session import Session
        from hlo_lab.viewer.explorer.subject import Subject
        from hlo_lab.viewer.widgets.graph import plain_graph

        return plain_graph(Session(Subject(self.ir)))


@dataclass(frozen=True, repr=False)
class Computation:
    """A computation of a module."""

    ir: IrComputation
    ir_module: IrModule = field(compare=False)

    @property
    def name(self) -> str:
        """Its name, without the `%`."""
        return self.ir.name

    @cached_property
    def instructions(self) -> Instructions:
        """Its instructions, in the order of the text."""
        return Instructions((self.ir,), self.ir_module)

    @property
    def parameters(self) -> tuple[Instruction, ...]:
        """Its parameters, in the order of their numbers."""
        return tuple(map(self._handle, self.ir.parameters))

    @property
    def root(self) -> Instruction:
        """The instruction whose value it returns."""
        return self._handle(self.ir.root)

    def _handle(self, instruction: IrInstruction) -> Instruction:
        copied = instruction.name, instruction.opcode, instruction.shape, instruction.operands
        return Instruction(instruction, self.ir, self.ir_module, *copied)

    def to_text(self) -> str:
        """Its HLO text."""
        return to_text(self.ir)

    def __repr__(self) -> str:
        return repr(self.ir)


@dataclass(frozen=True, slots=True, repr=False)
class Instruction:
    """An instruction of a module."""

    ir: IrInstruction
    ir_computation: IrComputation = field(compare=False)
    ir_module: IrModule = field(compare=False)
    # What a loop over a large module reads is copied, since a property takes much longer.
    name: str
    opcode: str
    shape: Shape
    """As declared, which may be wrong."""
    operands: tuple[str, ...]
    """The names of its operands."""

    @property
    def attributes(self) -> Attributes:
        """Its `key=value` pairs, as text."""
        return self.ir.attributes

    @property
    def line(self) -> int | None:
        """Its line in the user's file, from 1."""
        return self.ir.line

    @property
    def source(self) -> Source | None:
        """The line of the user's own code that it belongs to, and never a library's.

        An op with no such frame has its caller's, and a fusion that of the op that does its work.
        """
        return self.ir_module.source_of(self.ir_computation, self.ir)

    @property
    def stack(self) -> tuple[Source, ...]:
        """Every Python frame that its metadata names, innermost first."""
        return self.ir.stack

    def to_text(self) -> str:
        """Its line of HLO text."""
        return to_text(self.ir)

    def __repr__(self) -> str:
        return self.to_text()


class _Draft:
    """A handle whose fields can still be set, as `ir.module.Draft` is for the IR."""

    __slots__ = Instruction.__slots__


@dataclass(frozen=True, repr=False, eq=False)
class Instructions(Sequence[Instruction]):
    """The instructions of some computations. A handle is made only when it is asked for."""

    _computations: Sequence[IrComputation]
    _module: IrModule

    def __iter__(self) -> Iterator[Instruction]:
        module = self._module
        for computation in self._computations:
            for instruction in computation.instructions:
                handle: Any = _Draft()
                handle.ir = instruction
                handle.ir_computation, handle.ir_module = computation, module
                handle.name, handle.opcode = instruction.name, instruction.opcode
                handle.shape, handle.operands = instruction.shape, instruction.operands
                handle.__class__ = Instruction
                yield handle

    def __len__(self) -> int:
        return sum(len(computation.instructions) for computation in self._computations)

    def __getitem__(self, index: Any) -> Any:
        return self._all[index]

    @cached_property
    def _all(self) -> tuple[Instruction, ...]:
        return tuple(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Instructions | tuple) and self._all == tuple(other)

    def __hash__(self) -> int:
        return hash(self._all)

    def __add__(self, other: Iterable[Instruction]) -> tuple[Instruction, ...]:
        return (*self, *other)

    def __repr__(self) -> str:
        return repr(self._all)
