"""The result of `hl.profile` and `hl.load_profile`."""

from __future__ import annotations

import gzip
import numbers
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from hlo_lab.backends.xla.profiling import Capture, profiling
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.saving import PathLike, require_not_input, suffix_of, write_bytes
from hlo_lab.ir.wording import printable_table
from hlo_lab.module import Module
from hlo_lab.report.blocks import Block, Text
from hlo_lab.report.html import require
from hlo_lab.report.result import Result
from hlo_lab.tools.profile import report
from hlo_lab.tools.profile.changes import ProfileChanges, compare_profiles
from hlo_lab.tools.profile.chrome import to_chrome_json
from hlo_lab.tools.profile.events import Events
from hlo_lab.tools.profile.modules import Programs, as_live
from hlo_lab.tools.profile.ops import Ops, by_kernel, grouped, ops_of, tensorflow_ops
from hlo_lab.tools.profile.recording import (
    Peaks,
    Recording,
    measure_peaks,
    of_this_process,
    peaks_in,
)
from hlo_lab.transforms.restoring import Restorer

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure


_NOT_YET = (
    "Nothing is recorded yet. Put the code inside `with hl.profile() as p:`, "
    "and read p after that block."
)


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Result):
    """Where the time went. Each table is made when it is first asked for."""

    _given: Recording | None = None
    _measured: list[Peaks] = field(default_factory=list)
    _sources: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self._recording.name

    @property
    def notes(self) -> tuple[str, ...]:
        """What is missing from the tables, or was changed to get them."""
        notes = (
            *report.notes_on(self._recording, self._events),
            *self._ops.notes,
            *report.notes_on_lines(self),
        )
        return tuple(dict.fromkeys(notes))

    @property
    def events(self) -> pd.DataFrame:
        """A row for each event of each device, stream and thread."""
        return self._event_frame.copy(deep=False)

    @property
    def ops(self) -> pd.DataFrame:
        """A row for each module, device and instruction, the slowest first.

        If XLA ran nothing, the rows are TensorFlow's own ops.
        """
        return self.to_frame()

    @property
    def modules(self) -> Mapping[str, Module]:
        """The optimised modules, by the names in the `module` column."""
        return self._programs

    @property
    def phases(self) -> Mapping[str, float]:
        """Seconds to compile, transfer and execute once. Empty unless a module was profiled."""
        return MappingProxyType(self._recording.phases)

    @property
    def peaks(self) -> Peaks | None:
        """A device's FLOPs and bytes a second, if they were measured or the profile states them."""
        return self._measured[0] if self._measured else peaks_in(self._recording.traces)

    def by(self, *keys: str, depth: int | None = None) -> pd.DataFrame:
        """The ops summed by "opcode", "scope", "source" or other columns.

        "kernel" sums a GPU's kernels instead, or the ops that TensorFlow ran without XLA.

        Args:
            depth: How many levels of each scope to keep.
        """
        if not keys:
            raise HloLabError('Name what to group by, such as .by("source").')
        if depth is not None and not (
            isinstance(depth, numbers.Integral) and depth > 0 and "scope" in keys
        ):
            raise HloLabError(f'depth= goes with "scope", and counts from 1; got {depth!r}.')
        if keys == ("kernel",):
            return printable_table(by_kernel(self._events))
        return grouped(self.ops, keys, depth)

    def timeline(self, *, start: float | None = None, end: float | None = None) -> Figure:
        """A lane for each device, stream or thread, between two times in seconds."""
        require("plotly", "Figures")
        from hlo_lab.tools.profile.charts import timeline_chart

        return timeline_chart(self.events, start, end)

    def top_ops(self, n: int = 15) -> Figure:
        """The slowest ops, as bars."""
        require("plotly", "Figures")
        from hlo_lab.tools.profile.charts import top_chart

        return top_chart(self, n)

    def treemap(self) -> Figure:
        """The time in each scope."""
        require("plotly", "Figures")
        from hlo_lab.tools.profile.charts import scope_chart

        return scope_chart(self)

    def roofline(
        self,
        *,
        flops_per_second: float | None = None,
        bytes_per_second: float | None = None,
        measure: bool = False,
    ) -> Figure:
        """Each op's speed against its FLOPs per byte, under the peaks that are known.

        Args:
            flops_per_second: The peak of one device, in place of that in `.peaks`.
            bytes_per_second: Likewise.
            measure: Measure the peaks on the machine that ran, and keep them as `.peaks`.
        """
        if measure and not self._measured:
            self._measured.append(measure_peaks(self._recording))
        require("plotly", "Figures")
        from hlo_lab.tools.profile.charts import roofline_chart

        return roofline_chart(self, flops_per_second, bytes_per_second)

    def compare(self, other: Profile) -> ProfileChanges:
        """What became slower or faster from this profile to the other."""
        if not isinstance(other, Profile):
            raise HloLabError(
                f"Compare with another profile, not a {type(other).__name__}. "
                "hl.load_profile reads one from a file."
            )
        return compare_profiles(self, other)

    def save(self, path: PathLike) -> Path:
        """Writes the dashboard as .html, the ops as .csv, or for Perfetto .json or .json.gz."""
        require_not_input([path], self._input_paths())
        if suffix_of(path) == ".json":
            return write_bytes(path, to_chrome_json(self))
        if Path(path).name.lower().endswith(".json.gz"):
            return write_bytes(path, gzip.compress(to_chrome_json(self), 4, mtime=0))
        if suffix_of(path) not in (".html", ".htm", ".csv"):
            raise HloLabError(
                f"Cannot save a profile as {str(path)!r}: use .html, .csv, or for Perfetto .json "
                "or .json.gz."
            )
        return super().save(path)

    def _blocks(self) -> Iterable[Block]:
        return report.blocks(self)

    def _table(self) -> pd.DataFrame:
        if self._ops.frame.empty and len(own := tensorflow_ops(self._events)):
            return own
        return self._xla_ops

    @property
    def _xla_ops(self) -> pd.DataFrame:
        return self._ops.frame.copy()

    def _input_paths(self) -> list[str]:
        original = self._recording.original
        return [original.document.path] if original else list(self._sources)

    @cached_property
    def _recording(self) -> Recording:
        assert self._given
        return self._given

    @cached_property
    def _events(self) -> Events:
        return Events.of(self._recording.traces)

    @cached_property
    def _event_frame(self) -> pd.DataFrame:
        return printable_table(self._events.to_frame(self._programs))

    @cached_property
    def _restorer(self) -> Restorer | None:
        return Restorer(self._recording.original) if self._recording.original else None

    @cached_property
    def _programs(self) -> Programs:
        traces = self._recording.traces
        protos = {key: proto for trace in traces for key, proto in trace.protos.items()}
        ran = (kind.program for kind in self._events.kinds if kind.is_in_program)
        if self._restorer:
            return Programs(protos, ran, True, self._restorer.restored)
        if self._recording.is_block:
            return Programs(protos, ran, True, as_live)
        return Programs(protos, ran, False, lambda module: module)

    @cached_property
    def _ops(self) -> Ops:
        return ops_of(self._events, self._programs, self._restorer)


@dataclass(frozen=True, eq=False, repr=False)
class LiveProfile(Profile):
    """A profile of the user's own JAX, PyTorch/XLA or TensorFlow code in a `with` block.

    It has its tables once the block has ended, however it ended.
    """

    _capture: Capture = field(default_factory=Capture)
    _session: ExitStack = field(default_factory=ExitStack)

    def __enter__(self) -> Self:
        if self._capture.xspaces:
            raise HloLabError("This profile is recorded already. Call hl.profile() for a new one.")
        self._session.enter_context(profiling(self._capture))
        return self

    def __exit__(self, *error: Any) -> None:
        self._session.__exit__(*error)

    def _blocks(self) -> Iterable[Block]:
        return super()._blocks() if self._capture.xspaces else [Text(f"<Profile: {_NOT_YET}>")]

    @cached_property
    def _recording(self) -> Recording:
        if not self._capture.xspaces:
            raise HloLabError(_NOT_YET)
        return of_this_process(self._capture)
