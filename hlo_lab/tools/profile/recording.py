"""Recording a profile, and measuring the peaks of the machine that ran it."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.protocol import XlaBackend
from hlo_lab.backends.result import Plan
from hlo_lab.backends.xla.settings import Xla
from hlo_lab.inputs.candidates import read_printed
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import byte_size, count
from hlo_lab.tools.profile.files import read_trace
from hlo_lab.tools.profile.trace import Trace

_PRODUCT = """HloModule product
ENTRY e {{
  x = {t}[{n},{n}] parameter(0)
  y = {t}[{n},{n}] parameter(1)
  ROOT z = {t}[{n},{n}] dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
}}"""
_STREAM = """HloModule stream
more {{
  s = (s32[], f32[{n}]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  passes = s32[] constant({passes})
  ROOT goes = pred[] compare(i, passes), direction=LT
}}
once {{
  t = (s32[], f32[{n}]) parameter(0)
  j = s32[] get-tuple-element(t), index=0
  one = s32[] constant(1)
  k = s32[] add(j, one)
  v = f32[{n}] get-tuple-element(t), index=1
  w = f32[{n}] negate(v)
  ROOT u = (s32[], f32[{n}]) tuple(k, w)
}}
ENTRY e {{
  zero = s32[] constant(0)
  x = f32[{n}] iota(), iota_dimension=0
  first = (s32[], f32[{n}]) tuple(zero, x)
  last = (s32[], f32[{n}]) while(first), condition=more, body=once
  y = f32[{n}] get-tuple-element(last), index=1
  ROOT z = f32[1] slice(y), slice={{[1:2]}}
}}"""
"""In place, since the first touch of new memory takes longer than the reading of it."""
_CPU_SIDE, _DEVICE_SIDE = 1536, 8192
_STREAMED, _PASSES, _SECONDS = 2**26, 20, 600


@dataclass(frozen=True, eq=False)
class Recording:
    """The traces that a profile is made from, and how they were taken."""

    name: str
    traces: Sequence[Trace]
    notes: tuple[str, ...] = ()
    phases: Mapping[str, float] = field(default_factory=dict)
    original: Module | None = None
    """The user's module, if we compiled it."""
    machine: Xla | None = None
    """What ran it, if that can be reached."""


def record(module: Module, inputs: object, xla: Xla, plan: Plan, options: RunOptions) -> Recording:
    """Runs a module under XLA's profiler."""
    taken = XlaBackend(xla, options).sample(module, inputs, plan)
    phases = {
        "compile": taken.compile_seconds,
        "transfer": taken.transfer_seconds,
        "execute": statistics.fmean(taken.run_seconds),
    }
    summed = (
        f"The ops are summed over {count(plan.repeats, 'run')}, after {plan.warmup} to warm up; "
        "execute is the mean of one."
    )
    trace = read_trace(taken.xspace, f"The profile of {module.name}")
    notes = (summed, *taken.notes)
    return Recording(module.name, [trace], notes, phases, module, xla)


def of_this_process(xspace: bytes) -> Recording:
    """The recording of a `with hl.profile()` block."""
    trace = read_trace(xspace, "The profile of the block", may_be_empty=True)
    planes = " ".join(trace.lanes[lane].plane for lane in set(trace.lane.tolist()))
    accelerator = next((x for x in ("tpu", "gpu") if f"/device:{x.upper()}" in planes), None)
    # This process's JAX holds a TPU, and most of a GPU's memory.
    machine = Xla(accelerator, in_process=True) if accelerator else Xla()
    return Recording("JAX", [trace], machine=machine)


@dataclass(frozen=True)
class Peaks:
    """The most that one device can compute and move, and how that is known."""

    flops_per_second: float
    bytes_per_second: float
    origin: str


def peaks_in(traces: Sequence[Trace]) -> Peaks | None:
    """The peaks that a profile states, if it states both and all its devices have the same."""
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


def measure_peaks(recording: Recording) -> Peaks:
    """Measures the peaks, with large products and passes over an array too large for a cache."""
    if not (machine := recording.machine):
        raise HloLabError(
            f"{recording.name} was read from a file, so the machine that ran it cannot be "
            "measured. Give flops_per_second= and bytes_per_second=."
        )
    kind, side = ("f32", _CPU_SIDE) if machine.platform == "cpu" else ("bf16", _DEVICE_SIDE)
    plain = replace(machine, options={}, disable_passes=(), devices=None)

    def best(text: str) -> float:
        module = read_printed(text, "the measure of peaks")
        return min(
            XlaBackend(plain, RunOptions(_SECONDS)).sample(module, None, Plan(1, 3)).run_seconds
        )

    flops = 2 * side**3 / best(_PRODUCT.format(t=kind, n=side))
    moved = 8 * _STREAMED * _PASSES / best(_STREAM.format(n=_STREAMED, passes=_PASSES))
    how = f"a product of two {kind}[{side},{side}], and passes over {byte_size(4 * _STREAMED, 0)}"
    return Peaks(flops, moved, f"measured on {machine.platform}: {how}")
