"""Whole folders, with and without a Dask cluster."""

import os
import signal
import threading
import time

import pytest

import hlo_lab as hl
from hlo_lab.backends.xla import run as xla_run
from hlo_lab.cli import main
from support import ENDLESS, NEGATE, entry
from support.disagreements import ELIDED, LARGER, UNKNOWN_CALL

DROPS_A_NAN = entry(
    "x = f32[2] parameter(0)", "n = f32[2] constant({nan, nan})", "ROOT m = f32[2] maximum(x, n)"
)
MODULES = {
    "a_plain": (NEGATE, "equal"),
    "b_elided": (ELIDED, "equal"),
    "c_nan": (DROPS_A_NAN, "different"),
    "d_unknown": (UNKNOWN_CALL, "failed"),
    "e_wrong": (NEGATE.replace("y = f32[2]", "y = f32[3]"), "invalid"),
    "f_larger": (LARGER, "equal"),
}
# With no dashboard, the scheduler still serves HTTP, and on every interface unless told otherwise.
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
}
FAST = {"xla_cpu_enable_fast_min_max": True}


@pytest.fixture
def folder(tmp_path):
    for name, (text, _) in MODULES.items():
        (tmp_path / f"{name}.hlo").write_text(text)
    return tmp_path


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed", reason="the extra `cluster` is not installed")
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, silence_logs=50, **LOOPBACK
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_row_for_each_module(folder):
    found = hl.compare(folder, on=["reference", hl.Xla(options=FAST)])
    frame = found.to_frame()
    assert not found.equal
    assert list(frame["status"]) == [status for _, status in MODULES.values()]
    assert list(frame["errors"]) == [0, 0, 0, 0, 1, 0]
    assert list(frame["invented_constants"]) == [0, 1, 0, 0, 0, 0]
    assert list(frame["verdict"]) == ["equal", "equal", "mismatch", "failed", "failed", "equal"]
    assert found.verdict == "mismatch"
    assert "6 modules: 3 equal, 1 failed, 1 invalid, 1 mismatch\n" in repr(found)
    assert "c_nan.hlo" in found.save(folder / "all.html").read_text()


def test_a_folder_of_harmless_differences_is_no_alarm(tmp_path, capsys):
    ends = ("a = f32[] constant(0)", "b = f32[] constant(1)")
    (tmp_path / "a.hlo").write_text(entry("ROOT n = f32[] constant(nan)"))
    (tmp_path / "b.hlo").write_text(
        entry(*ends, "dice = f32[4] rng(a, b), distribution=rng_uniform")
    )
    assert main(["compare", str(tmp_path)]) == 0
    headline, first, second, *_ = capsys.readouterr().out.split("\n")
    assert "1 equal, 1 unspecified; no alarm" in headline
    assert "dice" in first
    assert "NaN on both sides" in second
    assert main(["compare", str(tmp_path), "--rtol", "1e-3"]) == 1


def test_what_a_folder_cannot_take(folder, tmp_path_factory):
    with pytest.raises(hl.HloLabError, match="A saved run is of one module"):
        hl.compare(folder, on=["cpu", hl.run(NEGATE, on="reference")])
    with pytest.raises(hl.HloLabError, match="Found no module"):
        hl.compare(tmp_path_factory.mktemp("empty"))


def test_a_run_happens_on_the_cluster(client, monkeypatch, tmp_path):
    monkeypatch.setattr(xla_run, "run", None)
    there = hl.Xla(executor=client)
    run = hl.run(NEGATE, [[1, 2]], on=there)
    assert hl.load_run(run.save(tmp_path / "r", values=True)).values["y"].tolist() == [-1, -2]
    assert hl.compare(ELIDED, on=["reference", there], constants="random").equal
    with pytest.raises(hl.BackendError, match="nobodys") as failure:
        hl.run(UNKNOWN_CALL, on=there)
    assert failure.value.stage
    with pytest.raises(hl.HloLabError, match="takes 1 input"):
        hl.run(NEGATE, [], on=there)


def test_the_command_takes_a_scheduler(client, folder, capsys, monkeypatch):
    monkeypatch.setattr(xla_run, "run", None)
    assert main(["compare", str(folder), "--scheduler", client.scheduler.address]) == 1
    assert "4 equal, 1 failed, 1 invalid" in capsys.readouterr().out


def test_a_folder_survives_the_death_of_a_worker(client, folder):
    (folder / "0_endless.hlo").write_text(ENDLESS)
    pids, killed = client.run(os.getpid), []

    def kill_a_busy_worker():
        for _ in range(1000):
            if busy := [address for address, tasks in client.processing().items() if tasks]:
                killed.append(pids[busy[0]])
                return os.kill(killed[0], signal.SIGKILL)
            time.sleep(0.01)
        return None

    killer = threading.Thread(target=kill_a_busy_worker)
    killer.start()
    on = [hl.Reference(max_steps=100), hl.Xla(options=FAST, executor=client)]
    frame = hl.compare(folder, on=on, timeout=3).to_frame()
    killer.join()
    assert killed
    assert killed[0] not in client.run(os.getpid, on_error="ignore").values()
    assert list(frame["status"]) == ["failed", *(status for _, status in MODULES.values())]
    assert frame["verdict"][3] == "mismatch"
    assert "run.limit" in frame["reason"][0]


def test_a_cluster_with_no_worker_or_a_closed_client_is_a_failed_row(client):
    import distributed

    with (
        distributed.LocalCluster(n_workers=0, **LOOPBACK) as cluster,
        distributed.Client(cluster, set_as_default=False) as empty,
    ):
        on = ["reference", hl.Xla(executor=empty)]
        assert "no worker for 0.5 s" in repr(hl.compare(NEGATE, on=on, timeout=0.5))
    assert "The cluster could not run this" in repr(hl.compare(NEGATE, on=on))
