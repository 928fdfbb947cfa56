"""Applies the despecializer's rules in their order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.module import Instruction, Module
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.tiling import is_tiled
from hlo_lab.ir.traversal import without_dead_computations
from hlo_lab.ops.table import async_phase
from hlo_lab.transforms.despecializer import (
    gpu_libraries,
    kernels,
    layouts,
    matrices,
    products,
    schedule,
)
from hlo_lab.transforms.driver import Rule, Scope, rewrite

_PAIRS = (schedule.asynchronous_start, schedule.asynchronous_copy, schedule.asynchronous_end)
_FOR_STABLEHLO = (
    layouts.bitcast,
    layouts.joined_slices,
    schedule.combined_collective,
    schedule.lone_exchange,
)
_ANYWHERE = (schedule.fusion, *_FOR_STABLEHLO)
_CALLS = (
    gpu_libraries.cublas_product,
    gpu_libraries.cudnn_convolution,
    kernels.top_k,
    kernels.approximate_top_k,
    kernels.radix_sort,
    kernels.elementwise_call,
    kernels.threefry,
    matrices.triangular_solve,
    matrices.pivots_to_permutation,
    kernels.dynamic_window,
)
_ON_CPU = (
    schedule.marker,
    schedule.empty_buffer,
    matrices.linear_algebra,
    products.scaled_dot,
    products.ragged_dot,
)
# The starts of the targets that JAX itself emits for each platform.
_NATIVE = {
    "cuda": ("cu_lu_", "cu_threefry2x32_ffi"),
    "rocm": ("hip_",),
    "tpu": ("ApproxTopK", "PartialReduce"),
}
_DETAILS = "Dropped the tiles, memory spaces and kernel settings that another compile chose."


@dataclass(frozen=True)
class Adapted:
    """A despecialized module, with a note for each rule that changed it."""

    module: Module
    notes: list[str]
    refusals: list[Finding]
    """The instructions that needed a portable form and have none. They stay as they were."""


def adapt(module: Module, platform: str) -> Adapted:
    """Despecializes a module for a platform, given by JAX's name for it."""
    calls = [_unless(rule, _NATIVE.get(platform, ())) for rule in _CALLS]
    # A rule does not see the helpers of its own round.
    rounds: list[Sequence[Rule]] = [[*_ANYWHERE, *calls, *(_ON_CPU if platform == "cpu" else ())]]
    if _has_async_ops(module):
        rounds.insert(0, _PAIRS)
    detailed = _with_layout_details(module)
    if any(map(is_tiled, detailed)):
        rounds.append([products.mixed_precision])
    notes: list[str] = []
    refusals: list[Finding] = []
    for rules in rounds:
        done = rewrite(module, rules)
        module = done.module
        notes += done.summaries("Adapted")
        refusals += done.refusals
    if notes or module.attributes.get("is_scheduled") == "true" or detailed:
        module, had_details = layouts.without_backend_details(without_dead_computations(module))
        if had_details:
            notes.append(_DETAILS)
    return Adapted(module, notes, refusals)


def for_stablehlo(module: Module) -> Module:
    """Spells out what StableHLO would lose, such as the layouts of a `bitcast`. Fusions stay."""
    if _has_async_ops(module):
        module = rewrite(module, _PAIRS).module
    return rewrite(module, _FOR_STABLEHLO).module


def _has_async_ops(module: Module) -> bool:
    return "start" in map(async_phase, {instruction.opcode for instruction in module.instructions})


def _unless(rule: Rule, prefixes: tuple[str, ...]) -> Rule:
    def apply(old: Instruction, scope: Scope) -> Instruction | None:
        return None if old.custom_call_target.startswith(prefixes) else rule.apply(old, scope)

    return replace(rule, apply=apply)


def _with_layout_details(module: Module) -> list[ArrayShape]:
    shapes = {id(x.shape): x.shape for x in module.instructions}.values()
    return [x for shape in shapes for x in shape.leaves() if x.layout and x.layout.details]
