"""One call names the line of a NaN bug, its cause, and a cure that works."""

import jax
import numpy as np
import pytest

import hlo_lab as hl

pytest.importorskip("flax")
from support.nan_bugs import MORE, TEN

QUICK = ("where_gradient", "f16_overflow", "entropy", "unstable_euler", "negative_variance")
BUGS = [
    pytest.param(bug, id=name, marks=() if name in QUICK else pytest.mark.acceptance)
    for name, bug in (TEN | MORE).items()
]


@pytest.mark.parametrize("bug", BUGS)
def test_the_line_the_cause_and_the_cure(bug):
    function, args = bug.make(cured=False)
    found = hl.trace(function, args=args, budget=0).first_nan
    assert (found.source.line, found.quote[-5:]) == (bug.line(), "# bug")
    assert bug.cause in found.message
    assert bug.cure in found.advice
    if where := bug.line("# where"):
        assert f"`where` at nan_bugs.py:{where}" in found.message

    function, args = bug.make(cured=True)
    trace = hl.trace(function, args=args)
    assert [x for x in trace.findings if x.severity != "note"] == []
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(jax.jit(function)(*args)))
