"""The results of `hl.run` and `hl.backends`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hlo_lab.backends.result import Run as RunData
from hlo_lab.backends.result import paths_of, result_of
from hlo_lab.backends.saved_runs import write_run
from hlo_lab.ir.errors import HloLabError, UnknownNameError
from hlo_lab.ir.saving import PathLike, require_writable
from hlo_lab.ir.wording import count
from hlo_lab.module import Module
from hlo_lab.report.arrays import MOST_OUTPUTS, listed_outputs, output_lines, preview, real_shape
from hlo_lab.report.blocks import Block, Code, Data, Heading, Notes, Table, Text, and_more
from hlo_lab.report.result import Result
from hlo_lab.tools.run.values import json_value

if TYPE_CHECKING:
    from pathlib import Path

    import pandas as pd


class Run(RunData, Result):
    """The result of `hl.run` or `hl.load_run`."""

    @classmethod
    def of(cls, run: RunData) -> Run:
        """The public form of what a backend returned."""
        return cls(**vars(run))

    @property
    def module(self) -> Module:
        """The module that was run."""
        assert self.ir_module
        return Module(self.ir_module)

    @property
    def result(self) -> Any:
        """The outputs in the structure that the program returns."""
        assert self.ir_module
        return result_of(self.ir_module, self._whole_outputs)

    @property
    def _paths(self) -> tuple[str | None, ...]:
        return paths_of(self.ir_module, len(self.outputs))

    def save(self, path: PathLike, *, values: bool | Sequence[str] = False) -> Path:
        """Writes one file, which `hl.load_run` reads and `hl.compare` takes as a backend.

        Args:
            values: True runs the module once more, to keep the value of each array instruction of
                its entry too. A list of names keeps only those.
        """
        # Checked first, since the second run may be long.
        target = require_writable(path)
        if not isinstance(values, bool | list | tuple):
            raise HloLabError(f"values= takes True, False or a list of names, not {values!r}.")
        if values and self._with_values:
            return write_run(self._with_values(self, None if values is True else values), target)
        if values and not (values is True and self.values):
            raise HloLabError("A run that was loaded cannot compute values: use hl.run again.")
        return write_run(self, target)

    def _blocks(self) -> Iterable[Block]:
        which = " of device 0; .per_device has all" if len(self.per_device) > 1 else ""
        outputs = count(len(self.outputs), "output")
        yield Data(self._fields)
        yield Heading(f"{self.module_name} on {self.backend}: {outputs}{which}")
        yield Code("\n".join(output_lines(self.shapes, self.outputs, self._paths)), only="text")
        rows = [
            (
                name,
                real_shape(self.shapes[number], self.outputs[number]),
                preview(self.outputs[number]),
            )
            for number, name in listed_outputs(len(self.outputs), self._paths).items()
        ]
        yield Table(["output", "shape", "value"], rows, code={0, 1, 2}, only="html")
        yield Text(and_more(len(self.outputs), MOST_OUTPUTS, ".outputs"), muted=True, only="html")
        yield Notes(self.notes, prefix="  note: ", key="notes")

    def _fields(self) -> dict[str, object]:
        fields = {
            "module": self.module_name,
            "backend": self.backend,
            "outputs": json_value(self.outputs),
        }
        if len(self.per_device) > 1:
            fields["per_device"] = json_value(self.per_device)
        shapes = list(map(real_shape, self.shapes, self.outputs))
        return fields | {"shapes": shapes, "paths": self._paths}

    def _table(self) -> pd.DataFrame:
        import pandas as pd

        shapes = map(real_shape, self.shapes, self.outputs)
        rows = zip(range(len(self.outputs)), shapes, self.outputs, self._paths, strict=True)
        return pd.DataFrame(rows, columns=["output", "shape", "value", "path"])


@dataclass(frozen=True, repr=False, eq=False)
class Backends(Result, Mapping[str, str]):
    """The backends that are present: each name that `on=` takes, with its hardware."""

    _hardware: dict[str, str]

    def __getitem__(self, name: str) -> str:
        if name not in self._hardware:
            raise UnknownNameError(f"There is no backend {name!r} here, only {', '.join(self)}.")
        return self._hardware[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._hardware)

    def __len__(self) -> int:
        return len(self._hardware)

    def _blocks(self) -> Iterable[Block]:
        yield Data(lambda: self._hardware)
        yield Text("\n".join(f"{name}: {hardware}" for name, hardware in self.items()), only="text")
        yield Table(["backend", "hardware"], list(self.items()), code={0}, only="html")

    def _table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(list(self.items()), columns=["backend", "hardware"])

    def _input_paths(self) -> Iterable[str]:
        return ()
