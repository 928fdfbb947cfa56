"""The folder that a reduction saves, run where hlo_lab cannot be imported."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.protocol import backend_of
from hlo_lab.tools.compare import result
from hlo_lab.values.tolerance import Tolerance
from support import NEGATE, SUM, entry
from support.planting import MARK, Faulty, against_faulty, planted

ALONE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["hlo_lab", "pandas", "plotly"]))
runpy.run_path(sys.argv[1], run_name="__main__")
"""
FAST = hl.Xla(options={"xla_cpu_enable_fast_min_max": True})


def reproduced(reduction, folder):
    script = reduction.save(folder / "new" / "repro") / "repro.py"
    return subprocess.run(
        [sys.executable, "-c", ALONE, script], capture_output=True, text=True, cwd="/"
    )


def maximum(shape, *more, before=""):
    return entry(
        f"x = {shape} parameter(0)",
        f"y = {shape} parameter(1)",
        f"m = {shape} maximum(x, y)",
        *more,
        before=before,
    )


def test_a_mismatch_with_narrow_and_dynamic_inputs(tmp_path):
    x = np.array([1, np.nan, 2], ml_dtypes.bfloat16)
    small = hl.reduce(
        hl.compare(maximum("bf16[<=5]"), [x, x[[1, 0, 2]]], on=["reference", FAST]), budget=1e-9
    )
    done = reproduced(small, tmp_path)
    assert (done.returncode, "MISMATCH in 1 element" in done.stdout) == (1, True), done.stderr
    assert done.stdout.count(" 2]\n") == 2, "the padding is cut off"


def test_two_xlas_on_replicas(tmp_path):
    text = maximum(
        "f32[2]",
        "ROOT all = f32[2] all-reduce(m), replica_groups={{0,1}}, to_apply=sum",
        before=SUM,
    )
    inputs = [hl.PerDevice([[1, 2], [1, np.nan]]), hl.PerDevice([[1, 2], [np.nan, 1]])]
    small = hl.reduce(hl.compare(text, inputs, on=["cpu", FAST]), budget=1e-9)
    done = reproduced(small, tmp_path)
    assert (done.returncode, "MISMATCH in 2 element" in done.stdout) == (1, True), done.stderr
    assert not (tmp_path / "new/repro/expected.npz").exists()


def test_a_sharded_module_and_a_predicate(tmp_path):
    sharding = "sharding={devices=[2]0,1}"
    text = entry(
        f"x = f32[4] parameter(0), {sharding}",
        f"ROOT y = f32[4] negate(x), {sharding}",
        header=", num_partitions=2",
    )
    small = hl.reduce(text, lambda m: True, inputs=[[1, 2, 3, 4]], budget=1e-9)
    done = reproduced(small, tmp_path)
    assert (done.returncode, "[-1. -2. -3. -4.]" in done.stdout) == (0, True), done.stderr


def test_an_error_whose_text_is_code(tmp_path):
    text = entry(
        "x = f32[] parameter(0)",
        """ROOT y = f32[] custom-call(x), custom_call_target="a'''+exit(7)+'''b\"""",
    )
    with pytest.raises(hl.BackendError) as caught:
        hl.run(text)
    done = reproduced(hl.reduce(caught.value), tmp_path)
    assert done.returncode == 1
    assert "exit(7)" in done.stderr.splitlines()[-1]


def test_the_module_and_the_inputs_load_again(tmp_path):
    small = hl.reduce(against_faulty(*planted(10, "fused")))
    folder = small.save(tmp_path)
    assert hl.load(folder / "module.hlo") == small.module
    with np.load(folder / "inputs.npz") as stored:
        assert not against_faulty(folder / "module.hlo", list(stored.values())).equal


def test_a_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(hl.HloLabError, match="Cannot write"):
        hl.reduce(NEGATE, lambda m: True).save(tmp_path / "file")


def test_the_users_text_stays_text_in_pages(tmp_path):
    more = f'{MARK % "alone"}, metadata={{source_file="<img src=x>.py" source_line=3}}, backend_config="<img src=x>"'
    comparison = against_faulty(
        entry("x = f32[2] parameter(0)", f"ROOT y = f32[2] negate(x), {more}"), [[1, 2]]
    )
    for found in (hl.locate(comparison), hl.reduce(comparison)):
        page = found.save(tmp_path / "page.html").read_text()
        assert "&lt;img src=x&gt;" in page
        assert "<img src=x>" not in page


def test_a_mismatch_of_small_numbers_fails_until_it_is_gone(tmp_path):
    """The outputs of the faulty side are recorded, and XLA is run."""
    text = entry("x = f32[2] parameter(0)", f"ROOT y = f32[2] negate(x), {MARK % 'alone'}")
    backends = [Faulty(), backend_of("cpu", RunOptions())]
    inputs = [np.float32([1e-8, 2e-8])]
    small = hl.reduce(result.compare(hl.load(text).ir, inputs, backends, Tolerance(), RunOptions()))
    done = reproduced(small, tmp_path)
    assert (done.returncode, "MISMATCH in 1 element" in done.stdout) == (1, True), done.stderr
    folder = tmp_path / "new/repro"
    np.savez(folder / "expected.npz", np.nextafter(-small.inputs[0], np.float32(0)))
    assert (
        subprocess.run([sys.executable, folder / "repro.py"], capture_output=True).returncode == 0
    )
