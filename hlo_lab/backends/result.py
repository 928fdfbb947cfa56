"""What a backend returns, as plain data. `tools/run` has the form of a run that users get."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

from hlo_lab.ir.module import Module
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.signature import ShardedBinding, nested_by_path
from hlo_lab.ir.tuple_tree import unflatten
from hlo_lab.values.dtypes import Array, Value


@dataclass(frozen=True, repr=False, eq=False)
class Run:
    """The outputs of one run on one backend, with what it was given."""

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
    ir_module: Module | None = None
    """Set by `Backend.run`. It is left out of what comes back from a cluster."""
    seed: int = 0
    constants: Mapping[str, object] = field(default_factory=dict)
    """The value of each elided constant, given or invented."""
    details: Mapping[str, str] = field(default_factory=dict)
    """The device, the versions and the settings."""
    values: Mapping[str, Array] = field(default_factory=dict)
    """In a run that was saved with them, device 0's intermediate values, by instruction."""
    _with_values: Callable[[Run, Sequence[str] | None], Run] | None = None
    _joined: list[Value] | None = None
    """In a saved run whose outputs are shards, the whole arrays."""

    @property
    def outputs(self) -> list[Value]:
        """The leaves of device 0's result, depth first, at their real sizes. A token is None."""
        return self.per_device[0]

    @property
    def _whole_outputs(self) -> list[Value]:
        """The outputs, with the shards joined if the program was compiled for several devices."""
        binding = self.ir_module.binding if self.ir_module else None
        if len(self.per_device) > 1 and isinstance(binding, ShardedBinding):
            return binding.joined(self.per_device)
        return self._joined or self.outputs


def paths_of(module: Module | None, outputs: int) -> tuple[str | None, ...]:
    """A path or None for each of so many outputs. A module may declare another number."""
    paths = module.output_paths if module else ()
    return paths if len(paths) == outputs else (None,) * outputs


def result_of(module: Module, outputs: Sequence[Value]) -> Any:
    """The outputs as the program returns them, or else in the tuples of the module's result."""
    if module.binding:
        return module.binding.result(outputs)
    if len(module.output_paths) != len(outputs):
        return tuple(outputs)
    paths = [path for path in module.output_paths if path is not None]
    if paths and len(paths) == len(outputs):
        return nested_by_path(paths, outputs)
    return unflatten(module.entry.root.shape, iter(outputs))


class Plan(NamedTuple):
    """How many runs go before the profiler starts, and how many it records."""

    warmup: int
    repeats: int


class Execution(NamedTuple):
    """What XLA returned for a program, with its timings."""

    outputs: list[list[Value]]
    """Of each of PJRT's replicas."""
    device: str
    compile_seconds: float
    """Of the compile that made the executable, which may have been in an earlier call."""
    transfer_seconds: float
    """The inputs to the device and the outputs back, once."""
    xspace: bytes
    """The profile of a `Plan`'s repeats. Like `run_seconds`, it is empty if there was no plan."""
    run_seconds: list[float]
    notes: tuple[str, ...] = ()
