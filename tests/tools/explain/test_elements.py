"""What a picture says of an instruction has to be what XLA does with the one that is drawn."""

import re
import tracemalloc

import numpy as np
import pytest

import hlo_lab as hl
from support import SUM, entry

GE = "ge {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = pred[] compare(a, b), direction=GE\n}\n"
ROWS = "offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1"
LINES = [
    "f32[3,2,4] broadcast(f32[3,4] x), dimensions={0,2}",
    "f32[4096,8,1,900] broadcast(f32[8,900] x), dimensions={1,3}",
    "f32[8,128,12,64] reshape(f32[8,128,768] x)",
    "f32[600,1000] reshape(f32[1500,400] x)",
    "f32[70,90,80] transpose(f32[80,70,90] x), dimensions={1,2,0}",
    "f32[70,90] reverse(f32[70,90] x), dimensions={1}",
    "f32[70,95] concatenate(f32[70,90] x, f32[70,5] y), dimensions={1}",
    "f32[30,1] slice(f32[700,90] x), slice={[100:400:10], [89:90]}",
    "f32[6,7] pad(f32[2,3] x, f32[] z), padding=1_2_1x2_2",
    "f32[689,1004] pad(f32[700,100] x, f32[] z), padding=-20_9x0_13_9",
    "f32[1,64,512] dynamic-slice(f32[32,4096,512] x, s32[] i, s32[] j, s32[] k), dynamic_slice_sizes={1,64,512}",
    "f32[4096,512] dynamic-update-slice(f32[4096,512] x, f32[16,512] u, s32[] i, s32[] j)",
    f"f32[2048,4096] gather(f32[32000,4096] x, s32[2048] i), {ROWS}, slice_sizes={{1,4096}}",
    "f32[50,9,7] gather(f32[99,80,60] x, s32[3,50] i), offset_dims={1,2}, collapsed_slice_dims={1}, start_index_map={2,0,1}, index_vector_dim=0, slice_sizes={9,1,7}",
    "f32[64,20] gather(f32[64,1000] x, s32[64,20,1] i), offset_dims={}, collapsed_slice_dims={1}, start_index_map={1}, operand_batching_dims={0}, start_indices_batching_dims={0}, index_vector_dim=2, slice_sizes={1,1}",
    "f32[100,64] scatter(f32[100,64] x, s32[5000,1] i, f32[5000,64] u), update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum",
    "f32[80] reduce(f32[70,80,90] x, f32[] z), dimensions={0,2}, to_apply=sum",
    "f32[8,56,56,64] reduce-window(f32[8,112,112,64] x, f32[] z), window={size=1x3x3x1 stride=1x2x2x1 pad=0_0x0_1x0_1x0_0}, to_apply=sum",
    "f32[4,1024] reduce-window(f32[4,1024] x, f32[] z), window={size=1x1024 pad=0_0x1023_0}, to_apply=sum",
    "f32[8,64,64] select-and-scatter(f32[8,64,64] x, f32[8,32,32] s, f32[] z), window={size=1x2x2 stride=1x2x2}, select=ge, scatter=sum",
    "f32[8,512,64] dot(f32[512,8,300] x, f32[8,64,300] y), lhs_batch_dims={1}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={2}",
    "f32[32,112,112,64] convolution(f32[32,224,224,3] x, f32[7,7,3,64] y), window={size=7x7 stride=2x2 pad=3_3x3_3}, dim_labels=b01f_01io->b01f",
    "f32[8,96,199] convolution(f32[8,96,100] x, f32[96,1,3] y), window={size=3 pad=2_2 lhs_dilate=2 rhs_dilate=2 rhs_reversal=1}, dim_labels=bf0_oi0->bf0, feature_group_count=96",
    "f32[1,16,3] convolution(f32[16,8,50] x, f32[16,8,48] y), window={size=48}, dim_labels=bf0_oi0->bf0, batch_group_count=16",
]


def picture_of(explanation):
    return explanation._sections[0].picture


def drawn_module(line):
    """The instruction that is drawn, which is the line itself or a scaled-down example."""
    example = re.search(r"example, `(.*?)`", " ".join(picture_of(hl.explain(line)).notes))
    text = (
        example[1] + "".join(re.findall(r", (?:to_apply|select|scatter)=\w+", line))
        if example
        else line
    )
    operands = re.findall(r"(\w+\[[\d,]*\]) (\w+)[,)]", text)
    parameters = (f"{name} = {shape} parameter({n})" for n, (shape, name) in enumerate(operands))
    return hl.load(entry(*parameters, f"ROOT result = {text}", before=SUM + GE))


def shown_values(picture, parameter):
    cells = (x for x in picture.cells if x.tip.partition("[")[0] == parameter.name)
    values = np.zeros(parameter.shape.dimensions)
    for cell in cells:
        values[tuple(map(int, re.findall(r"\d+", cell.tip)))] = int(cell.text)
    return values.astype(np.int32 if parameter.shape.element_type == "s32" else np.float32)


@pytest.mark.parametrize("line", LINES, ids=lambda line: re.search(r" ([\w-]+)", line)[1])
def test_each_element_is_made_of_what_xla_makes_it_of(line):
    explanation, module = hl.explain(line), drawn_module(line)
    opcode, parameters = module.entry.root.opcode, module.entry.parameters
    is_product, links = opcode in ("dot", "convolution"), explanation.to_frame()
    steering = {
        x.name: shown_values(picture_of(explanation), x)
        for x in parameters
        if x.shape.element_type == "s32" or (opcode, x.name) == ("select-and-scatter", "x")
    }
    random = np.random.default_rng(0)
    for probed in (x for x in parameters if x.name not in steering):
        if probed.name == "z" and opcode != "pad":
            continue  # XLA may fold in an initial value more than once.
        values = random.integers(1, 10_000, probed.shape.dimensions).astype(np.float32)
        inputs = {x.name: np.full(x.shape.dimensions, is_product, np.float32) for x in parameters}
        inputs |= {**steering, probed.name: values}
        (found,) = hl.run(module, list(inputs.values()), on="cpu").outputs
        expected = np.zeros_like(found)
        for link in links[links.operand == probed.name].itertuples():
            expected[link.result] += values[link.element]
        assert expected.any()
        np.testing.assert_array_equal(found, expected)


def sources(line, place):
    links = hl.explain(line).to_frame()
    return {(x.operand, x.element) for x in links.itertuples() if x.result == place}


def test_constant_indices_are_used_and_one_out_of_range_is_clamped():
    lines = "x = f32[4,2] parameter(0)", "i = s32[3] constant({9, 0, 2})"
    text = entry(*lines, f"g = f32[3,2] gather(x, i), {ROWS}, slice_sizes={{1,2}}")
    assert sources(text, (0, 1)) == {("x", (3, 1)), ("i", (0,))}
    assert sources(text, (2, 0)) == {("x", (2, 0)), ("i", (2,))}
    (note,) = picture_of(hl.explain(text)).notes
    assert "clamped" in note


def test_a_scattered_element_names_the_indices_that_sent_its_updates():
    assert sources("scatter", (2,)) == {
        *(("x", (2,)), ("at", (0,)), ("at", (2,)), ("updates", (0,)), ("updates", (2,)))
    }


def test_samples_and_scaled_down_examples_are_said_to_be_so():
    small = hl.explain(f"f32[3,2] gather(f32[4,2] x, s32[3] i), {ROWS}, slice_sizes={{1,2}}")
    assert "samples" in " ".join(picture_of(small).notes)
    assert not small.to_frame().scaled.any()
    assert hl.explain(LINES[2]).to_frame().scaled.all()


def test_a_scaled_down_example_keeps_what_makes_a_window_what_it_is():
    running = next(line for line in LINES if "1023_0" in line)
    length = drawn_module(running).entry.root.shape.dimensions[1]
    for end in range(length):
        assert sources(running, (0, end)) == {("z", ()), *(("x", (0, n)) for n in range(end + 1))}
    strided = drawn_module(next(line for line in LINES if "7x7" in line)).entry.root
    assert strided.attributes["window"] == "{size=3x3 stride=2x2 pad=1_1x1_1}"


@pytest.mark.parametrize("tiles", ["", ":T(8,128)"])
def test_a_bitcast_goes_by_layouts(tiles):
    links = hl.explain(f"f32[256,64]{{0,1{tiles}}} bitcast(f32[64,256]{{1,0{tiles}}} x)").to_frame()
    assert len(links) > 4
    assert all(x.result == x.element[::-1] for x in links.itertuples())


def test_a_huge_instruction_takes_no_memory():
    hl.explain("reshape")
    tracemalloc.start()
    found = hl.explain("f32[1000000,3000,1000] reshape(f32[1000000,3000000] x)")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert picture_of(found)
    assert peak < 2**23


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("f32[0,3] transpose(f32[3,0] x), dimensions={1,0}", "no elements"),
        ("f32[?] reverse(f32[?] x), dimensions={0}", "no bound"),
        (f"f32[{'9,' * 10}9] broadcast(f32[] x), dimensions={{}}", "too many dimensions"),
        ("u8[4,4] bitcast(f32[4] x)", "cuts up or joins"),
        ("f32[4096]{0:T(1024)} bitcast(f32[16,256]{1,0:T(8,128)} x)", "same tiles"),
    ],
)
def test_what_cannot_be_drawn_says_why(line, why):
    found = hl.explain(line)
    assert picture_of(found) is None
    assert why in " ".join(repr(found).split())
