"""Whatever XLA does, the caller lives, and no worker is left behind."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import hlo_lab as hl
from hlo_lab.backends.xla import pool
from hlo_lab.values import memory
from support import ENDLESS, NEGATE, SUM, entry, shared_files

X = "x = f32[4] parameter(0)"
CALLBACK = entry(
    X,
    'r = f32[4] custom-call(x), custom_call_target="xla_ffi_python_cpu_callback", '
    "api_version=API_VERSION_TYPED_FFI, backend_config={index = 0 : ui64}",
)
HANGS_THE_PARSER = entry(X, "t = (f32[4]) tuple(x)", "r = f32[4] get-tuple-element(t), index=3")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(autouse=True)
def the_next_call_works():
    yield
    assert hl.run(NEGATE, [[1, 2]]).outputs[0].tolist() == [-1, -2]


def failure(*arguments, **options):
    with pytest.raises(hl.BackendError) as caught:
        hl.run(*arguments, **options)
    return caught.value


def worker_pid():
    hl.run(NEGATE)
    return pool.worker("cpu")._process._process.pid


def is_running(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def ends_soon(pid):
    deadline = time.monotonic() + 20
    while is_running(pid) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not is_running(pid)


def test_abort():
    error = failure(entry("x = f32[4] parameter(1)"), check=False)
    assert (error.stage, error.signal, error.status) == ("parse", "SIGABRT", None)
    assert "Check failed" in error.stderr
    assert "aborted (SIGABRT) while parsing m" in str(error)
    assert vars(pickle.loads(pickle.dumps(error))) == vars(error)


def test_segmentation_fault():
    pid = worker_pid()

    def crash(x):
        os.kill(pid, signal.SIGSEGV)
        ends_soon(pid)
        return x

    hl.register_custom_call("xla_ffi_python_cpu_callback", crash)
    try:
        error = failure(CALLBACK)
    finally:
        hl.register_custom_call("xla_ffi_python_cpu_callback", None)
    assert (error.stage, error.signal) == ("execute", "SIGSEGV")


def test_hang():
    error = failure(ENDLESS, timeout=2)
    assert error.stage == "execute"
    assert "timed out after 2 s" in str(error)
    assert "Does loop (while) end" in str(error)


def test_an_allocation_that_fails():
    error = failure(entry(X, "r = f32[4,100000000000000] broadcast(x), dimensions={0}"))
    assert "ran out of memory while executing" in str(error)


def test_the_worker_is_stopped_before_the_machine_runs_out(monkeypatch):
    hl.run(NEGATE)
    readings = (2**33 >> halvings for halvings in range(33))
    with monkeypatch.context() as patch:
        patch.setattr(memory, "available_bytes", lambda: next(readings, 0))
        assert "ran out of memory" in str(failure(ENDLESS, timeout=60))


@on_linux
def test_the_system_kills_the_worker_first():
    pid = worker_pid()
    assert Path(f"/proc/{pid}/oom_score_adj").read_text().strip() == "1000"
    threading.Timer(1, os.kill, [pid, signal.SIGKILL]).start()
    error = failure(ENDLESS, timeout=60)
    assert error.signal == "SIGKILL"
    assert "out of memory" in str(error)


def test_an_exit_at_the_start(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("XLA_FLAGS", "--xla_no_such_flag=1")
        error = failure(NEGATE)
    assert error.stage == "start"
    assert "xla_no_such_flag" in str(error)


@on_linux
def test_an_interrupt_stops_the_run(request):
    # A shell starts background jobs with SIGINT ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    pid = worker_pid()
    threading.Timer(1, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        hl.run(ENDLESS, timeout=None)
    assert not is_running(pid)


@on_linux
@pytest.mark.parametrize(
    "then",
    [
        "pass",
        f"hl.run({ENDLESS!r}, timeout=None)",
        f"hl.run({HANGS_THE_PARSER!r}, timeout=None, check=False)",
    ],
    ids=["exits", "killed in a loop", "killed while the worker holds its GIL"],
)
def test_no_worker_outlives_its_parent(then):
    code = f"""import hlo_lab as hl
from hlo_lab.backends.xla import pool
hl.run({NEGATE!r})
print(pool.worker("cpu")._process._process.pid, flush=True)
{then}"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        if then != "pass":
            time.sleep(1)
            assert is_running(pid)
            parent.kill()
    assert ends_soon(pid)


@on_linux
def test_a_worker_that_died_while_idle_is_replaced():
    pid = worker_pid()
    os.kill(pid, signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert worker_pid() != pid


def test_a_worker_outlives_the_thread_that_started_it():
    pool.stop_workers()
    with ThreadPoolExecutor(1) as thread:
        pid = thread.submit(worker_pid).result()
    time.sleep(0.2)
    assert worker_pid() == pid


def test_threads_get_their_own_answers():
    with ThreadPoolExecutor(4) as threads:
        runs = threads.map(lambda n: hl.run(NEGATE, [[n, n]]), range(20))
    assert [run.outputs[0][0] for run in runs] == [-n for n in range(20)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CALLBACK, "r is a custom-call to a Python callback"),
        (entry("t = token[] after-all()", "r = (f32[4], token[]) infeed(t)"), "r (infeed) needs"),
        (entry(X, "r = f32[256]{0:T(128)} bitcast(x)"), "reads past the end"),
        (entry(X, 'r = f32[4] custom-call(x), custom_call_target="nowhere"'), "nowhere"),
        (entry(X, "r = f32[4] teleport(x)"), "Unknown opcode: teleport"),
        (entry(X, "r = f32[4] abs(x), colour=red"), 'unexpected attribute "colour"'),
    ],
    ids=["callback", "infeed", "bitcast", "target", "opcode", "attribute"],
)
def test_what_cannot_run_names_its_instruction(text, message):
    error = failure(text)
    assert error.instruction == "r"
    assert message in str(error)


def test_a_repeated_name_is_qualified():
    text = entry(X, "c = f32[4] map(x, x), dimensions={0}, to_apply=sum", before=SUM)
    assert failure(text.replace("add(a, b)", "and(a, b)"), check=False).instruction == "sum/c"


@pytest.mark.parametrize("path", shared_files("hazards/*/*.hlo"))
def test_hazards(path):
    with pytest.raises(hl.HloLabError, match=rf"{path.name}:\d+: error|\(stage: \w+\)"):
        hl.run(path, timeout=10)
