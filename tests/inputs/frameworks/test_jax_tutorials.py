"""Each tutorial's program gives its library's own result."""

import pytest

import hlo_lab as hl
from support.jax_results import assert_same
from support.tutorials_jax import PROGRAMS

QUICK = ("pallas_matmul", "scan_rnn_with_print", "shard_map_matmul", "trimmed_regression_step")
NAMES = [x if x in QUICK else pytest.param(x, marks=pytest.mark.acceptance) for x in PROGRAMS]


@pytest.mark.parametrize("name", NAMES)
def test_a_tutorial_gives_its_own_result(name):
    program = PROGRAMS[name]()
    m = hl.load(program.source, args=program.args, kwargs=program.kwargs)
    assert None not in m.ir.input_paths + m.ir.output_paths
    assert_same(hl.run(m).result, program.expected, program.rtol)
    again = hl.run(m, args=program.args, kwargs=program.kwargs, on="reference")
    assert_same(again.result, program.expected, program.rtol)
