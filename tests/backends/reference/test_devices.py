"""How many devices a module runs on, and how a run on several ends."""

import signal
import threading

import pytest

import hlo_lab as hl
from hlo_lab.analysis.device_counts import device_counts
from hlo_lab.backends import arguments
from hlo_lab.backends.reference import settings
from support import ENDLESS, SUM, entry

X = "x = f32[4] parameter(0)"
ALL = "y = f32[4] all-reduce(x), to_apply=sum"
PAIR = ALL + ", replica_groups={{0,1}}"
GLOBAL = ALL + ", replica_groups=[2,2]<=[4], channel_id=1, use_global_device_ids=true"
SHARDED = "y = f32[4] negate(x), sharding={devices=[4]<=[4]}"


def module(*lines, header=""):
    return hl.load(entry(X, *lines, before=SUM, header=header))


@pytest.mark.parametrize(
    ("line", "header", "wanted", "counts", "note"),
    [
        ("y = f32[4] negate(x)", "", None, (1, 1), ""),
        ("y = f32[4] negate(x)", "", 3, (3, 1), ""),
        (ALL, ", replica_count=2, num_partitions=3", None, (2, 3), ""),
        (ALL, "", 3, (3, 1), ""),
        (ALL, "", None, (1, 1), "so it ran on one"),
        (ALL, ", replica_count=1", None, (1, 1), ""),
        (ALL + ", channel_id=1, replica_groups={{0}}", "", 4, (1, 4), ""),
        (PAIR, "", None, (2, 1), "Inferred 2 replicas"),
        (GLOBAL, "", None, (1, 4), "Inferred 4 partitions"),
        (GLOBAL, ", replica_count=2", None, (2, 2), "2 partitions"),
        (GLOBAL, ", num_partitions=2", None, (2, 2), "2 replicas"),
        ("y = f32[12] all-gather(x), dimensions={0}", "", None, (3, 1), "y is for 3 replicas"),
        (
            "y = f32[4] collective-permute(x), source_target_pairs={{0,2}}",
            "",
            None,
            (3, 1),
            "least",
        ),
        ("y = f32[4] collective-permute(x), source_target_pairs={{0,2}}", "", 5, (5, 1), ""),
        ("y = u32[] partition-id()", "", 2, (1, 2), ""),
        (SHARDED, "", None, (1, 1), "one device computed the global arrays"),
        (SHARDED, ", num_partitions=4", None, (1, 1), "one device computed the global arrays"),
        (SHARDED, ", num_partitions=4", 4, (1, 4), ""),
        (SHARDED, ", is_scheduled=true", None, (1, 4), "the sharding of y"),
    ],
)
def test_counts(line, header, wanted, counts, note):
    replicas, partitions, notes = device_counts(module(line, header=header).ir, wanted)
    assert (replicas, partitions) == counts
    assert len(notes) == bool(note)
    assert note in "".join(notes)


@pytest.mark.parametrize(
    ("lines", "header", "devices", "message"),
    [
        ([PAIR], ", replica_count=4", None, r"count=4\) is for 4 replicas, but y is for 2"),
        ([PAIR], "", 4, "y is for 2 replicas, but this run .* is for 4 devices"),
        ([ALL], ", replica_count=2", 4, "2 .*but this run .* is for 4 devices"),
        ([ALL], ", num_partitions=2", 4, "2 .*but this run .* is for 4 devices"),
        ([PAIR, "z = f32[12] all-gather(y), dimensions={0}"], "", None, "y is .* but z is for 3"),
        ([ALL], ", replica_count=0", None, "a number from 1"),
        ([ALL], ", replica_count=1000000000", None, "at most 1,024 devices"),
        ([ALL + f", replica_groups=[1,{10**15}]<=[{10**15}]"], "", None, "at most 1,024 devices"),
    ],
)
def test_counts_that_cannot_hold(lines, header, devices, message):
    with pytest.raises(hl.BackendError, match=message):
        hl.run(module(*lines, header=header), on=hl.Reference(devices=devices))


def branching(first, second):
    """Replica 0 takes the first branch, and replica 1 the second."""
    branches = [
        f"{name} {{\n p = f32[] parameter(0)\n ROOT {root}\n}}\n"
        for name, root in (("first", first), ("second", second))
    ]
    return entry(
        "x = f32[] parameter(0)",
        "id = u32[] replica-id()",
        "i = s32[] convert(id)",
        "ROOT y = f32[] conditional(i, x, x), branch_computations={first, second}",
        before=SUM + ENDLESS.partition("\n")[2].partition("ENTRY")[0] + "".join(branches),
        header=", replica_count=2",
    )


WAITS = "total = f32[] all-reduce(p), to_apply=sum"
SPINS = "loop = f32[] while(p), condition=always, body=step"


@pytest.fixture
def leaves_no_thread():
    before = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) <= before


@pytest.mark.usefixtures("leaves_no_thread")
@pytest.mark.parametrize(
    ("other", "instruction", "message"),
    [
        ("n = f32[] negate(p)", "total", "deadlock: device 0 waits here, but device 1 has ended"),
        (
            "swap = f32[] collective-permute(p), source_target_pairs={{0,1}}",
            "total",
            "but device 1 waits at swap",
        ),
        (
            'lost = f32[] custom-call(p), custom_call_target="lost"',
            "lost",
            r"\(on device 1\).* lost",
        ),
        (SPINS, "loop", r"\(on device 1\) was still running after 1,000 steps"),
    ],
)
def test_a_device_that_never_comes(other, instruction, message):
    with pytest.raises(hl.BackendError, match=message) as caught:
        hl.run(branching(WAITS, other), [1], on=hl.Reference(max_steps=1000))
    assert caught.value.instruction == instruction


def test_devices_meet_at_like_collectives_in_different_branches():
    text = branching(WAITS, WAITS.replace("total", "other"))
    assert hl.run(text, [hl.PerDevice([1, 2])], on="reference").per_device == [[3], [3]]


@pytest.mark.usefixtures("leaves_no_thread")
@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_an_interrupt_stops_every_device():
    m = hl.load(branching(WAITS, SPINS))
    hl.run(module(ALL), on=hl.Reference(devices=2))
    timer = threading.Timer(0.5, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            hl.run(m, [1], on=hl.Reference(max_steps=None), timeout=30)
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGINT, handler)


def test_one_device_needs_no_thread(monkeypatch):
    monkeypatch.delattr(threading.Thread, "start")
    assert hl.run(module(ALL), [[1, 2, 3, 4]], on="reference").outputs[0].tolist() == [1, 2, 3, 4]


def test_devices_stop_before_the_host_runs_out_of_memory(monkeypatch):
    monkeypatch.setattr("hlo_lab.values.memory.available_bytes", lambda: 2**20)
    with pytest.raises(hl.BackendError, match="Not enough memory for device 0 of 2"):
        hl.run(module(PAIR), on="reference")


def test_many_devices():
    inputs = [hl.PerDevice([[n] * 4 for n in range(256)])]
    found = hl.run(module(ALL), inputs, on="reference").per_device
    assert [output.tolist() for (output,) in found] == [[255 * 128] * 4] * 256


def test_what_cannot_fit_is_refused_before_inputs_are_generated(monkeypatch):
    monkeypatch.setattr("hlo_lab.values.memory.available_bytes", lambda: 2**29)
    monkeypatch.setattr(arguments, "generate", None)
    text = entry("ROOT x = f32[33554432] parameter(0)", header=", replica_count=8")
    with pytest.raises(hl.BackendError, match=r"outputs of 8 devices: it needs about 1\.1 GiB"):
        hl.trace(text)


def test_many_small_values_do_not_exhaust_the_host(monkeypatch):
    monkeypatch.setattr(settings, "available_bytes", lambda: 2**24)
    lines = (f"v{n + 1} = f32[262144] negate(v{n})" for n in range(40))
    with pytest.raises(hl.BackendError, match=r"only 16\.0 MiB is free"):
        hl.run(entry("v0 = f32[262144] parameter(0)", *lines), on="reference")
