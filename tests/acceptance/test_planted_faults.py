"""XLA's own differences, planted in modules of 1,000 instructions."""

import math

import pytest

import hlo_lab as hl
from support.planting import needs_xla_with, planted

pytestmark = [pytest.mark.acceptance, pytest.mark.timeout(900)]


@pytest.mark.parametrize(
    ("fault", "housing", "surroundings", "at", "responsible"),
    [
        ("fused", "entry", "chain", 0.6, "fusion"),
        ("rounding", "entry", "layers", 0.05, "algsimp"),
        ("nan", "call", "streams", 0.95, "fusion"),
        ("fused", "loop", "layers", 0.3, "fusion"),
        ("rounding", "loop", "chain", 0.8, "algsimp"),
    ],
)
def test_locate_bisect_and_reduce(fault, housing, surroundings, at, responsible):
    needs_xla_with({"fused": "fma", "rounding": "reassociation", "nan": "fast-max"}[fault])
    module, inputs = planted(1000, fault, at=at, housing=housing, surroundings=surroundings)
    comparison = hl.compare(module, inputs)
    found, small = hl.bisect(comparison), hl.reduce(comparison)
    print(len(module.instructions), found.location.compiles, found.compiles, small.tries)
    assert (found.location.instruction, found.passes) == ("culprit", [responsible])
    assert found.location.compiles <= 2 * math.log2(len(module.instructions))
    assert len(small.module.instructions) <= 10
    assert hl.compare(small.module, small.inputs).verdict == comparison.verdict != "equal"
