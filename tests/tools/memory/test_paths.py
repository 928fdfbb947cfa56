"""Buffers and advice, in the user's own names and lines."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest

import hlo_lab as hl
from hlo_lab.tools.memory.result import board
from support import shared
from support.profiles import line_of


def array(*sizes):
    return jax.ShapeDtypeStruct(sizes, "float32")


def update(params, count, *, rate):
    new = jax.tree.map(lambda p: p * rate, params)
    count = jax.lax.fori_loop(0, 3, lambda _, n: jnp.sin(n), count)
    return {"params": new, "count": count}


ARGS = ({"a": array(512, 512), "b": array(512, 512), "c": array(256)}, array(64))
SIZES = {"['a']": 2**20, "['b']": 2**20, "['c']": 1024}


@pytest.mark.parametrize(
    ("function", "options"), [(update, {}), (update, {"estimate": True}), (jax.jit(update), {})]
)
def test_arguments_and_outputs_have_their_paths(function, options):
    found = hl.memory(function, args=ARGS, kwargs={"rate": 0.5}, **options)
    last = found.buffers_at(len(found.live) - 1).dropna(subset="path")
    assert dict(zip(last["path"], last["bytes"], strict=True)).items() >= {
        *((f"{root}{key}", n) for key, n in SIZES.items() for root in ("params", "['params']")),
        ("count", 256),
        ("['count']", 256),
    }
    (advice,) = (advice for advice in found.advice if "donate" in advice)
    key = "['a']" if "['a']" in advice else "['b']"
    line = line_of(update, "new =")
    assert f"result['params']{key}, made at {line}, has that of params{key}" in advice
    assert "`new = jax.tree.map(" in advice
    assert "params['a']" in str(found)
    assert "params['a']" in "".join(board(found).charts["Buffers"].layout.yaxis.ticktext)


def test_donation_is_kept_with_keyword_arguments():
    donating = jax.jit(update, donate_argnames="params", static_argnames="rate")
    for found in (
        hl.memory(donating, args=ARGS, kwargs={"rate": 0.5}),
        hl.memory(partial(donating, rate=0.5), args=ARGS),
    ):
        assert found.totals["output"] < 1024
        assert not any("donate" in advice for advice in found.advice)


def test_advice_says_when_a_buffer_belongs_to_the_backward_pass():
    def loss(table, rows):
        picked = table[rows]
        return picked.sum()

    def largest_gradient(table, rows):
        return jax.grad(loss)(table, rows).max()

    rows = jax.ShapeDtypeStruct((8,), "int32")
    for function in (largest_gradient, jax.jit(largest_gradient)):
        (advice,) = hl.memory(function, args=(array(1024, 512), rows)).advice
        assert line_of(loss, "picked =") in advice
        assert "backward pass" in advice


def test_a_report_has_jaxs_paths_and_no_line_of_a_library():
    found = hl.memory(
        """RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1073741824 bytes.
Peak buffers:
\tBuffer 1:
\t\tSize: 1.00GiB
\t\tOperator: op_name="jit(f)/transpose(jvp(Dense_0))/dot_general" \
source_file="/env/site-packages/flax/linen/linear.py" source_line=9
\t\tXLA Label: fusion
\t\tShape: f32[16384,16384]
\t\t==========================

\tBuffer 2:
\t\tSize: 64.00MiB
\t\tOperator: op_name="params['w']"
\t\tEntry Parameter Subshape: f32[16384,1024]
\t\t==========================
"""
    )
    assert found.buffers["source"].isna().all()
    assert found.buffers["path"].dropna().tolist() == ["params['w']"]
    assert "transpose(jvp(Dense_0))/dot_general" in found.advice[0]
    assert "backward pass" in found.advice[0]


def test_tensorflows_dump_has_scopes_and_no_paths():
    found = hl.memory(shared("frameworks/tf/keras_dump"))
    assert found.buffers[["source", "path"]].isna().all(axis=None)
    assert "sequential/dense/MatMul" in str(found)
