"""The `sharding=` attribute, and JAX's sharded programs before and after partitioning."""

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.ir.shardings import shardings, shardings_differ
from hlo_lab.transforms.runnable import judge
from support import entry, host_devices
from support.host_devices import PARTITIONERS, region

PROGRAMS = pytest.mark.parametrize("name", host_devices.PROGRAMS)


def assert_close(found, wanted):
    for a, b in zip(found, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, strict=True)


@PROGRAMS
@PARTITIONERS
def test_a_lowered_program_takes_and_gives_global_arrays(name, has_shardy):
    case = host_devices.results()[name, has_shardy]
    assert_close(hl.run(case["lowered"], [case["input"]], on="reference").outputs, case["outputs"])


@PROGRAMS
@PARTITIONERS
def test_a_compiled_program_takes_and_gives_shards(name, has_shardy):
    case = host_devices.results()[name, has_shardy]
    run = hl.run(case["compiled"], [hl.PerDevice(case["input shards"])], on="reference")
    for found, wanted in zip(run.per_device, case["output shards"], strict=True):
        assert_close(found, wanted)


def faults(shape, sharding):
    text = entry(f"ROOT x = {shape} parameter(0), sharding={sharding}")
    return [finding.message for finding in judge(hl.load(text).ir).errors]


@pytest.mark.parametrize(
    ("shape", "sharding"),
    [
        ("f32[4]", "{replicated}"),
        ("f32[4]", '{maximal device=3 metadata={op_name="devices=[2,2]0"}}'),
        ("f32[4]", "{unknown shard_as 1}"),
        ("f32[4]", "{unreduced}"),
        ("f32[4,4]", "{f32[2,4] devices=[2,1]0,1}"),
        ("f32[4,4]", "{devices=[2,2]<=[2,2]T(1,0) shard_like 2}"),
        ("f32[4]", "{devices=[2,2]0,2,1,3 last_tile_dim_replicate}"),
        ("f32[]", "{devices=[2,2]<=[4] last_tile_dims={manual, replicated}}"),
        ("f32[4]", "{devices=[1,1,4]<=[4] last_tile_dim_replicate}"),
        ("f32[4]", f"{{devices=[{10**15}]<=[{10**15}]}}"),
        (
            "f32[4,4]",
            "{mesh['a'=4,'b'=2], device_ids=([4,2]T(1,0)), [{'a':(1)2,?}, {}], manual={'b'}}",
        ),
        ("f32[4]", "{mesh[], replicated}"),
        ("f32[4]", "{a form of the future}"),
        ("(f32[4], f32[4])", "{devices=[2]0,1}"),
        ("((f32[4], token[]), f32[])", "{{devices=[2]0,1}, {replicated}, /*index=2*/{manual}}"),
        ("((), f32[4])", "{{replicated}, {devices=[2]0,1}}"),
        ("()", "{}"),
        ("token[]", "{{maximal device=1}, {maximal device=1}}"),
    ],
)
def test_a_sharding_that_fits(shape, sharding):
    assert faults(shape, sharding) == []


@pytest.mark.parametrize(
    ("shape", "sharding", "message"),
    [
        ("f32[4]", "{devices=[2,2]<=[4]}", "tiles 2 dimensions, but f32[4] has 1"),
        ("f32[4,4]", "{devices=[2,2]<=[4] last_tile_dim_replicate}", "tiles 1 dimension,"),
        ("f32[4]", "{mesh['a'=2], [{}, {'a'}]}", "tiles 2 dimensions"),
        ("f32[4]", "{devices=[4]0,1,2}", "4 places for 3 devices"),
        ("f32[4]", "{devices=[4]<=[8]}", "4 places for 8 devices"),
        ("f32[4]", "{devices=[2]1,1}", "names device 1 more than once"),
        ("f32[4]", "{{replicated}}", "not a tuple"),
        ("(f32[4], f32[])", "{{replicated}}", "1 sharding, but (f32[4], f32[]) has 2 leaves"),
        ("(f32[4], f32[])", "{{replicated}, {devices=[2]0,1}}", "f32[] has 0"),
    ],
)
def test_a_sharding_that_does_not(shape, sharding, message):
    (found,) = faults(shape, sharding)
    assert message in found


UNTILED = [
    "{replicated}",
    "{manual}",
    "{maximal device=3}",
    "{maximal device=0}",
    "{unknown}",
    "{unreduced}",
    "{mesh[], replicated}",
    "{mesh['a'=2], [{}]}",
    "{mesh['a'=2], manual}",
    "{mesh['a'=2], unreduced}",
    "{mesh['a'=2], [{}], manual={'a'}}",
    "{mesh['a'=2], [{}], unreduced={'a'}}",
    "{maximal_mesh[device_id=3]}",
]


def as_xla_reads(text):
    """The sharding in its spelling with no mesh, or a skip if this jaxlib does not know it."""
    import jax  # noqa: F401 (jaxlib needs it loaded first)
    from jaxlib.xla_client import HloSharding

    if "mesh" not in text:
        return HloSharding.from_string(text)
    if not hasattr(HloSharding, "v3_to_v2_sharding"):
        pytest.skip("this jaxlib has no shardings on a mesh")
    return HloSharding.v3_to_v2_sharding(HloSharding.from_string(text))


@pytest.mark.parametrize("first", UNTILED)
def test_shardings_with_no_tiles_are_equal_where_xla_says_so(first):
    for second in UNTILED:
        are_equal = as_xla_reads(first) == as_xla_reads(second)
        assert (shardings(first) == shardings(second)) == are_equal, second
        assert shardings_differ(first, second) != are_equal, second


@pytest.mark.parametrize(
    "text",
    [
        "{devices=[2,3]<=[3,2]T(1,0)}",
        "{mesh['a'=2,'b'=3], [{'b'}, {'a'}]}",
        "{mesh['a'=2,'b'=3], [{}], manual={'b'}}",
    ],
)
def test_tiles_and_devices_are_those_of_xla(text):
    ours, theirs = shardings(text), as_xla_reads(text)
    subgroups = [size for _, size in ours.subgroups if size > 1]
    assert [*ours.tiles, *subgroups] == list(theirs.tile_assignment_dimensions())
    assert ours.devices.listed().tolist() == list(theirs.tile_assignment_devices())


@pytest.mark.parametrize(
    "sharding", ["{devices=[2]1,0}", "{mesh['a'=2], device_ids=(1,0), [{'a'}]}"]
)
def test_shards_that_are_uneven_and_out_of_order(sharding):
    run = hl.run(region(sharding, "f32[3]"), [[1, 2, 3, 4, 5]], on="reference")
    assert [part.tolist() for part, _ in run.per_device] == [[4, 5, 0], [1, 2, 3]]
    assert [back.tolist() for _, back in run.per_device] == [[1, 2, 3, 4, 5]] * 2


def test_a_shard_of_the_wrong_size():
    with pytest.raises(hl.BackendError, match=r"part .*cuts \[5\] into \[2\] pieces.* are \[2\]"):
        hl.run(region("{devices=[2]0,1}", "f32[2]"), on="reference")


def test_a_marker_passes_real_sizes_on():
    text = entry(
        "x = f32[<=4] parameter(0)",
        'ROOT y = f32[<=4] custom-call(x), custom_call_target="annotate_device_placement"',
    )
    assert hl.run(text, [[1, 2]], on="reference").outputs[0].tolist() == [1, 2]


def test_a_marker_that_changes_the_shape_is_valid_but_has_no_value():
    text = entry("x = f32[4] parameter(0)", 'y = f32[2] custom-call(x), custom_call_target="Pin"')
    assert judge(hl.load(text).ir).errors == []
    with pytest.raises(hl.BackendError, match=r"is declared f32\[2\] and has f32\[4\]"):
        hl.run(text, on="reference")


def test_shards_that_add_up_to_the_value():
    attributes = (
        r'frontend_attributes={xla.sdy.manual_axes="#sdy<manual_axes{\"a\"}>",xla.sdy.%s_shardings='
        r'"#sdy.sharding_per_value<[<mesh<[\"a\"=2]>, [{}], unreduced={\"a\"}>]>"}'
    )
    text = entry(
        "x = f32[2] parameter(0)",
        'whole = f32[2] custom-call(x), custom_call_target="xla.sdy.LocalToGlobalShape", '
        + attributes % "out",
        'part = f32[2] custom-call(whole), custom_call_target="xla.sdy.GlobalToLocalShape", '
        + attributes % "in",
        "ROOT both = (f32[2], f32[2]) tuple(whole, part)",
    )
    first, second = hl.run(text, [hl.PerDevice([[1, 2], [10, 20]])], on="reference").per_device
    assert first[0].tolist() == second[0].tolist() == (first[1] + second[1]).tolist() == [11, 22]
