"""Every module of the corpus runs on CPU, or says why not."""

from dataclasses import replace

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.ir.traversal import without_dead_computations
from hlo_lab.values import memory
from support import shared
from support.agreement import agreed, assert_close

pytestmark = pytest.mark.acceptance

ROOM = 6 * 2**30
REASONS = {
    "triton_add_kernel.hlo": "triton_kernel_call_ffi",
    "auto_layout.hlo": "XLA rejects dot",
    "reference_hlo_deepseek3.txt": "cut short",
    "module_0012.SyncTensorsGraph.147.fused_computation.5.hlo": "is not defined",
    "module_0012.SyncTensorsGraph.147.triton_softmax_computation.2.hlo": "is not defined",
    "hlo_llama31_405b_fp8_16x8.hlo": "Not enough memory",
    "hlo_llama31_70b_bf16_16x8.hlo": "Not enough memory",
    "hlo_llama31_8b_bf16_1x8.hlo": "Not enough memory",
    "nv_maxtext_1n1g_jit_train_step_before_optimization.hlo": "Not enough memory",
}


@pytest.fixture(autouse=True)
def _modest_machine(monkeypatch):
    real = memory.available_bytes
    monkeypatch.setattr(memory, "available_bytes", lambda: min(real() or ROOM, ROOM))


@pytest.mark.timeout(1200)
def test_each_module_runs_or_says_why():
    ran, refused = 0, {}
    for path in sorted(each for each in shared("corpus").rglob("*") if each.is_file()):
        for module in hl.scan(path).modules:
            try:
                hl.run(module, constants="random")
                ran += 1
            except hl.HloLabError as error:
                refused[path.name] = str(error)
    for name, message in refused.items():
        assert REASONS.get(name, "no failure at all") in message, message
    assert ran >= 106


@pytest.mark.parametrize("folder", ["vllm_a100/dump_debug", "vllm_a100/dump_rms", "alpa_v100"])
def test_an_optimised_module_agrees_with_its_unoptimised_form(folder):
    befores = sorted(shared(f"corpus/{folder}").glob("*.before_optimizations.txt"))
    assert befores
    for before in befores:
        (after,) = before.parent.glob(before.name.replace("before_", "sm_*_gpu_after_"))
        first, second = hl.run(before), hl.run(after)
        assert all(np.isfinite(each).all() for each in first.outputs)
        assert_close(second.inputs, first.inputs, 0)
        for found, wanted in zip(second.per_device, first.per_device, strict=True):
            assert_close(found, wanted, 0.01)


def test_the_fusions_of_a_tpu_agree_with_the_reference():
    module, done = hl.load(shared("corpus/maxtext/reference_hlo_deepseek3.txt")).ir, 0
    for computation in module.definitions:
        part = without_dead_computations(replace(module, entry_name=computation.name, findings=()))
        largest = max(x.element_count for each in part.instructions for x in each.shape.leaves())
        if computation.name.startswith("fused") and largest < 3e6:
            agreed(part, tolerance=0.02)
            done += 1
    assert done > 30
