"""What a run returns."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.legacy.display import Tabular

if TYPE_CHECKING:
    import os
    from collections.abc import Callable, Mapping, Sequence
    from pathlib import Path

    from hlo_lab.ir.module import Module
    from hlo_lab.values.dtypes import Array, Value


@dataclass(frozen=True, repr=False, eq=False)
class Run(Tabular):
    """The result of `hl.run`."""

    per_device: list[list[Value]]
    """The outputs of each device."""
    inputs: list[object]
    """One value for each parameter, given or generated. `hl.run` takes it back."""
    shapes: tuple[ArrayShape, ...]
    """The declared shape of each output."""
    notes: tuple[str, ...]
    """Everything that was upgraded, adapted or invented."""
    module_name: str
    backend: str
    _: KW_ONLY
    module: Module | None = None
    seed: int = 0
    constants: Mapping[str, object] = field(default_factory=dict)
    """The value of each elided constant, given or invented."""
    details: Mapping[str, str] = field(default_factory=dict)
    """The device, the versions and the settings."""
    values: Mapping[str, Array] = field(default_factory=dict)
    """In a run that was saved with them, device 0's intermediate values, by instruction."""
    _with_values: Callable[[Run, Sequence[str] | None], Run] | None = None

    @property
    def outputs(self) -> list[Value]:
        """The leaves of device 0's result, depth first, at their real sizes. A token is None."""
        return self.per_device[0]

    def save(self, path: str | os.PathLike[str], *, values: bool | Sequence[str] = False) -> Path:
        """Writes one file, which `hl.load_run` reads and `hl.compare` takes as a backend.

        Args:
            values: True runs the module once more, to keep the value of each array instruction of
                its entry too. A list of names keeps only those.
        """
        from hlo_lab.backends.saved_runs import target_of, write_run

        target, run = target_of(path), self
        if not isinstance(values, bool | list | tuple):
            raise HloLabError(f"values= takes True, False or a list of names, not {values!r}.")
        if values and self._with_values:
            run = self._with_values(self, None if isinstance(values, bool) else values)
        elif values and not (values is True and self.values):
            raise HloLabError("A run that was loaded cannot compute values: use hl.run again.")
        return write_run(run, target)
