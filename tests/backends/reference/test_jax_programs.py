"""Programs as JAX lowers them and as XLA optimises them, against JAX's own results."""

import jax
import numpy as np
import pytest

import hlo_lab as hl
from support import shared
from support.jax_programs import PROGRAMS


@pytest.mark.parametrize("is_compiled", [False, True], ids=["lowered", "compiled"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program(name, is_compiled):
    inputs = list(np.random.default_rng(0).normal(0, 0.5, (2, 8, 8)).astype(np.float32))
    function = jax.jit(PROGRAMS[name], keep_unused=True)
    lowered = function.lower(*inputs)
    module = hl.load(lowered.compile() if is_compiled else lowered)
    assert [finding for finding in hl.check(module) if finding.severity == "error"] == []
    outputs = hl.run(module, inputs, on="reference").outputs
    for found, wanted in zip(outputs, jax.tree.leaves(function(*inputs)), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=2e-4, atol=2e-5)


@pytest.mark.acceptance
def test_a_module_optimised_for_a_gpu_equals_its_unoptimised_form():
    folder = shared("corpus/vllm_a100/dump_debug")
    before, after = (
        next(folder.glob(f"*{when}_optimizations.txt")) for when in ("before", "after")
    )
    first = hl.run(before, on="reference")
    for found, wanted in zip(
        hl.run(after, first.inputs, on="reference").outputs, first.outputs, strict=True
    ):
        found, wanted = found.astype(float), wanted.astype(float)
        assert np.abs(found - wanted).max() <= 0.02 * np.abs(wanted).max()
