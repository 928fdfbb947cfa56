"""One instruction. It names its operands, so it can outlive them or point nowhere."""

import re
from dataclasses import dataclass, field

from hlo_lab.ir.attributes import NO_ATTRIBUTES, Attributes, fields, unquote
from hlo_lab.ir.frames import FrameTables, Source, sources_of
from hlo_lab.ir.shapes import Shape
from hlo_lab.ir.wording import printable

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
        return NAME.findall(self.attributes.get(CONTROL_PREDECESSORS, ""))

    @property
    def source(self) -> Source | None:
        """The Python file and line that made this instruction: the user's own, if it is known."""
        return found[-1] if (found := self.sources) else None

    @property
    def sources(self) -> tuple[Source, ...]:
        """The innermost Python line, and after a library's, the user's that called it."""
        return sources_of(fields(self.attributes.get("metadata", "")), self.frames)

    def __repr__(self) -> str:
        return printable(f"<Instruction {self.name} = {self.shape} {self.opcode}>")


class Draft:
    """An instruction whose fields can still be set. Setting its `__class__` freezes it.

    A frozen dataclass sets each field through a call, which would double the time of a load.
    """

    __slots__ = Instruction.__slots__
