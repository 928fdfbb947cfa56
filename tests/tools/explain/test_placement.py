"""Shapes in memory, and shardings on devices."""

import gc
import json
import re

import numpy as np
import pytest

import hlo_lab as hl
from support import entry, python

# For each way to shard an array: XLA's text, and by device, what JAX says that it holds.
JAX = """
import json, jax, numpy as np
from jax import P
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 8)
mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2, 2), ("a", "b", "c"))
found, sizes = [], (8, 12, 4)
for spec in P("a"), P(None, "c"), P("c", "a"), P(("c", "a"), None, "b"), P("b", ("c", "a")):
    sharding = jax.NamedSharding(mesh, spec)
    held = sharding.devices_indices_map(sizes).items()
    boxes = {d.id: [s.indices(n)[:2] for s, n in zip(box, sizes)] for d, box in held}
    found.append([str(sharding._to_xla_hlo_sharding(3)), boxes, sharding.shard_shape(sizes)])
print(json.dumps(found))
"""


def words(*arguments, **options):
    return " ".join(repr(hl.explain(*arguments, **options)).split())


def memory(shape):
    """The elements by their row-major numbers, in the order drawn, with None for padding."""
    (line,) = hl.explain(shape)._sections[0].picture.grids[1].planes
    return [None if x.is_padding else int(x.text) for row in line.rows for x in row]


def test_devices_hold_what_jax_says():
    for text, boxes, piece in json.loads(python(JAX)):
        rows = hl.explain(text, shape="f32[8,12,4]").to_frame().itertuples()
        assert {
            str(x.device): [*map(list, zip(x.start, x.stop, strict=True))] for x in rows
        } == boxes
        # Once partitioned, a parameter has the shape of one piece and the sharding of the whole.
        line = f"x = f32{piece} parameter(0), sharding={text}"
        parameter = hl.load(entry(line, header=", is_scheduled=true"))["x"]
        gc.collect()
        first = ", ".join(f"{start}:{stop}" for start, stop in boxes["0"])
        assert "It spreads `f32[8,12,4]` over 8 devices" in words(parameter)
        assert f"[{first}]" in words(parameter)


def test_an_uneven_sharding_pads_the_last_pieces():
    found = hl.explain("sharding={devices=[4]3,2,1,0}", shape="f32[5]")
    rows = [(x.device, *x.start, *x.stop) for x in found.to_frame().itertuples()]
    assert rows == [(3, 0, 2), (2, 2, 4), (1, 4, 5), (0, 5, 5)]
    assert "padded from 5 to 8" in " ".join(repr(found).split())


@pytest.mark.parametrize(
    ("sharding", "shape", "said"),
    [
        ("{replicated}", None, "Every device holds the whole"),
        ("{maximal device=3}", "f32[2]", "Device 3 alone"),
        ("{maximal_mesh[device_id=3]}", "f32[2]", "Device 3 alone"),
        (
            '{replicated metadata={op_name="maximal device=3"}}',
            "f32[2]",
            "Every device holds the whole",
        ),
        ("{manual}", "f32[2]", "of its own"),
        ("{devices=[2,2]<=[4] last_tile_dims={manual}}", "f32[6]", "divides the work 2 ways"),
        ("{mesh['x'=2,'y'=2], [{'y'}, {}]}", "f32[4,3]", "Devices 1, 3 hold [2:4, 0:3]"),
        ("{{replicated}, {devices=[2]1,0}}", "(f32[], f32[4])", "Device 0 holds [2:4]"),
        ("{devices=[99999,99999]<=[9999800001]}", None, "too many devices"),
    ],
)
def test_kinds_of_sharding(sharding, shape, said):
    assert said in words(sharding, shape=shape)


def test_many_devices_are_drawn_as_a_corner():
    found = hl.explain("{devices=[64,64]<=[4096]}")
    picture = found._sections[0].picture
    assert len(picture.cells) <= 256
    assert "corner" in picture.notes[0]
    assert len(found.to_frame()) == 4096


def test_an_instructions_own_sharding():
    text = entry("x = f32[8,4] parameter(0), sharding={devices=[2,1]1,0}")
    assert "Device 1 holds [0:4, 0:4]" in words(text, "x")


def test_memory_order_is_numpys():
    numbers = np.arange(24).reshape(2, 3, 4)
    assert memory("f32[2,3,4]") == [*numbers.ravel()]
    assert memory("f32[2,3,4]{0,1,2}") == [*numbers.ravel("F")]
    assert memory("f32[2,3,4]{1,0,2}") == [*numbers.transpose(2, 0, 1).ravel()]


def test_tiles_are_as_in_xlas_documentation():
    """Its page on tiled layouts has this shape, and puts element (2, 3) at 17."""
    found = memory("f32[3,5]{1,0:T(2,2)}")
    assert (found[17], len(found), found.count(None)) == (2 * 5 + 3, 24, 9)


def test_what_lies_past_a_real_size_is_padding():
    assert memory("f32[2,<=3]") == [0, 1, None, 3, 4, None]


@pytest.mark.parametrize(("sizes", "has_padding"), [("4096,1024", False), ("4096,1000", True)])
def test_a_scaled_down_example_has_padding_if_the_shape_does(sizes, has_padding):
    assert (None in memory(f"bf16[{sizes}]{{1,0:T(8,128)(2,1)}}")) == has_padding


@pytest.mark.parametrize(
    ("shape", "said"),
    [
        (
            "bf16[512,1]{1,0:T(8,128)(2,1)}",
            r"dimension 1 from 1 to 128, so it takes 128\.0 KiB, 128",
        ),
        # The inner tile pairs up rows, and an outer one has only one.
        ("bf16[1,128]{1,0:T(1,128)(2,1)}", "dimension 0 from 1 to 2, so it takes 512 B"),
        ("f32[2,3]{0,1:S(5)}", "column-major.*the host's memory"),
        ("s4[16]{0:E(4)}", "8 B.*from -8 to 7"),
        ("f16", "5 for the exponent and 10 for the fraction.*65504"),
        ("f32[?,3]", "no bound"),
        ("f32[2,3]{0,0}", "not valid"),
        ("f32[8]{0:T(2,*)}", "not valid"),
        ("float32[2]", "does not know the type"),
        ("(f32[2], (token[], s8[4]))", r"2 arrays, of 12 B.*Element \{1,1\}"),
        ("b(f32[2])", "A buffer"),
    ],
)
def test_shapes_in_words(shape, said):
    assert re.search(said, words(shape))


def test_the_table_of_a_shape():
    shape = hl.load(entry("x = (f32[3,5]{1,0:T(2,2)}, s8[4]) parameter(0)"))["x"].shape
    rows = hl.explain(shape).to_frame()[["position", "elements", "bytes", "stored_bytes"]]
    assert rows.to_numpy().tolist() == [[(0,), 15, 60, 96], [(1,), 4, 4, 4]]
