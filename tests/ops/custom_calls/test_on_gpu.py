"""Modules as JAX and XLA make them for a GPU, or made them in the past, on the reference."""

import os
import shutil
import subprocess
import sys

import jax
import pytest

import hlo_lab as hl
from support.recordings import programs
from support.recordings.replay import FOLDER, assert_as_recorded, loaded

NO_GPU = 3
QUICK = ("svd_tall_complex64", "svd_qr_wide_float32", "eig_vectors_float32")
OWN_PLATFORMS = {key: value for key, value in os.environ.items() if key != "JAX_PLATFORMS"}
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.mark.parametrize(
    "record",
    [
        pytest.param(record, id=f"{file}-{name}")
        for file in ("for_h100", "old_lapack")
        for name, record in loaded(FOLDER / f"{file}.json.xz").items()
    ],
)
def test_a_recorded_module(record):
    assert_as_recorded(record)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        pytest.param(
            function, shapes, id=name, marks=() if name in QUICK else pytest.mark.acceptance
        )
        for name, function, shapes, _ in programs.factorisations()
    ],
)
def test_lowered_for_cuda_against_jax_on_cpu(function, shapes, request):
    inputs = programs.inputs_for(shapes)
    text = jax.jit(function).trace(*inputs).lower(lowering_platforms=("cuda",)).as_text("hlo")
    on_cpu = programs.svd if "polar" in request.node.name else function
    wanted = jax.jit(on_cpu)(*jax.device_put(inputs, jax.devices("cpu")[0]))
    assert_as_recorded(programs.record(text, inputs, wanted))


@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="it needs an NVIDIA GPU")
def test_against_the_results_of_a_gpu(tmp_path):
    path = tmp_path / "records.json.xz"
    command = [sys.executable, FOLDER / "on_gpu.py", path]
    done = subprocess.run(command, capture_output=True, text=True, env=OWN_PLATFORMS)
    if done.returncode == NO_GPU:
        pytest.skip("this JAX finds no GPU")
    assert done.returncode == 0, done.stderr
    faults = {}
    for name, record in loaded(path).items():
        try:
            assert_as_recorded(record)
        except (AssertionError, hl.HloLabError) as fault:
            faults[name] = str(fault)
    assert not faults
