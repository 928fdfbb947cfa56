"""A step for each verb that can use the device. What a step prints and writes is kept."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import hlo_lab as hl
from gpu_check.cases import BOUND, Case, dynamic, faulty_dynamic, faulty_training, train, training
from gpu_check.registry import Skip, step
from gpu_check.runner import CHECKOUT
from hlo_lab.tools.profile.recording import measure_peaks

REPEATS = 5


@step(training, dynamic)
def run(on: str, case: Case) -> None:
    for _ in ("compiled", "warm"):
        result = hl.run(case.module, case.inputs, on=on)
        print(result, result.details, sep="\n")
        case.require(result.outputs)
    assert result.details["device_kind"] == jax.devices(on)[0].device_kind


@step()
def run_at_other_sizes(on: str) -> None:
    for rows in (0, 1, BOUND):
        case = dynamic(rows)
        case.require(hl.run(case.module, case.inputs, on=on).outputs)


@step()
def run_a_crash_log(on: str) -> None:
    log = CHECKOUT / "notebooks/examples/routing_crash.log"
    positions, shares = hl.run(log, [[0.2, 0.9, 0.1, 0.5, 0.6, 0.3], 0.4], on=on).outputs
    assert positions.tolist() == [1, 4, 3], positions
    np.testing.assert_allclose(shares, np.array([0.9, 0.6, 0.5]) / 2, rtol=1e-5)


@step(training)
def run_in_process(on: str, case: Case) -> None:
    case.require(hl.run(case.module, case.inputs, on=hl.Xla(on, in_process=True)).outputs)


@step(training)
def run_after_a_hang(on: str, case: Case) -> None:
    """The device serves a new worker after the last one was killed in a run."""
    b = hl.Builder("endless")
    endless = b.build(b.while_(lambda x: x < 2, b.cosine, b.parameter("f32[]")))
    try:
        hl.run(endless, [0.5], on=on, timeout=10)
    except hl.BackendError as error:
        print(error)
        if error.stage != "execute":
            raise
    else:
        raise AssertionError("An endless loop ended.")
    case.require(hl.run(case.module, case.inputs, on=on).outputs)


@step(training, preallocates=True)
def run_beside_jax(on: str, case: Case) -> None:
    """The worker fits into what the user's JAX leaves of the device's memory."""
    arrays = jax.block_until_ready(jax.device_put(case.inputs, jax.devices(on)[0]))
    print(jax.devices(on)[0].memory_stats())
    case.require(hl.run(train, arrays, on=on).outputs)
    case.require(jax.jit(train)(*arrays))


@step(training, dynamic)
def compare(on: str, case: Case) -> None:
    comparison = hl.compare(case.module, case.inputs, on=["reference", "cpu", hl.Xla(on)])
    print(comparison)
    assert comparison.equal
    case.require(hl.run(case.module, case.inputs, on="reference").outputs)


@step(training)
def compare_in_tf32(on: str, case: Case) -> None:
    """By default a GPU rounds the factors of a dot, which has to count as rounding."""
    module = hl.load(partial(train, precision=None), args=case.inputs)
    comparison = hl.compare(module, case.inputs, on=["reference", on])
    print(comparison)
    assert comparison.verdict in ("equal", "rounding")


def _mismatch(on: str, case: Case):
    case.require(hl.run(case.module, case.inputs, on="reference").outputs)
    comparison = hl.compare(case.module, case.inputs, on=["reference", on])
    print(comparison)
    assert set(comparison.to_frame().status) >= {"different"}, "The planted fault does not show."
    return comparison


@step(faulty_training, faulty_dynamic)
def locate(on: str, case: Case) -> None:
    location = hl.locate(_mismatch(on, case))
    print(location)
    # The planted product is the only instruction that makes a NaN.
    findings = hl.trace(case.module, case.inputs).findings
    assert [location.instruction] == [x.instruction for x in findings if x.code == "trace.nan"]


@step(faulty_training, faulty_dynamic, seconds=180)
def bisect(on: str, case: Case) -> None:
    bisection = hl.bisect(_mismatch(on, case))
    print(bisection)
    assert list(bisection.passes) == ["algsimp"], bisection.passes
    without = hl.Xla(on, disable_passes=bisection.passes)
    case.require(hl.run(case.module, case.inputs, on=without).outputs)


@step(faulty_training, faulty_dynamic, seconds=180)
def reduce(on: str, case: Case) -> None:
    small = hl.reduce(_mismatch(on, case), budget=90)
    print(small)
    small.save("reproducer")
    assert len(small.module.instructions) <= 10
    assert not hl.compare(small.module, small.inputs, on=["reference", on]).equal
    script = subprocess.run([sys.executable, "reproducer/repro.py"], capture_output=True, text=True)
    print(script.stdout, script.stderr)
    assert script.returncode == 1, "The reproducer does not report the mismatch."
    assert "Traceback" not in script.stderr


@step(training, dynamic)
def passes(on: str, case: Case) -> None:
    snapshots = hl.passes(case.module, on=on)
    print(snapshots)
    optimised = snapshots[-1].module
    Path("optimised.hlo").write_text(optimised.to_text(), encoding="utf-8")
    assert snapshots.changed
    assert "fusion" in _opcodes(optimised) - _opcodes(snapshots[0].module)
    assert not [finding for finding in hl.check(optimised) if finding.severity == "error"]
    if not case.module.is_dynamic:  # A dynamic module is compiled with another signature.
        case.require(hl.run(optimised, case.inputs, on="reference").outputs)


def _opcodes(module: hl.Module) -> set[str]:
    return {instruction.opcode for instruction in module.instructions}


def _require_profiled(profile, on: str) -> None:
    """Its ops took time on the device, ran in each repeat, and are those of its modules."""
    print(profile)
    profile.save("ops.csv")
    profile.save("trace.json.gz")
    ops = profile.ops
    assert ops.self_seconds.sum() > 0
    assert ops.device.str.upper().str.contains(on.upper()).all(), set(ops.device)
    assert (ops.runs == REPEATS).any(), set(ops.runs)
    assert any(op.instruction in profile.modules.get(op.module, ()) for op in ops.itertuples())


@step(training, dynamic)
def profile(on: str, case: Case) -> None:
    result = hl.profile(case.module, case.inputs, on=on, repeats=REPEATS)
    _require_profiled(result, on)
    assert result.phases["execute"] > 0


def _warm_step(on: str, case: Case):
    """JAX's own training step on the device, compiled, as a function of nothing."""
    call = partial(jax.jit(train), *jax.device_put(case.inputs, jax.devices(on)[0]))
    case.require(call())
    return call


@step(training)
def profile_a_block(on: str, case: Case) -> None:
    call = _warm_step(on, case)
    with hl.profile() as result:
        for _ in range(REPEATS):
            call()
    _require_profiled(result, on)


@step(training, leaves="profile.xplane.pb")
def load_profile(on: str, case: Case) -> None:
    call = _warm_step(on, case)
    with jax.profiler.trace("logs"):
        jax.block_until_ready([call() for _ in range(REPEATS)])
    next(Path("logs").rglob("*.xplane.pb")).rename("profile.xplane.pb")
    _require_profiled(hl.load_profile("profile.xplane.pb"), on)


@step(training)
def roofline_peaks(on: str, case: Case) -> None:
    """What `roofline(measure=True)` does on the device. Its chart would need plotly."""
    result = hl.profile(case.module, case.inputs, on=on, repeats=REPEATS)
    peaks = measure_peaks(result._recording)
    print(peaks)
    reached = hl.cost(case.module).flops / result.phases["execute"]
    assert reached < peaks.flops_per_second < 1e17, reached
    assert 1e8 < peaks.bytes_per_second < 1e15


@step(training, dynamic)
def memory(on: str, case: Case) -> None:
    report = hl.memory(case.module, on=on)
    print(report)
    given = sum(4 * np.prod(x.shape.dimensions) for x in case.module.entry.parameters)
    sizes = 4 * sum(x.shape.is_dynamic for x in case.module.entry.parameters)
    assert report.origins["total_bytes"] == "XLA"
    assert report.totals["argument"] == given + sizes, report.totals
    assert given < report.peak_bytes <= report.total_bytes


@step(training, leaves="dump.zip")
def dump(on: str, case: Case) -> None:
    """JAX's own compile and its dump, through each verb that reads them."""
    arrays = jax.device_put(case.inputs, jax.devices(on)[0])
    options = {"xla_dump_to": "dump", "xla_dump_hlo_as_text": True, "xla_dump_hlo_pass_re": ".*"}
    compiled = jax.jit(train).lower(*arrays).compile(options)
    shutil.make_archive("dump", "zip", base_dir="dump")
    stats = compiled.memory_analysis()
    for report in (hl.memory(compiled), hl.memory("dump", name="jit_train")):
        print(report)
        assert report.totals["argument"] == sum(array.nbytes for array in case.inputs)
        assert report.totals["output"] == stats.output_size_in_bytes, stats
        assert report.totals.get("temporary", 0) == stats.temp_size_in_bytes, stats
    assert hl.passes("dump", name="jit_train").changed
    assert hl.metrics("dump").compiles["jit_train"] == 1
    optimised = hl.load(compiled)
    for backend in ("reference", "cpu", on):
        case.require(hl.run(optimised, case.inputs, on=backend).outputs)


@step(training)
def metrics(on: str, case: Case) -> None:
    device, jitted = jax.devices(on)[0], jax.jit(train)
    first, second, x, y = case.inputs
    with hl.metrics() as recorder:
        for rows in (32, 48, 48):
            held = jitted(*jax.device_put([first, second, x[:rows], y[:rows]], device))
            recorder.step()
        hl.run(case.module, case.inputs, on=on)
        recorder.step()
    print(recorder)
    recorder.save("metrics.csv")
    assert recorder.compiles["train"] == 2
    assert "from 32 to 48" in recorder.recompiles[0].reason
    last = recorder.to_frame().groupby("name").value.last()
    assert last["hlo_lab::RunTime"] > 0
    if stats := device.memory_stats():  # A CPU has none.
        in_use = last[f"MemoryInUse[{device.platform}:{device.id}]"]
        assert sum(array.nbytes for array in held) <= in_use <= stats["peak_bytes_in_use"], stats


@step(training, dynamic, leaves="{case}.hlorun")
def saved_run(on: str, case: Case) -> None:
    path = hl.run(case.module, case.inputs, on=on).save(f"{case.name}.hlorun", values=True)
    saved = hl.load_run(path)
    case.require(saved.outputs)
    values = hl.trace(case.module, case.inputs)
    assert saved.values
    for name, value in saved.values.items():
        np.testing.assert_allclose(value, values[name], rtol=1e-4, atol=1e-5, err_msg=name)
    command = ["compare", path, "--on", "reference", "--on", "cpu", "--on", on]
    subprocess.run([sys.executable, "-m", "hlo_lab", *command], check=True)


@step(training)
def several_devices(on: str, case: Case) -> None:
    devices = jax.devices(on)[:2]
    if len(devices) < 2:
        raise Skip("it needs two devices")
    b = hl.Builder("sum_of_replicas")
    summed = b.build(b.all_reduce(b.parameter("f32[2]"), "add"))
    result = hl.run(summed, [hl.PerDevice([[1, 2], [10, 20]])], on=on)
    assert [outputs[0].tolist() for outputs in result.per_device] == [[11, 22]] * 2

    mesh = Mesh(np.array(devices), ("batch",))
    whole, split = NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("batch"))
    sharded = jax.jit(train, in_shardings=(whole, whole, split, split), out_shardings=whole)
    result = hl.run(hl.load(sharded.lower(*case.inputs)), case.inputs, on=on)
    print(result)
    case.require(result.outputs)
