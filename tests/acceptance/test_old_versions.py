"""`python=` on older versions of jax, which `tools/jax_env.sh` installs outside the checkout."""

import os
import subprocess
import sys
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlo_lab as hl
from support import CHECKOUT, entry, host_devices, shared

pytestmark = [
    pytest.mark.acceptance,
    pytest.mark.timeout(900),
    pytest.mark.skipif(sys.version_info >= (3, 14), reason="old jaxlibs have no such wheels"),
]
OLDEST = "0.4.34"
THREES = [[3] * 2, [3] * 6]


@cache
def older(version):
    script, environment = CHECKOUT / "tools/jax_env.sh", {**os.environ, "PYTHON": sys.executable}
    done = subprocess.run([script, version], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return hl.Xla(python=done.stdout.strip())


@pytest.mark.parametrize("order", [1, -1])
def test_the_concatenate_that_was_doubled(order, tmp_path):
    path, old = shared("faults/sharded_concatenate.hlo"), older(OLDEST)
    assert hl.run(path, THREES).outputs[0].tolist() == [3] * 8
    assert hl.run(path, THREES, on=old).outputs[0].tolist() == [6] * 8
    found = hl.compare(path, THREES, on=["cpu", old][::order])
    assert found.verdict == "mismatch"
    assert hl.locate(found).instruction == "joined"
    if order == 1:
        bisection = hl.bisect(found)
        assert bisection.passes == ["spmd-partitioning"]
        assert any(name.startswith("all-reduce") for name in bisection.changes[0].diff.added)
    script = hl.reduce(found).save(tmp_path / "repro") / "repro.py"
    for python, words in ((old.python, "MISMATCH"), (sys.executable, "The results agree")):
        done = subprocess.run([python, script], capture_output=True, text=True)
        assert words in done.stdout, done.stderr


@pytest.mark.parametrize("name", [x for x in host_devices.PROGRAMS if x != "mapped"])
def test_shardys_shardings_reach_the_older_partitioner(name):
    case = host_devices.results()[name, True]
    run = hl.run(case["lowered"], [case["input"]], on=older(OLDEST))
    for found, expected in zip(run.outputs, case["outputs"], strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_lapack_and_nested_tuples():
    a = np.float32([[4, 1], [2, 3]])
    run = hl.run(jnp.linalg.solve, args=(a, a[::-1]), on=older(OLDEST))
    np.testing.assert_allclose(run.outputs[0], np.linalg.solve(a, a[::-1]), rtol=1e-5)
    text = entry(
        "x = (s64[], (f32[2], pred[])) parameter(0)",
        "ROOT y = ((s64[], (f32[2], pred[]))) tuple(x)",
    )
    run = hl.run(text, [(2**60 + 1, ([1, 2], True))], on=older(OLDEST))
    assert [x.tolist() for x in run.outputs] == [2**60 + 1, [1, 2], True]


@pytest.mark.parametrize("root", ["(f32[2,3]{0,1}, f32[2,3]) tuple(x, x)", "f32[2,3]{0,1} abs(x)"])
def test_layouts_in_the_signature(root):
    x = [[1, 2, 3], [4, 5, 6]]
    text = entry("x = f32[2,3]{0,1} parameter(0)", f"ROOT y = {root}")
    assert hl.run(text, [x], on=older(OLDEST)).outputs[0].tolist() == x


def test_a_pass_can_be_disabled():
    path, x = shared("numerics/round_by_adding.hlo"), np.float32([0.3, 1.5, 2.7, -4.2])
    python = older(OLDEST).python
    assert hl.run(path, [x], on=older(OLDEST)).outputs[0].tolist() == x.tolist()
    run = hl.run(path, [x], on=hl.Xla(python=python, disable_passes=["algsimp"]))
    assert run.outputs[0].tolist() == [0, 2, 3, -4]
    with pytest.raises(hl.BackendError, match="Did you mean algsimp"):
        hl.run(path, [x], on=hl.Xla(python=python, disable_passes=["algsim"]))


@pytest.mark.parametrize(
    ("line", "lacking"),
    [
        ("f32[2] asin(x)", "the opcode asin"),
        ("f8e3m4[2] convert(x)", "the type f8e3m4"),
        ("f32[2] exponential(x), result_accuracy={mode=highest}", "the attribute result_accuracy"),
    ],
)
def test_what_it_lacks_is_named(line, lacking):
    with pytest.raises(hl.BackendError, match=f"y needs {lacking}, which jax {OLDEST} lacks"):
        hl.run(entry("x = f32[2] parameter(0)", f"ROOT y = {line}"), on=older(OLDEST))


def test_a_callback_is_called_from_0_6_on():
    def program(x):
        return jax.pure_callback(np.negative, x, x)

    x = np.float32([1, 2])
    assert hl.run(program, args=(x,), on=older("0.6.2")).outputs[0].tolist() == [-1, -2]
    with pytest.raises(hl.BackendError, match=r"cannot call on a jax before 0\.6"):
        hl.run(program, args=(x,), on=older(OLDEST))
