"""The settings of the reference interpreter, and its limits on steps, time and memory."""

import numbers
from dataclasses import dataclass
from typing import Any, Literal

from hlo_lab.ir.deadlines import Deadline
from hlo_lab.ir.errors import BackendError, HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.shapes import OmittedShape
from hlo_lab.ir.wording import byte_size, count
from hlo_lab.values.dtypes import why_unholdable
from hlo_lab.values.memory import available_bytes

DEFAULT_STEPS = 2_000_000
_SMALL = 2**24
_FEW_INSTRUCTIONS = 1_000
_FEW_ELEMENTS = 2**12

Filling = float | Literal["random"]


def whole(limit: Any) -> int:
    """A limit as an integer. It may be given as 1e9, or as infinity."""
    return int(min(limit, 2**62))


@dataclass(frozen=True, kw_only=True)
class Reference:
    """The reference interpreter, with settings of its own.

    Attributes:
        max_steps: How many instructions a device may execute, or None for no limit.
        max_bytes: How much memory a device's values may take. The host's own limit always holds.
        devices: How many devices to run on, where the module does not say.
        padding: What an op finds where it reads past a real size: a number, or "random".
    """

    max_steps: int | None = DEFAULT_STEPS
    max_bytes: int | None = None
    devices: int | None = None
    padding: Filling = 0

    def __post_init__(self) -> None:
        for key in ("max_steps", "max_bytes", "devices"):
            value = getattr(self, key)
            if value is None:
                continue
            if not (isinstance(value, numbers.Real) and value >= 1):  # type: ignore[operator]
                raise HloLabError(f"{key}= takes a number from 1, or None, not {value!r}.")
            object.__setattr__(self, key, whole(value))
        if isinstance(self.padding, str) and self.padding in ("nan", "inf", "-inf"):
            object.__setattr__(self, "padding", float(self.padding))
        is_number = isinstance(self.padding, numbers.Real) and not 1e308 < abs(self.padding) < 1e999
        if not (is_number or (isinstance(self.padding, str) and self.padding == "random")):
            raise HloLabError(f'padding= takes a number or "random", not {self.padding!r}.')


class Exceeded(Exception):
    """A limit was reached. The message is the rest of a sentence about an instruction."""


class Overdue(Exceeded):
    """The limit on steps or on time was reached."""


@dataclass
class Limits:
    """The limits of one run, which all its devices share."""

    steps: int | None = None
    """For each device."""
    memory: int | None = None
    deadline: Deadline | None = None
    is_cancelled: bool = False
    _unchecked: int = 0
    """Bytes granted since the host was last asked. Small values add up too."""

    def check(self, steps: int) -> None:
        """Raises `Overdue` if a device that has taken this many steps has to stop."""
        if self.is_cancelled:
            raise Overdue("was stopped")
        if self.steps is not None and steps > self.steps:
            raise Overdue(
                f"was still running after {count(self.steps, 'step')}, the limit. If it does end, "
                "raise the limit with on=hl.Reference(max_steps=…)"
            )
        if self.deadline and self.deadline.is_over:
            raise Overdue(overdue(self.deadline))

    def require(self, held: int, needed: int) -> None:
        """Raises `Exceeded` unless a kernel's `needed` bytes fit beside the `held` ones."""
        if self.memory is not None and held + needed > self.memory:
            raise Exceeded(
                f"needs about {byte_size(needed)} of memory beside the {byte_size(held)} in use, "
                f"and the limit is {byte_size(self.memory)}"
            )
        self._unchecked += needed
        if self._unchecked > _SMALL:
            self._unchecked = 0
            if (room := available_bytes()) is not None and max(needed, 2 * _SMALL) > room:
                raise Exceeded(
                    f"needs about {byte_size(needed)} of memory, and only {byte_size(room)} is free"
                )


def overdue(deadline: Deadline) -> str:
    """What is said of the instruction that was running when the time ran out."""
    return f"was still running at the timeout of {deadline.seconds:g} s"


def has_only_short_steps(module: Module) -> bool:
    """Whether a run comes back to `Limits.check` often enough to keep its time by itself."""
    return len(module.instructions) <= _FEW_INSTRUCTIONS and all(
        instruction.opcode != "custom-call"
        and not isinstance(instruction.shape, OmittedShape)
        and all(leaf.element_count <= _FEW_ELEMENTS for leaf in instruction.shape.leaves())
        for instruction in module.instructions
    )


def require_holdable(module: Module) -> None:
    """Raises if the module has a shape that no NumPy array can hold."""
    seen = set()
    for owner, instruction in module.walk():
        if id(instruction.shape) in seen:
            continue
        seen.add(id(instruction.shape))
        for reason in filter(None, map(why_unholdable, instruction.shape.leaves())):
            found = module.finding(owner, instruction, "run.shape", f"{instruction.name} {reason}")
            raise BackendError.of(found, "prepare")
