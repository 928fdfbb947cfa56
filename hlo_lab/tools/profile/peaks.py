"""The most that a device can do: read from its profile, or measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from hlo_lab.tools.profile.trace import Trace


@dataclass(frozen=True)
class Peaks:
    """Of one device."""

    flops_per_second: float
    bytes_per_second: float
    origin: str


def peaks_in(traces: Sequence[Trace]) -> Peaks | None:
    """None unless the profile states both, and they are the same for all its devices."""
    found = set()
    for stats in (plane for trace in traces for plane in trace.planes.values()):
        flops = stats.get("peak_teraflops_per_second")
        moved = stats.get("peak_hbm_bw_gigabytes_per_second")
        if not (isinstance(flops, int | float) and isinstance(moved, int | float)):
            continue
        if 0 < flops < math.inf and 0 < moved < math.inf:
            device = stats.get("device_type_string") or "the device"
            found.add(Peaks(flops * 1e12, moved * 1e9, f"read from the profile, for {device}"))
    return found.pop() if len(found) == 1 else None
