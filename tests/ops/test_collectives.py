"""Collectives, against XLA on four host devices."""

import random

import pytest

import hlo_lab as hl
from hlo_lab.ops.op import Family
from hlo_lab.ops.table import OPCODES
from hlo_lab.transforms.runnable import judge
from support import SUM, entry, host_devices


def listed(per_device):
    assert not isinstance(per_device, str), per_device
    return [[output.tolist() for output in outputs] for outputs in per_device]


def module(*lines, header=""):
    return hl.load(entry("x = f32[4] parameter(0)", *lines, before=SUM, header=header))


def run(m, *inputs):
    return listed(hl.run(m, hl.PerDevice(inputs), on="reference").per_device)


@pytest.mark.parametrize("name", host_devices.EXAMPLES)
def test_an_example_with_several_devices_holds_on_xla(name):
    gives = host_devices.EXAMPLES[name].gives
    wanted = [list(value) if isinstance(value, tuple) else [value] for value in gives]
    assert listed(host_devices.results()[name]) == wanted


@pytest.mark.parametrize("line", host_devices.GRID)
def test_every_mode_and_form_of_groups(line):
    found = run(host_devices.on_grid(line), *host_devices.GRID_INPUTS)
    assert found == listed(host_devices.results()[line])


def test_a_mesh_with_its_own_order_of_devices():
    """On the way through StableHLO that order is lost, so XLA is given the groups as a list."""
    line = next(case for case in host_devices.GRID if "{{3,0},{1,2}}" in case)
    on_mesh = line.replace("{{3,0},{1,2}}", "mesh['a'=2,'b'=2], device_ids=(3,0,1,2) {'b'}")
    found = run(host_devices.on_grid(on_mesh), *host_devices.GRID_INPUTS)
    assert found == listed(host_devices.results()[line])


def test_a_sum_is_accumulated_wide():
    text = entry(
        "x = bf16[] parameter(0)",
        "ROOT y = bf16[] all-reduce(x), to_apply=sum",
        before=SUM.replace("f32", "bf16"),
    )
    assert run(text, [256], *[[1]] * 4)[0] == [260]


def test_any_computation_folds_in_the_order_of_the_group():
    text = entry(
        "x = f32[] parameter(0)",
        "ROOT y = f32[] all-reduce(x), replica_groups={{2,0,1}}, to_apply=sum",
        before=SUM.replace("add", "subtract"),
    )
    assert run(text, [1], [10], [100]) == [[89]] * 3


def test_roots_that_are_chosen_at_run_time():
    m = module(
        "roots = s32[1] parameter(1)",
        "ROOT y = f32[4] collective-broadcast(x, roots), replica_groups={{1,0}}, "
        "has_dynamic_root=true",
    )
    ones, twos = [1] * 4, [2] * 4
    assert run(m, [ones, [1]], [twos, [1]]) == [[ones], [ones]]
    with pytest.raises(
        hl.BackendError, match=r"same roots on all devices, but has \[0\] and \[1\]"
    ):
        run(m, [ones, [1]], [twos, [0]])
    with pytest.raises(hl.BackendError, match=r"roots \[2\] in a group of 2"):
        run(m, [ones, [2]], [twos, [2]])


def test_real_sizes_pass_through():
    text = entry(
        "x = f32[<=4,1] parameter(0)",
        "s = f32[<=4,1] all-reduce(x), to_apply=sum",
        "g = (f32[<=4,1], f32[<=4,2]) all-gather-start(s), dimensions={1}",
        "ROOT y = f32[<=4,2] all-gather-done(g)",
        before=SUM,
    )
    assert run(text, [[[1], [2]]], [[[3], [4]]]) == [[[[4, 4], [6, 6]]]] * 2
    with pytest.raises(
        hl.BackendError, match=r"one real size on all devices.*\[2, 1\] and \[1, 1\]"
    ):
        run(text, [[[1], [2]]], [[[3]]])


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        (
            "got",
            [[1, 1], [1, 1]],
            r"expects \[1\] rows from device 0 of its group, which sends \[2",
        ),
        ("places", [[0, 3], [1, 2]], "moves rows 3 to 5 of an array that has 4"),
    ],
)
def test_ragged_blocks_that_do_not_fit(name, value, message):
    (example,) = OPCODES["ragged-all-to-all"].examples
    m = hl.load(example.module_text())
    inputs = [example.inputs(device) for device in range(2)]
    for given, own in zip(inputs, value, strict=True):
        given[m[name].ir.parameter_number] = own
    with pytest.raises(hl.BackendError, match=message):
        run(m, *inputs)


def test_a_permute_in_place_is_valid_and_says_why_it_does_not_run():
    m = module(
        "i = s32[] constant(0)",
        "at = (s32[]) tuple(i)",
        "ROOT y = f32[4] collective-permute(x, x, at, at), source_target_pairs={{0,1},{1,0}}, "
        "slice_sizes={{2}}",
    )
    assert judge(m.ir).errors == []
    with pytest.raises(hl.BackendError, match=r"run\.unsupported.*in place"):
        hl.run(m, on="reference")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("f32[4] all-reduce(x), replica_groups={{0,1},{1,2}}, to_apply=sum", "replica 1 more than"),
        ("f32[4] all-reduce(x), replica_groups={{0,2}}, to_apply=sum", "1 is missing"),
        ("f32[4] all-reduce(x), replica_groups=[2,2]<=[5], to_apply=sum", "a list of groups"),
        ("f32[4] all-reduce(x), replica_groups=mesh['a'=2] {'b'}, to_apply=sum", "that the mesh"),
        ("f32[8] all-reduce(x), to_apply=sum", "operands give f32[4]"),
        ("f32[12] all-gather(x), replica_groups={{0,1}}, dimensions={0}", "give f32[8]"),
        ("f32[7] all-gather(x), dimensions={0}", "is declared f32[7]"),
        ("f32[8] all-gather(x), replica_groups={{0,1},{2}}, dimensions={0}", "of 1 and 2"),
        ("f32[8] all-gather(x), dimensions={1}", "names dimension 1"),
        (
            "f32[1] reduce-scatter(x), replica_groups=[1,3]<=[3], dimensions={0}, to_apply=sum",
            "3 d",
        ),
        ("f32[4] all-to-all(x), replica_groups={{0,1,2}}, dimensions={0}", "evenly among 3"),
        ("f32[4] collective-permute(x), source_target_pairs={{0,1},{2,1}}", "target 1 more than"),
        ("f32[4] collective-permute(x), source_target_pairs={{0,1,2}}", "a list of pairs"),
        ("f32[8] all-gather-start(x), replica_groups={{0,1}}, dimensions={0}", "(f32[4], f32[8])"),
        ("f32[4] all-gather-done(x)", "the tuple that its start gives"),
        ("s32[] replica-id()", "give u32[]"),
    ],
)
def test_faults(line, message):
    (fault,) = judge(module(f"ROOT y = {line}").ir).errors
    assert fault.instruction == "y"
    assert message in fault.message


def test_groups_are_checked_without_being_listed():
    line = f"ROOT y = f32[4] all-reduce(x), replica_groups=[1,{10**15}]<=[{10**15}], to_apply=sum"
    assert judge(module(line).ir).errors == []


def test_no_shape_rule_fails_in_another_way():
    families = (Family.COLLECTIVE, Family.TRANSFER)
    opcodes = [name for name, definition in OPCODES.items() if definition.family in families]
    opcodes += [name for name in OPCODES if name.startswith(("async", "copy-", "rng"))]
    opcodes += ["slice-start", "call-start", "fusion-start", "all-to-all-start", "send-start"]
    shapes = ["f32[4]", "f32[]", "f32[0,2]", "f32[?]", "s32[1]", "token[]", "()", "(f32[4])"]
    shapes += ["(f32[4], f32[8])", "((f32[4]), (), s32[])", "(f32[4], u32[], token[])", "b(f32[4])"]
    attributes = [
        "dimensions={0}",
        "dimensions={}",
        "dimensions={-1}",
        "dimensions={0,1}",
        "replica_groups={{0,1}}",
        "replica_groups={{}}",
        "replica_groups={{-1}}",
        "replica_groups=[0,0]<=[0]",
        "to_apply=sum",
        "calls=sum",
        "channel_id=1",
        "has_dynamic_root=true",
        "source_target_pairs={}",
        "slice_sizes={}",
        "delta=1",
        "algorithm=rng_philox",
        "distribution=rng_normal",
        "replica_groups=mesh['a'=0]{'a':(0)0}",
    ]
    pick = random.Random(0)
    lines = [f"p{n} = {shape} parameter({n})" for n, shape in enumerate(shapes)]
    for n in range(2000):
        operands = (
            f"p{pick.randrange(len(shapes))}" for _ in range(pick.choice([0, 1, 1, 2, 4, 6]))
        )
        chosen = {
            attribute.partition("=")[0]: attribute for attribute in pick.sample(attributes, 8)
        }
        call = f"{pick.choice(opcodes)}({', '.join(operands)})"
        lines.append(f"y{n} = {pick.choice([*shapes, ''])} {call}, {', '.join(chosen.values())}")
    errors = judge(hl.load(entry(*lines, before=SUM)).ir).errors
    assert 1000 < len({error.instruction for error in errors}) < 2000
