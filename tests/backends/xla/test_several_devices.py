"""Replicas and partitions on XLA's host devices."""

import numpy as np
import pytest

import hlo_lab as hl
from support import SUM, entry, host_devices, shared
from support.agreement import agreed, assert_close
from support.host_devices import PARTITIONERS, region
from support.op_examples import assert_gives, inputs_of

X = "x = f32[4] parameter(0)"
TOTAL = entry(X, "ROOT y = f32[4] all-reduce(x), to_apply=sum", before=SUM)
SHARDED = entry(
    "x = f32[5,2] parameter(0), sharding={devices=[2,1,2]3,1,0,2 last_tile_dim_replicate}",
    "ROOT y = f32[5,2] reverse(x), dimensions={0}, sharding={devices=[4,1]<=[4]}",
)
ON_MESH = (
    "f32[8] all-gather(x), dimensions={0}, replica_groups=mesh['a'=2,'b'=2], "
    "device_ids=(3,0,1,2) {'b'}, channel_id=1, use_global_device_ids=true"
)


@pytest.mark.parametrize("name", host_devices.EXAMPLES)
def test_an_example(name):
    example = host_devices.EXAMPLES[name]
    found = hl.run(example.module_text(), inputs_of(example)).per_device
    for outputs, gives in zip(found, example.gives, strict=True):
        assert_gives(outputs, gives)


@pytest.mark.parametrize(
    "line",
    [
        *host_devices.GRID,
        ON_MESH,
        "f32[4] all-to-all(x), dimensions={0}",
        "f32[4] collective-broadcast(x), replica_groups={{1,0}}, channel_id=1",
    ],
)
def test_every_mode_and_form_of_groups(line):
    agreed(host_devices.on_grid(line), hl.PerDevice(host_devices.GRID_INPUTS), tolerance=0)


@pytest.mark.acceptance
@PARTITIONERS
@pytest.mark.parametrize("name", host_devices.PROGRAMS)
def test_a_program_gives_what_jax_does_before_and_after_partitioning(name, has_shardy):
    case = host_devices.results()[name, has_shardy]
    assert_close(hl.run(case["lowered"], [case["input"]]).outputs, case["outputs"])
    run = hl.run(case["compiled"], [hl.PerDevice(case["input shards"])])
    for found, wanted in zip(run.per_device, case["output shards"], strict=True):
        assert_close(found, wanted)


def test_xla_partitions_a_sharded_module_with_uneven_shards():
    run = agreed(SHARDED, tolerance=0)
    assert run.backend.startswith("cpu (4 devices")
    assert "XLA partitioned m over 4 devices" in run.notes[-1]


def test_one_device_can_compute_the_global_arrays():
    run = hl.run(SHARDED, on=hl.Xla(devices=1))
    np.testing.assert_array_equal(run.outputs[0], run.inputs[0][::-1])
    assert "devices" not in run.backend
    assert "one device computed the global arrays" in run.notes[-1]


def test_a_manual_region():
    text = region("{devices=[5]4,3,2,1,0}", "f32[1]").replace(
        "ROOT both = (f32[1], f32[5]) tuple(part, back)", "ROOT y = f32[5] negate(back)"
    )
    assert len(agreed(text).per_device) == 5


def test_devices_says_how_many_where_the_module_does_not():
    run = hl.run(TOTAL, [[1, 2, 3, 4]], on=hl.Xla(devices=3))
    assert [output.tolist() for (output,) in run.per_device] == [[3, 6, 9, 12]] * 3
    with pytest.raises(hl.HloLabError, match="on 3 devices, but a PerDevice has 2"):
        hl.run(TOTAL, [hl.PerDevice([[1] * 4] * 2)], on=hl.Xla(devices=3))


def test_each_device_has_its_own_real_size():
    text = entry("x = f32[<=4] parameter(0)", "ROOT y = f32[<=4] negate(x)")
    run = hl.run(text, [hl.PerDevice([[1], [2, 3, 4]])])
    assert [output.tolist() for (output,) in run.per_device] == [[-1], [-2, -3, -4]]


@pytest.mark.parametrize("on", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("line", "given", "gives"),
    [
        ("collective-permute(x), source_target_pairs={{0,1},{1,0}}", [[1], [2, 3]], [[2, 3], [1]]),
        ("collective-permute(x), source_target_pairs={{0,1}}", [[], [2, 3]], [[], []]),
        ("collective-permute(x), source_target_pairs={{0,1}}", [[1, 2], [3]], [[0, 0], [1, 2]]),
        ("collective-broadcast(x), replica_groups={{2,1}}", [[1], [2, 3], [4, 5]], [[0], [4, 5], [4, 5]]),
        ("all-reduce(x), replica_groups={{0},{1,2}}, to_apply=sum", [[1], [2, 3], [4, 5]], [[1], [6, 8], [6, 8]]),
    ],
)  # fmt: skip
def test_real_sizes_travel_with_their_values(line, given, gives, on):
    text = entry("x = f32[<=4] parameter(0)", f"ROOT y = f32[<=4] {line}", before=SUM)
    run = hl.run(text, [hl.PerDevice(given)], on=on)
    assert [output.tolist() for (output,) in run.per_device] == gives


@pytest.mark.parametrize("on", ["cpu", "reference"])
def test_a_group_needs_one_real_size(on):
    text = TOTAL.replace("[4]", "[<=4]")
    with pytest.raises(hl.BackendError, match=r"y .*needs one real size on all devices.*3.*1"):
        hl.run(text, [hl.PerDevice([[1, 2, 3], [10]])], on=on)


def test_more_devices_than_the_worker_started_with():
    found = hl.run(TOTAL, [hl.PerDevice([[n] * 4 for n in range(40)])]).per_device
    assert [output.tolist() for (output,) in found] == [[780] * 4] * 40


def test_this_process_has_too_few_devices():
    with pytest.raises(hl.BackendError, match="It needs 999 devices, and this process has"):
        hl.run(TOTAL, on=hl.Xla(devices=999, in_process=True))


@pytest.mark.parametrize(
    "settings", [{"devices": 0}, {"devices": 2.5}, {"devices": True}, {"executor": "tcp://x"}]
)
def test_wrong_settings(settings):
    with pytest.raises(hl.HloLabError, match=f"{next(iter(settings))}= takes"):
        hl.Xla(**settings)


def test_a_mesh_keeps_its_order_of_devices_inside_a_manual_region():
    tiled = "sharding={devices=[4]<=[4]}"
    text = entry(
        "all = f32[16] parameter(0)",
        f'whole = f32[16] custom-call(all), custom_call_target="Sharding", {tiled}',
        'x = f32[4] custom-call(whole), custom_call_target="SPMDFullToShardShape", sharding={manual}',
        f"both = {ON_MESH}, sharding={{manual}}",
        f'ROOT y = f32[32] custom-call(both), custom_call_target="SPMDShardToFullShape", {tiled}',
    )
    assert "XLA partitioned" in " ".join(agreed(text, tolerance=0).notes)


@pytest.mark.parametrize(
    ("whole", "part", "size", "expected"),
    [
        ("{devices=[4]<=[4]}", "{manual}", 2, [[0, 1], [2, 3], [4, 5], [6, 7]]),
        ("{devices=[4]<=[4]}", "{devices=[2,2]<=[2,2]T(1,0) last_tile_dims={manual}}", 4, [[0, 1, 2, 3]] * 2 + [[4, 5, 6, 7]] * 2),
    ],
    ids=["manual", "partly manual"],
)  # fmt: skip
def test_each_device_has_its_own_manual_output(whole, part, size, expected):
    text = entry(
        f"x = f32[8] parameter(0), sharding={whole}",
        f'own = f32[{size}] custom-call(x), custom_call_target="SPMDFullToShardShape", sharding={part}',
        f"ROOT y = f32[{size}] abs(own), sharding={part}",
        header=", num_partitions=4",
    )
    assert [y.tolist() for (y,) in agreed(text, [list(range(8))]).per_device] == expected


def test_the_shared_faults():
    run = agreed(shared("faults/manual_output.hlo"), [[1, 2, 3, 4]])
    assert [y.tolist() for (y,) in run.per_device] == [[2, 4], [6, 8]]
    run = agreed(shared("faults/variadic_reduce_scatter.hlo"), [[1, 2, 3, 4], [5, 6]])
    assert [[y.tolist() for y in row] for row in run.per_device] == [[[2, 4], [10]], [[6, 8], [12]]]


@pytest.mark.parametrize("second", ["f32", "s32"])
@pytest.mark.parametrize(
    ("opcode", "size", "how", "expected"),
    [
        ("reduce-scatter", 1, "dimensions={0}, to_apply=sum", [[11], [22]]),
        ("all-reduce", 2, "to_apply=sum", [[11, 22]] * 2),
        ("all-gather", 4, "dimensions={0}", [[1, 2, 10, 20]] * 2),
        ("collective-permute", 2, "source_target_pairs={{0,1},{1,0}}", [[10, 20], [1, 2]]),
    ],
)
def test_combined_collectives(opcode, size, how, expected, second):
    groups = "" if "pairs" in how else ", replica_groups={{0,1}}"
    text = entry(
        "x = f32[2] parameter(0)",
        f"y = {second}[2] convert(x)",
        f"r = (f32[{size}], {second}[{size}]) {opcode}(x, y), {how}{groups}",
        before=SUM,
        header=", replica_count=2",
    )
    for source in (text, hl.load(text).to_stablehlo()):
        found = hl.run(source, [hl.PerDevice([[1, 2], [10, 20]])]).per_device
        assert [[x.tolist() for x in row] for row in found] == [[x, x] for x in expected]


def test_a_reducer_of_another_type_and_an_exchange_in_groups_of_one():
    text = entry(
        "x = bf16[2] parameter(0)",
        "y = bf16[2] all-reduce(x), replica_groups={}, to_apply=sum",
        "r = (bf16[2]) all-to-all(y), replica_groups={{0},{1}}",
        before=SUM,
        header=", replica_count=2",
    )
    assert hl.run(text, [hl.PerDevice([[1, 2], [10, 20]])]).outputs[0].tolist() == [11, 22]
