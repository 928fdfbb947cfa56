import gc
import json

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.xla import pool, run
from hlo_lab.backends.xla.process import WorkerProcess
from support import EXAMPLE_INPUTS, EXAMPLE_LOG, NEGATE, entry, python, shared_files


@pytest.mark.parametrize("path", shared_files("cases/*.[lt][ox][gt]"))
def test_real_reports(path):
    case = json.loads(path.with_suffix(".json").read_text())
    outputs = hl.run(path, case["inputs"]).outputs
    for output, expected in zip(outputs, case["outputs"], strict=True):
        assert output.shape == np.shape(expected)
        np.testing.assert_allclose(output, expected, rtol=1e-4, atol=1e-5)


def test_what_jax_prints_today_runs():
    import jax
    import jax.numpy as jnp

    def step(a):
        total, _ = jax.lax.scan(lambda carry, row: (carry + row, None), jnp.zeros(3), a)
        return jnp.linalg.cholesky(a @ a.T + jnp.eye(3)), total  # The first calls LAPACK.

    a = np.random.default_rng(0).standard_normal((3, 3), np.float32)
    text = jax.jit(step).trace(a).lower(lowering_platforms=("cpu",)).as_text("hlo", debug_info=True)
    factor, total = hl.run(text, [a]).outputs
    np.testing.assert_allclose(factor, np.linalg.cholesky(a @ a.T + np.eye(3)), atol=1e-5)
    np.testing.assert_allclose(total, a.sum(0), atol=1e-5)
    assert any(
        instruction.source and instruction.source.file == __file__
        for instruction in hl.load(text).instructions
    )


def test_a_donated_input_is_left_intact():
    x = np.float32([1, 2])
    donating = NEGATE.replace("flip", "flip, input_output_alias={ {}: (0, {}, must-alias) }")
    for on in ("cpu", hl.Xla(in_process=True)):
        (output,) = hl.run(donating, [x], on=on).outputs
        assert (x.tolist(), output.tolist(), output.flags.writeable) == ([1, 2], [-1, -2], True)


def test_a_warm_run_only_executes(monkeypatch):
    m = hl.load(EXAMPLE_LOG)
    hl.run(m, EXAMPLE_INPUTS)
    requests, call = [], WorkerProcess.call

    def recorded(self, method, *arguments, **options):
        requests.append(method)
        return call(self, method, *arguments, **options)

    monkeypatch.setattr(WorkerProcess, "call", recorded)
    monkeypatch.delattr(run, "prepare")
    monkeypatch.delattr(run, "lower")
    assert hl.run(m, [EXAMPLE_INPUTS[0], 0.8]).outputs[0].tolist() == [1]
    assert requests == ["execute"]


def test_what_is_kept_is_bounded(monkeypatch):
    monkeypatch.setattr(pool, "_KEPT_EXECUTABLES", 2)
    gc.collect()
    before = len(run._memos)
    for n in (1, 2, 3, 1, 3):
        assert hl.run(entry(f"c = s32[] constant({n})")).outputs == [n]
    gc.collect()
    assert len(run._memos) == before
    assert len(pool.worker("cpu")._loaded) == 2


def test_running_imports_no_jax_and_no_ui_package():
    heavy = {"jax", "jaxlib", "ml_dtypes", "pandas", "plotly", "ipywidgets", "anywidget"}
    code = f"import sys, hlo_lab as hl; repr(hl.run({NEGATE!r})); print({heavy} & set(sys.modules))"
    assert python(code) == "set()"
