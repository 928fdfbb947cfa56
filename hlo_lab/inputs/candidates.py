"""A module that has been found but not yet parsed, and the choice among several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath

from hlo_lab.backends.xla.headers import unpack
from hlo_lab.ir.diagnostics import Document, Finding, report
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.wording import count, did_you_mean
from hlo_lab.syntax.parser import parse

_MOST_CHOICES = 20
_MOST_COMPARED = 64


@dataclass(eq=False)
class Candidate:
    """A module that has been found, and is parsed on demand."""

    name: str
    format: str
    file: str
    line: int | None
    read: Callable[[], Module]
    text: Callable[[], str] = str
    """Its HLO text, where that can be had without a conversion."""
    is_loose: bool = False
    """Whether it is only a run of instructions, which counts if there is no module."""
    is_in_folder: bool = False
    number: int | None = None
    """The id that XLA gave the module. This and the rest come from a dump's file names."""
    stage: str = ""
    pass_name: str = ""
    side_files: list[str] = field(default_factory=list)

    @cached_property
    def module(self) -> Module:
        """The module, parsed on first use."""
        return self.read()

    @property
    def is_open(self) -> bool:
        """Whether the module has been parsed."""
        return "module" in vars(self)

    @property
    def when(self) -> str:
        """Its stage in a compile, and the pass before it."""
        return f"{self.stage}, after {self.pass_name}" if self.pass_name else self.stage

    @property
    def label(self) -> str:
        """Its name and place, for a list of choices."""
        return f"{self.name} ({self.place})"

    @property
    def place(self) -> str:
        """What tells it from the others: an id and a stage, or a file and a line."""
        if self.number is not None:
            return ", ".join(filter(None, [f"id {self.number}", self.when]))
        file = PurePath(self.file).name
        if not self.line:
            return file
        return (
            f"{file}:{self.line}" if self.is_in_folder or "[cell " in file else f"line {self.line}"
        )


def with_findings(module: Module, findings: Sequence[Finding]) -> Module:
    """The module with these findings before its own."""
    return replace(module, findings=(*findings, *module.findings)) if findings else module


def choose(source: str, found: Sequence[Candidate], name: str | None, index: int | None) -> Module:
    """The module that `name` and `index` pick. If they leave several, the error lists them."""
    numbered = list(enumerate(found))
    if index is not None:
        require_index(index, len(found), source, "module")
        numbered = [numbered[index]]
    if name is not None:
        names = list(dict.fromkeys(candidate.name for _, candidate in numbered))
        matching = [
            pair for pair in numbered if name in (pair[1].name, PurePath(pair[1].file).name)
        ]
        if not matching:
            raise HloLabError(
                f"{source} has no module named {name!r}.{did_you_mean(str(name), names)} "
                f"It has:{_choices(numbered)}"
            )
        numbered = matching
    first = numbered[0][1]
    if len(numbered) == 1:
        return first.module
    if _are_copies([candidate for _, candidate in numbered]):
        message = f"this module is there {len(numbered)} times, and the first was read"
        return with_findings(
            first.module, [Finding("load.copies", "note", message, None, first.line, first.file)]
        )
    raise HloLabError(
        f"{source} holds {len(numbered):,} modules. Choose one with name= or index=:"
        + _choices(numbered)
    )


def require_index(index: object, total: int, source: str, what: str) -> None:
    """Raises unless `index=` picks one of the `total` things, called `what`, that a source has."""
    if not isinstance(index, int) or not -total <= index < total:
        raise HloLabError(f"index={index!r}, but {source} holds {count(total, what)}.")


def _are_copies(found: Sequence[Candidate]) -> bool:
    """Each worker of a job logs the same module."""
    if (
        len(found) > _MOST_COMPARED
        or len({(candidate.name, candidate.file) for candidate in found}) > 1
    ):
        return False
    try:
        return all(candidate.module == found[0].module for candidate in found[1:])
    except HloLabError:
        return False


def _choices(numbered: Sequence[tuple[int, Candidate]]) -> str:
    lines = [
        f"\n  index={number}: {candidate.label}" for number, candidate in numbered[:_MOST_CHOICES]
    ]
    if len(numbered) > _MOST_CHOICES:
        lines.append(f"\n  … and {len(numbered) - _MOST_CHOICES:,} more; hl.scan lists them all")
    return "".join(lines)


def read_printed(text: str, source: str) -> Module:
    """Parses the text that XLA printed for a proto, StableHLO or a JAX object.

    Its lines are those of that text, since the source has none.
    """
    module, findings, *_ = parse(Document(f"{source} as HLO", text))
    if module is None:
        raise HloLabError(f"Found no HLO instruction in {source}.\n{report(findings)}".strip())
    return unpack(module)


def relocated(
    module: Module, document: Document, move: Callable[[Computation, Instruction], Instruction]
) -> Module:
    """The module with the lines of its own source. `move` gives an instruction its line there."""
    definitions = []
    for owner in module.definitions:
        moved = tuple(move(owner, instruction) for instruction in owner.instructions)
        line = min((instruction.line for instruction in moved if instruction.line), default=None)
        definitions.append(replace(owner, instructions=moved, line=line))
    return replace(module, definitions=tuple(definitions), document=document)
