"""A reproducer has what its failure needs, and nothing of the machine that it was made on."""

import os
import random
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.tools.reduce import reproducer
from hlo_lab.tools.reduce.reproducer import Flag, minimise
from support import entry
from support.planting import needs_xla_with

FAST = "xla_cpu_enable_fast_min_max"
INPUTS = [[1, np.nan], [np.nan, 1]]
METADATA = 'metadata={op_name="f" source_file="/home/kestrel/secret plan/model.py" source_line=3}'
MAXIMUM = entry(
    "x = f32[2] parameter(0)", "y = f32[2] parameter(1)", f"m = f32[2] maximum(x, y), {METADATA}"
)


@pytest.fixture(autouse=True)
def user(monkeypatch):
    monkeypatch.setenv("LOGNAME", "kestrel")


def text_of(folder):
    """All that the folder holds, unpacked."""
    pieces = []
    for path in folder.iterdir():
        pieces.append(path.read_bytes())
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                pieces += map(archive.read, archive.namelist())
    return b"\n".join(pieces).decode(errors="replace")


def run_elsewhere(folder, flags=""):
    words, environment = [sys.executable, folder / "repro.py"], {**os.environ, "XLA_FLAGS": flags}
    return subprocess.run(words, capture_output=True, text=True, env=environment)


def mismatch(on):
    return hl.compare(MAXIMUM, INPUTS, on=["reference", on])


def test_the_flags_that_are_needed_are_the_only_ones_kept(tmp_path, monkeypatch):
    needs_xla_with("fast-max")
    needed = ["--xla_cpu_enable_fast_math=true", "--xla_cpu_fast_math_honor_nans=false"]
    others = [f'--xla_dump_to="{tmp_path}/secret dump"', "--xla_disable_hlo_passes=cse"]
    monkeypatch.setenv("XLA_FLAGS", " ".join([*others, *needed, "--xla_gpu_autotune_level=0"]))
    small = hl.reduce(mismatch("cpu"), budget=1e-9)
    monkeypatch.delenv("XLA_FLAGS")
    text = text_of(folder := small.save(tmp_path / "bug"))
    assert "--xla_cpu_fast_math_honor_nans=false" in text
    for word in ("secret", "kestrel", "xla_dump_to", "autotune", "cse", str(tmp_path)):
        assert word not in text
    # A stranger's own flags do not displace it.
    done = run_elsewhere(folder, "--xla_force_host_platform_device_count=1")
    assert (done.returncode, "MISMATCH" in done.stdout) == (1, True), done.stderr


def test_options_passes_and_the_interpreter(tmp_path):
    needs_xla_with("fast-max")
    options = {
        "xla_dump_to": str(tmp_path / "secret"),
        FAST: True,
        "xla_cpu_enable_fast_math": False,
    }
    side = hl.Xla(options=options, disable_passes=["cse"], python=sys.executable)
    text = text_of(folder := hl.reduce(mismatch(side)).save(tmp_path / "bug"))
    for word in ("secret", "xla_dump_to", "fast_math", "cse", sys.prefix):
        assert word not in text
    printed = run_elsewhere(folder).stdout
    assert "MISMATCH" in printed
    assert "\ncpu, output 0" in printed  # It ran on the stranger's jax, and not on that python.


def test_an_error_names_no_file_of_the_user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret project").mkdir()
    call = 'custom-call(x), custom_call_target="nobody", backend_config="owner=kestrel in /srv/secret/w.bin"'
    (tmp_path / "secret project/m.hlo").write_text(
        entry("x = f32[2] parameter(0)", f"y = f32[2] {call}, {METADATA}")
    )
    with pytest.raises(hl.BackendError, match="secret project") as caught:
        hl.run("secret project/m.hlo")
    text = text_of(folder := hl.reduce(caught.value, budget=1e-9).save("bug"))
    assert "secret" not in text
    assert "kestrel" not in text
    assert "nobody" in run_elsewhere(folder).stderr


def test_metadata_that_a_predicate_needs_stays_without_its_paths(tmp_path):
    small = hl.reduce(MAXIMUM, lambda module: 'op_name="f"' in module.to_text())
    text = text_of(small.save(tmp_path))
    assert 'op_name="f"' in text
    assert "secret" not in text


@pytest.mark.acceptance
def test_a_path_that_is_needed_becomes_one_of_the_strangers(tmp_path, monkeypatch):
    def dumps(module):
        before = set((tmp_path / "secret").glob("*"))
        hl.run(module, on=hl.Xla(options={"xla_backend_optimization_level": next(levels)}))
        return set((tmp_path / "secret").glob("*")) > before

    levels = iter(range(4))
    monkeypatch.setenv("XLA_FLAGS", f"--xla_dump_to={tmp_path}/secret")
    folder = hl.reduce(MAXIMUM, dumps, budget=1e-9).save(tmp_path / "bug")
    assert "secret" not in text_of(folder)
    (tmp_path / "theirs").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "theirs"))
    assert run_elsewhere(folder).returncode == 0
    assert list((tmp_path / "theirs").glob("*/*before_optimizations*"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No such file: /data/run 1", "No such file: <path> 1"),
        ("open '/data/my run/w.bin' failed", "open '<path>' failed"),
        (r'"{\"file\":\"/data/my run/w\"}"', r'"{\"file\":\"<path>\"}"'),
        (r"at C:\Users\ann\m.py:3", "at <path>:3"),
        ("from gs://bucket/w, ~/x and ../y", "from <path>, <path> and <path>"),
        ("jit(f)/while/body sum/c 1/2 QUJD+/Zg== xla/service/x.cc:3", None),
    ],
)
def test_what_counts_as_a_path(text, expected):
    assert reproducer.without_paths(text) == (expected or text)


@pytest.mark.parametrize("seed", range(20))
def test_exactly_the_needed_flags_are_found(seed):
    pick = random.Random(seed)
    flags = [Flag(None, f"flag{n}", "1") for n in range(pick.randint(1, 12))]
    needed, best = set(pick.sample(flags, pick.randint(0, min(3, len(flags))))), [flags]

    def still_fails(fewer):
        if needed.issubset(fewer):
            best.append(fewer)
        return needed.issubset(fewer)

    minimise(flags, still_fails)
    assert set(best[-1]) == needed
