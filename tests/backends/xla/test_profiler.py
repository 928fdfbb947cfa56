"""The profiler's private names, which move between versions of jax."""

import jax
import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.result import Plan
from hlo_lab.backends.xla import run
from hlo_lab.backends.xla.profiling import JAX, Capture, profiling
from support import NEGATE

pytestmark = pytest.mark.filterwarnings("ignore:builtin type:DeprecationWarning")


def modules_of_ops(xspace):
    planes = jax.profiler.ProfileData.from_serialized_xspace(xspace).planes
    stats = (dict(event.stats) for plane in planes for line in plane.lines for event in line.events)
    return [stat["hlo_module"] for stat in stats if "hlo_op" in stat]


@pytest.mark.parametrize("in_process", [False, True])
def test_only_the_repeats_are_profiled(in_process):
    xla = hl.Xla(in_process=in_process)
    sample = run.sample(hl.load(NEGATE).ir, None, xla, Plan(warmup=2, repeats=3), RunOptions())
    assert modules_of_ops(sample.xspace) == ["flip"] * 3
    assert len(sample.run_seconds) == 3


def test_a_block_ends_after_its_work_and_adds_no_op():
    square, x, kept = jax.jit(lambda x: x @ x), np.ones((700, 700), np.float32), Capture()
    with profiling(kept):
        square(x)
    assert modules_of_ops(kept.xspaces[JAX]) == ["jit__lambda"]


def test_a_block_does_not_start_inside_jaxs_profiler(tmp_path):
    refusal = pytest.raises(hl.HloLabError, match="recording already")
    with jax.profiler.trace(tmp_path), refusal, profiling(Capture()):
        pass
