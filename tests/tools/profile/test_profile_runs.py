"""Profiles taken here, on the CPU."""

import inspect
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.cli import main
from hlo_lab.tools.profile import recording
from support import ENDLESS, NEGATE, entry, python
from support.profiles import line_of

SIDE = 768
X = np.ones((SIDE, SIDE), np.float32)


def step(x):
    with jax.named_scope("dense"):
        y = x @ x
    return y, jax.lax.fori_loop(0, 3, lambda _, row: jnp.tanh(row), y[:16])


MATMUL_LINE = f"{__file__}:{inspect.getsourcelines(step)[1] + 2}"
jitted = jax.jit(step)


def assert_matmul_is_first(profile, runs):
    first = profile.ops.iloc[0]
    assert "dot" in (first["opcode"], first["fused"])
    assert (first["source"], first["scope"]) == (MATMUL_LINE, "jit(step)/dense/dot_general")
    assert (first["count"], first["flops"]) == (runs, runs * 2 * SIDE**3)
    assert str(profile.modules[first["module"]][first["instruction"]].shape) == first["shape"]
    assert profile.by("source").index[0] == MATMUL_LINE


@pytest.mark.parametrize("in_process", [False, True])
def test_the_dominant_matmul_of_a_module_comes_first(in_process):
    module = hl.load(step, args=[X])
    profile = hl.profile(module, on=hl.Xla(in_process=in_process), warmup=1, repeats=3)
    assert_matmul_is_first(profile, 3)
    assert module[profile.ops["origin"][0]].opcode == "dot"
    assert list(profile.modules) == ["jit_step"]
    assert list(profile.phases) == ["compile", "transfer", "execute"]
    assert min(profile.phases.values()) > 0
    assert profile.ops["total_seconds"][0] < 3 * profile.phases["execute"]
    assert profile.by("scope", depth=2).loc["jit(step)/while", "count"] >= 3


def test_a_convolution_has_its_time_and_its_line():
    """Its event ends at the launch, and XLA drops its metadata."""

    def convolve(image, kernel):
        return jax.lax.conv(image, kernel, (1, 1), "SAME")

    inputs = [np.ones((4, 32, 48, 48), np.float32), np.ones((32, 32, 5, 5), np.float32)]
    first = hl.profile(convolve, inputs, repeats=3).ops.iloc[0]
    assert first["source"] == f"{__file__}:{inspect.getsourcelines(convolve)[1] + 1}"
    assert "convolution" in (first["opcode"], first["fused"])


def two_sorts(x):
    large = jnp.sort(x)
    small = jnp.sort(x[:8])
    return large, small, jnp.sort(-x)


def in_a_block(function, *args):
    compiled = jax.jit(function)
    compiled(*args)
    with hl.profile() as profile:
        compiled(*args)
    return profile


@pytest.mark.parametrize("take", [in_a_block, lambda f, x: hl.profile(f, args=[x], repeats=1)])
def test_each_call_of_a_shared_helper_has_its_own_line(take):
    profile = take(two_sorts, X[:128, :128])
    sorts = profile.ops[profile.ops["opcode"] == "sort"]
    lines = [line_of(two_sorts, code) for code in ("large =", "small =", "return")]
    assert sorted(sorts["source"]) == sorted(lines)
    assert sorts[sorts["shape"].str.startswith("f32[8,")]["source"].item() == lines[1]
    module = profile.modules["jit_two_sorts"]
    for op in profile.ops.dropna(subset="source").itertuples():
        assert str(module[op.instruction].source) == op.source
    assert "large = jnp.sort(x)" in str(profile)
    assert list(module.ir.source_texts) == [__file__]
    assert "one by one" not in str(profile)


def test_a_saved_page_has_none_of_the_users_code(tmp_path):
    page = in_a_block(two_sorts, X[:128, :128]).save(tmp_path / "p.html").read_text()
    assert "test_profile_runs.py:" in page
    assert "jnp.sort(x)" not in page


def test_an_eager_op_is_said_to_have_the_line_of_its_first_use():
    with hl.profile() as profile:
        jnp.sort(X[:16])
    assert "one by one, outside jit: jit_sort" in str(profile)


def test_a_block_has_its_own_work_though_nothing_waits_for_it():
    jitted(X)
    with hl.profile() as profile:
        with pytest.raises(hl.HloLabError, match="after that block"):
            profile.ops  # noqa: B018
        jitted(X)
        jitted(X)
    assert_matmul_is_first(profile, 2)
    assert list(profile.modules) == ["jit_step"]


def test_jaxs_own_three_files_agree(tmp_path):
    jitted(X)[0].block_until_ready()
    with jax.profiler.trace(tmp_path, create_perfetto_trace=True):
        with pytest.raises(hl.HloLabError, match="recording already"), hl.profile():
            pass
        jax.block_until_ready(jitted(X))
    profile = hl.load_profile(tmp_path)
    assert_matmul_is_first(profile, 1)
    assert not profile.modules["jit_step"].ir.source_texts
    expected = profile.ops.set_index("instruction")["self_seconds"].to_dict()
    first, second = tmp_path.rglob("*.json.gz")
    for path in (first, second):
        found = hl.load_profile(path).ops.set_index("instruction")["self_seconds"]
        assert found.to_dict() == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_block_that_fails_keeps_its_profile_and_frees_the_profiler(error):
    def fail():
        jitted(X)[0].block_until_ready()
        raise error

    profile = hl.profile()
    with pytest.raises(error), profile:
        fail()
    assert_matmul_is_first(profile, 1)
    with hl.profile() as idle:
        pass
    assert idle.ops.empty
    assert "ran no XLA program" in repr(idle)


def test_an_inner_block_is_refused_and_the_outer_goes_on():
    with hl.profile() as outer:
        with pytest.raises(hl.HloLabError, match="only one profiler"), hl.profile():
            pass
        jitted(X)
    assert_matmul_is_first(outer, 1)
    with pytest.raises(hl.HloLabError, match="recorded already"), outer:
        pass


@pytest.mark.acceptance
def test_each_device_has_its_own_rows():
    text = entry("x = f32[64] parameter(0)", "ROOT y = f32[64] sine(x)")
    ops = hl.profile(text, on=hl.Xla(devices=2), repeats=4).ops
    assert ops.groupby("device")["count"].sum().to_dict() == {"CPU:0": 4, "CPU:1": 4}
    assert set(ops["origin"]) == {"y"}


def test_measured_peaks_are_kept(monkeypatch):
    monkeypatch.setattr(recording, "_STREAMED", 2**16)
    monkeypatch.setattr(recording, "_CPU_SIDE", 256)
    profile = hl.profile(step, [X], repeats=1)
    assert profile.peaks is None
    profile.roofline(measure=True)
    assert profile.peaks.origin.startswith("measured on cpu")
    assert min(profile.peaks.flops_per_second, profile.peaks.bytes_per_second) > 0


@pytest.mark.acceptance
def test_an_endless_module_times_out():
    with pytest.raises(hl.BackendError, match=r"timed out.*stage: execute"):
        hl.profile(ENDLESS, timeout=3)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([NEGATE], {"repeats": 0}, "repeats= takes a whole number from 1"),
        ([NEGATE], {"warmup": 1.5}, "warmup= takes a whole number from 0"),
        ([NEGATE], {"on": "reference"}, "Only XLA is profiled"),
        ([NEGATE, [[1, 2, 3]]], {}, r"f32\[2\]"),
        (["host.xplane.pb"], {}, "hl.load_profile"),
        ([], {"repeats": 3}, "takes no options"),
    ],
)
def test_wrong_arguments(arguments, options, message):
    with pytest.raises(hl.HloLabError, match=message):
        hl.profile(*arguments, **options)


def test_the_command_runs_a_module(tmp_path, capsys):
    path, trace = tmp_path / "flip.hlo", tmp_path / "flip.json.gz"
    path.write_text(NEGATE)
    assert main(["profile", str(path), "--repeats", "3", "--json", "-o", str(trace)]) == 0
    data = json.loads(capsys.readouterr().out)
    assert [(row["origin"], row["count"]) for row in data["rows"]] == [("y", 3)]
    assert hl.load_profile(trace).ops["count"].tolist() == [3]
    assert main(["profile", str(path), "--against", str(trace)]) == 0
    assert data["rows"][0]["instruction"] in capsys.readouterr().out


def test_a_block_waits_for_dropped_results_on_each_of_several_devices():
    code = """import jax, numpy as np, hlo_lab as hl
jax.config.update("jax_num_cpu_devices", 2)
square = jax.jit(lambda x: jax.numpy.tanh(x @ x))
for device in jax.devices("cpu"):
    x = jax.device_put(np.ones((1000, 1000), np.float32), device)
    square(x).block_until_ready()
    with hl.profile() as profile:
        for _ in range(5):
            square(x)
    print(set(profile.ops.runs.tolist()))"""
    assert python(code).split() == ["{5}", "{5}"]
