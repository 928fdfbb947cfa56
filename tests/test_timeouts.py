"""`timeout=` and `budget=` count by the clock, from the call."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import hlo_lab as hl
from hlo_lab.backends.xla import conversions, pool
from support import ENDLESS, NEGATE, entry, python, shared

SLACK = 2.0
"""Seconds, for a busy machine. What these tests guard against takes several times as long."""
STABLEHLO = """module @flip {
  func.func public @main(%x: tensor<2xf32>) -> tensor<2xf32> {
    %y = stablehlo.negate %x : tensor<2xf32>
    return %y : tensor<2xf32>
  }
}
"""
# 8 GiB of inputs.
WEIGHTS = entry(
    *(f"w{n} = f32[8192,8192] parameter({n})" for n in range(32)),
    "s0 = f32[8192,8192] dot(w0, w0), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
    *(f"s{n} = f32[8192,8192] add(s{n - 1}, w{n})" for n in range(1, 32)),
)


@contextmanager
def ends_within(seconds):
    start = time.monotonic()
    yield
    assert time.monotonic() - start < seconds + SLACK


def message_of(verb, source, **options):
    try:
        return repr(verb(source, **options))
    except hl.HloLabError as error:
        return str(error)


@contextmanager
def another_threads_run():
    """It holds the worker until the block ends, and must not have been disturbed by then."""
    hl.run(NEGATE)
    process = pool.worker("cpu")._process
    with ThreadPoolExecutor(1) as thread:
        other = thread.submit(hl.run, ENDLESS, timeout=60)
        while not (process.subject == "spin" and process.stages.current == "execute"):
            time.sleep(0.02)
        try:
            yield
            assert (process.is_alive, other.done()) == (True, False)
        finally:
            process._kill()


def test_the_wait_behind_another_threads_run():
    verbs = [hl.run, hl.compare, hl.passes, hl.profile, hl.memory]
    with another_threads_run():
        for verb in verbs:
            with ends_within(0.5):
                assert "0.5 s behind another thread's run" in message_of(verb, NEGATE, timeout=0.5)


def test_a_conversion_behind_another_threads_run():
    verbs = [hl.run, hl.trace, hl.compare, hl.passes, hl.profile, hl.memory]
    with another_threads_run():
        for verb in verbs:
            with ends_within(0.5):
                assert "timed out after 0.5 s" in message_of(verb, STABLEHLO, timeout=0.5)
        with ends_within(1), pytest.raises(hl.HloLabError, match=r"budget of 0\.5 s ran out"):
            hl.reduce(STABLEHLO, lambda module: True, budget=0.5)


def test_a_load_has_no_timeout_and_so_waits_its_turn(monkeypatch):
    monkeypatch.setattr(conversions, "_SECONDS", 2)
    with ThreadPoolExecutor(1) as thread:
        with another_threads_run():
            loading = thread.submit(hl.load, STABLEHLO)
            time.sleep(2.5)
        assert loading.result().entry.root.opcode == "negate"


@pytest.mark.skipif(sys.platform == "win32", reason="runs a shell script")
def test_a_slow_start_counts_for_a_budget_and_not_for_a_timeout(tmp_path):
    script = tmp_path / "python"
    script.write_text(
        f'#!/bin/sh\necho >> {tmp_path}/starts\nsleep 5\nexec {sys.executable} "$@"\n'
    )
    script.chmod(0o755)
    slow = hl.Xla(python=script)
    with ends_within(0.5):
        small = hl.reduce(NEGATE, lambda module: hl.run(module, on=slow), budget=0.5)
    assert small.ending == "out of time"
    assert hl.run(NEGATE, [[1, 2]], on=slow, timeout=3).outputs[0].tolist() == [-1, -2]
    assert (tmp_path / "starts").read_text() == "\n"
    pool.worker("cpu", script).stop()


@pytest.mark.parametrize("on", ["cpu", "reference"])
def test_generating_inputs(on):
    text = entry(
        "w = f8e4m3fn[32768,32768] parameter(0)", "y = f8e4m3fn[1,1] slice(w), slice={[0:1],[0:1]}"
    )
    with ends_within(0.5), pytest.raises(hl.BackendError, match=r"0\.5 s while preparing"):
        hl.run(text, on=on, timeout=0.5)


@pytest.mark.parametrize(
    "verb", [hl.trace, lambda *given, **more: hl.run(*given, on="reference", **more)]
)
def test_one_long_kernel_of_the_reference(verb, request):
    release = threading.Event()
    request.addfinalizer(release.set)
    hl.register_custom_call("test_waits", lambda x: release.wait(20) and x)
    text = entry(
        "x = f32[2] parameter(0)", 'slow = f32[2] custom-call(x), custom_call_target="test_waits"'
    )
    with (
        ends_within(1),
        pytest.raises(hl.BackendError, match="slow was still running at the timeout of 1 s"),
    ):
        verb(text, timeout=1)


def test_a_script_ends_after_the_kernel_that_it_left_and_a_command_before(tmp_path):
    (tmp_path / "m.hlo").write_text(entry('y = f32[] custom-call(), custom_call_target="slow"'))
    start = """import contextlib, sys, time, hlo_lab as hl, hlo_lab.cli, hlo_lab.tools.run.values
hl.register_custom_call("slow", lambda: time.sleep(3) or print("kernel ended", flush=True))
"""
    script = """with contextlib.suppress(hl.BackendError): hl.run("m.hlo", on="reference", timeout=1)
print("gave up", flush=True)"""
    assert python(start + script, cwd=tmp_path) == "gave up\nkernel ended"
    words = ["run", "m.hlo", "--on", "reference", "--timeout", "1"]
    argv = [sys.executable, "-c", start + "sys.exit(hl.cli.main())", *words]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, "timeout of 1 s" in done.stderr) == (2, "", True)


def has_dot(module):
    return any(instruction.opcode == "dot" for instruction in module.instructions)


def test_the_budget_is_not_spent_on_drawing_weights():
    with ends_within(10):
        small = hl.reduce(WEIGHTS, has_dot, budget=10)
    assert [instruction.opcode for instruction in small.module.instructions] == ["parameter", "dot"]
    assert small.inputs[0].size == 1


def test_the_budget_on_llama():
    module = hl.load(shared("corpus/xla/models/hlo_llama31_8b_bf16_1x8.hlo"))
    with ends_within(1):
        assert has_dot(hl.reduce(module, has_dot, budget=1).module)


def test_the_budget_ends_a_predicates_run():
    def hangs(module):
        return "timed out" in message_of(hl.run, module, timeout=30)

    with ends_within(1):
        small = hl.reduce(ENDLESS, hangs, budget=1)
    assert (small.ending, small.module.name) == ("out of time", "spin")
    assert "budget ran out" in repr(small)
    assert hl.run(NEGATE, [[1, 2]], timeout=25).outputs[0].tolist() == [-1, -2]


@pytest.mark.acceptance
def test_a_hang_shrinks_though_its_timeout_is_shorter_than_a_start():
    text = ENDLESS.replace(
        "ROOT loop = f32[] while(x)", "n = f32[] negate(x) ROOT loop = f32[] while(n)"
    )
    hl.run(NEGATE)
    with pytest.raises(hl.BackendError, match="while executing") as caught:
        hl.run(text, timeout=1)
    with ends_within(30):
        small = hl.reduce(caught.value, budget=30)
    opcodes = {instruction.opcode for instruction in small.module.instructions}
    assert ("while" in opcodes, "negate" in opcodes) == (True, False)
