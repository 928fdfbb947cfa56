"""A module's runs under the profiler."""

from dataclasses import dataclass
from typing import NamedTuple

from hlo_lab.values.dtypes import Value


class Plan(NamedTuple):
    """How many runs go before the profiler starts, and how many it records."""

    warmup: int
    repeats: int


@dataclass(frozen=True)
class Sample:
    """The profile and the timings of a module's runs."""

    xspace: bytes
    compile_seconds: float
    """Of the compile that made the executable, which may have been in an earlier call."""
    transfer_seconds: float
    """The inputs to the device and the outputs back, once."""
    run_seconds: list[float]
    outputs: list[list[Value]]
    notes: tuple[str, ...] = ()
