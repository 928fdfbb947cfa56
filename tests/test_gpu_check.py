"""`make gpu-check` and its runner. `.ci/run` runs all its steps, with the CPU standing in."""

import importlib
import os
import re
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

import hlo_lab as hl
from gpu_check import registry
from gpu_check.runner import run_steps
from support import CHECKOUT

TROUBLE = """
import os, signal, subprocess, sys, time
from pathlib import Path
from gpu_check.registry import Skip, step

@step(leaves="kept.txt")
def fails(on):
    Path("kept.txt").write_text(on)
    raise ValueError("a wrong value")

@step()
def crashes(on):
    os.kill(os.getpid(), signal.SIGSEGV)

@step(seconds=5)
def hangs(on):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
    Path("pid.txt").write_text(str(helper.pid))
    time.sleep(100)

@step()
def skips(on):
    raise Skip("it needs two devices")

@step()
def passes(on):
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"

@step()
def sleeps(on):
    time.sleep(100)

@step(preallocates=True)
def last(on):
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "true"
"""


@pytest.fixture
def steps(tmp_path, monkeypatch):
    (tmp_path / "trouble.py").write_text(TROUBLE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(registry, "STEPS", {})
    importlib.import_module("trouble")
    del sys.modules["trouble"]
    return lambda *names: [registry.STEPS[name] for name in names]


def statuses(folder):
    rows = re.findall(r"(?m)^(\S+) +\d+ s  (.*)", (folder / "summary.txt").read_text())
    return dict(rows)


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().split()[2] != "Z"


def test_it_goes_on_after_a_failure_a_crash_and_a_hang(steps, tmp_path):
    out = tmp_path / "out"
    assert not run_steps(steps("fails", "crashes", "hangs", "skips", "passes", "last"), "cpu", out)
    assert statuses(out) == {
        "fails": "failed",
        "crashes": "crashed (Segmentation fault)",
        "hangs": "timed out",
        "skips": "skipped  it needs two devices",
        "passes": "passed",
        "last": "passed",
    }
    summary = (out / "summary.txt").read_text()
    assert "ValueError: a wrong value" in summary
    assert re.search(r"trouble.py\", line \d+ in crashes", summary)
    assert (out / "kept.txt").read_text() == "cpu"
    with zipfile.ZipFile(out / "steps.zip") as archive:
        assert not is_running(int(archive.read("hangs/pid.txt")))


def test_the_total_time_is_bounded(steps, tmp_path):
    start = time.monotonic()
    assert not run_steps(steps("sleeps", "last"), "cpu", tmp_path, seconds=2)
    assert time.monotonic() - start < 50
    assert statuses(tmp_path) == {"sleeps": "timed out", "last": "not run"}


def make(*settings, **environment):
    command = ["make", "gpu-check", f"PYTHON={sys.executable}", *settings]
    environment = {**os.environ, **environment}
    return subprocess.run(command, cwd=CHECKOUT, env=environment, capture_output=True, text=True)


def test_with_no_gpu_it_says_so_and_fails(tmp_path):
    done = make(OUT=str(tmp_path), CUDA_VISIBLE_DEVICES="")
    assert done.returncode
    for text in (done.stderr, (tmp_path / "summary.txt").read_text()):
        assert "This machine has no GPU" in text
    assert "ON=cpu" in done.stderr


def test_the_cpu_stands_in(tmp_path):
    done = make("ON=cpu", "STEPS=saved-run-dynamic", OUT=str(tmp_path))
    assert done.returncode == 0, done.stdout + done.stderr
    assert statuses(tmp_path) == {"saved-run-dynamic": "passed"}
    assert "standing in" in (tmp_path / "summary.txt").read_text()
    assert hl.load_run(tmp_path / "dynamic.hlorun").module.is_dynamic
