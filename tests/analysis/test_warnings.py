import pytest

import hlo_lab as hl
from support import SUM, entry

X = "x = f32[4] parameter(0)"
D = "d = f32[<=4] parameter(0)"
M = "m = f32[4,3]{1,0} parameter(0)"
ZERO, ONE, THREE = (f"i{n} = s32[] constant({n})" for n in (0, 1, 3))
TILED = "{1,0:T(8,128)}"


def warnings(*lines, **options):
    found = hl.check(entry(*lines, **options))
    assert [finding for finding in found if finding.severity == "error"] == []
    return [finding for finding in found if finding.severity == "warning"]


@pytest.mark.parametrize(
    ("lines", "code", "words"),
    [
        ([D, ZERO, "r = f32[4] dynamic-slice(d, i0), dynamic_slice_sizes={4}"], "padding.read", "full bound of 4"),
        ([D, ONE, "r = f32[2] dynamic-slice(d, i1), dynamic_slice_sizes={2}"], "padding.read", "as far as index 2"),
        ([D, "r = f32[1] slice(d), slice={[3:4]}"], "padding.read", "as far as index 3"),
        ([D, "n = s32[] constant(4)", "r = f32[4] set-dimension-size(d, n), dimensions={0}"], "padding.read", "full bound"),
        ([D, "r = c64[3] fft(d), fft_type=RFFT, fft_length={4}"], "padding.read", "full bound"),
        ([D, "y = f32[4] parameter(1)", "r = f32[4] add(d, y)"], "padding.mixed", "dynamic d with static y"),
        ([D, "r = f32[4] negate(d)", "s = f32[4] abs(r)"], "padding.undeclared", "declares f32[4] static"),
        ([X, THREE, "r = f32[2] dynamic-slice(x, i3), dynamic_slice_sizes={2}"], "index.clamped", "from 3 to 2"),
        ([X, "c = s64[] constant(-1)", "i = s32[] convert(c)", "r = f32[4] dynamic-update-slice(x, x, i)"], "index.clamped", "from -1 to 0"),
        ([M, "j = s32[] parameter(1)", THREE, "r = f32[1,1] dynamic-slice(m, j, i3), dynamic_slice_sizes={1,1}"], "index.clamped", "from 3 to 2 in dimension 1"),
        ([X, "k = s32[2] constant({0, 4})", "r = f32[2] gather(x, k), offset_dims={}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1}"], "index.clamped", "[4] at position [1]"),
        ([X, "k = s32[4] constant({0, 1, 2, 9})", "r = f32[4] scatter(x, k, x), update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum"], "index.dropped", "1 of 4 starts"),
        ([X, "n = s32[] constant(9)", "r = f32[<=4] set-dimension-size(x, n), dimensions={0}"], "dynamic.range", "size 9, outside 0 to 4"),
        (["r = f32[40] constant({...})"], "constant.elided", "no data"),
        ([f"r = f64[131072] constant({{{', '.join('1' * 131072)}}})"], "constant.large", "1.0 MiB"),
        ([X, "a = f32[4] sine(x)", "r = f32[4] abs(a)", "ROOT y = f32[4] negate(x)"], "dead.code", "the 1 instruction behind"),
        ([M, "a = f32[3,4] transpose(m), dimensions={1,0}", "r = f32[4,3] transpose(a), dimensions={1,0}"], "layout.cancels", "it is m again"),
        ([M, "r = f32[4,3]{0,1} copy(m)"], "layout.only", "from {1,0} to {0,1}"),
        ([M, "r = f32[4,3]{0,1} transpose(m), dimensions={0,1}"], "layout.only", "48 B"),
        ([f"r = f32[4096,1]{TILED} parameter(0)"], "layout.tiling", "takes 2.0 MiB for 16.0 KiB"),
        ([X, "r = f32[4] negat(x)"], "opcode.unknown", "Did you mean negate"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_a_warning(lines, code, words):
    (found,) = warnings(*lines, before=SUM)
    assert (found.code, found.instruction) == (code, "r")
    assert words in found.message


@pytest.mark.parametrize(
    "lines",
    [
        [D, "y = f32[4] parameter(1)", "r = f32[<=4] add(d, y)"],
        [D, "z = f32[] constant(0)", "r = f32[] reduce(d, z), dimensions={0}, to_apply=sum"],
        [D, ZERO, "r = f32[<=4] dynamic-slice(d, i0), dynamic_slice_sizes={4}"],
        [D, "i = s32[] parameter(1)", "r = f32[1] dynamic-slice(d, i), dynamic_slice_sizes={1}"],
        [D, "r = f32[1] slice(d), slice={[0:1]}"],
        [X, THREE, "r = f32[1] dynamic-slice(x, i3), dynamic_slice_sizes={1}"],
        [X, "unused = f32[] parameter(1)", "c = f32[] constant(1)", "r = f32[4] abs(x)"],
        [X, "t = token[] after-all()", "o = token[] outfeed(x, t)", "r = f32[4] abs(x)"],
        [X, 'c = () custom-call(x), custom_call_target="log", custom_call_has_side_effect=true', "r = f32[4] abs(x)"],
        ["c = f32[2,2,2] parameter(0)", "a = f32[2,2,2] transpose(c), dimensions={1,2,0}", "r = f32[2,2,2] transpose(a), dimensions={1,2,0}"],
        [M, "a = f32[4,3]{1,0} copy(m)", "r = f32[4,3]{1,0} copy(a)"],
        ["v = f32[4,1]{1,0} parameter(0)", "r = f32[4,1]{0,1} copy(v)"],
        [f"r = f32[4096,100]{TILED} parameter(0)"],
        [f"r = f32[2,1]{TILED} parameter(0)"],
    ],
)  # fmt: skip
def test_no_warning(lines):
    assert warnings(*lines, before=SUM) == []


def test_copies_that_cancel():
    found = warnings(M, "a = f32[4,3]{0,1} copy(m)", "r = f32[4,3]{1,0} copy(a)")
    assert {(finding.instruction, finding.code) for finding in found} == {
        ("a", "layout.only"),
        ("r", "layout.cancels"),
    }


def test_a_name_that_xla_refuses():
    (found,) = warnings(X, "s1 = f32[4] abs(x)")
    assert (found.code, found.instruction) == ("structure.name", "s1")
    with pytest.raises(hl.BackendError, match="illegal instruction name"):
        hl.load(entry(X, "s1 = f32[4] abs(x)")).to_proto()
    assert hl.run(entry(X, "s1 = f32[4] abs(x)"), [[-1, 2, 3, 4]]).outputs[0][0] == 1


def test_the_largest_ten_of_a_kind_are_warnings_and_the_rest_notes():
    sizes = range(20, 45)
    shapes, names = ", ".join(f"f32[{n}]" for n in sizes), ", ".join(f"c{n}" for n in sizes)
    found = hl.check(
        entry(
            *(f"c{n} = f32[{n}] constant({{...}})" for n in sizes), f"r = ({shapes}) tuple({names})"
        )
    )
    assert [finding.instruction for finding in found] == [f"c{n}" for n in reversed(sizes)]
    assert [finding.severity for finding in found] == ["warning"] * 10 + ["note"] * 15


def test_warnings_come_beside_errors():
    found = hl.check(entry(M, "a = f32[4,3]{0,1} copy(m)", "r = f32[5] abs(a)"))
    assert [finding.code for finding in found] == ["shape.abs", "layout.only"]


LOOP = """more { s = (s32[], f32[<=4]) parameter(0) ROOT go = pred[] constant(false) }
turn {
  t = (s32[], f32[<=4]) parameter(0)
  n = s32[] get-tuple-element(t), index=0
  v = f32[<=4] get-tuple-element(t), index=1
  cut = f32[<=4] set-dimension-size(v, n), dimensions={0}
  ROOT u = (s32[], f32[<=4]) tuple(n, cut)
}
"""


def test_where_a_size_is_set_and_flows():
    found = hl.check(
        entry(
            D,
            "y = f32[4,2] parameter(1)",
            "size = s32[] get-dimension-size(d), dimensions={0}",
            "copied = f32[<=4,2] set-dimension-size(y, size), dimensions={0}",
            "turned = f32[2,<=4] transpose(copied), dimensions={1,0}",
            "k = s32[] parameter(2)",
            "start = (s32[], f32[<=4]) tuple(k, d)",
            "end = (s32[], f32[<=4]) while(start), condition=more, body=turn",
            "ROOT r = (f32[2,<=4], (s32[], f32[<=4])) tuple(turned, end)",
            before=LOOP,
        )
    )
    sizes = {size.instruction: size for size in found.sizes}
    assert {name: (x.dimension, x.bound, x.set_by, x.outputs) for name, x in sizes.items()} == {
        "d": (0, 4, None, (0, 2)),
        "cut": (0, 4, "n", (2,)),
    }
    assert {("copied", 0), ("turned", 1), ("v", 0)} < set(sizes["d"].reaches)
    assert ("cut", 0) not in sizes["d"].reaches
    assert {name for name, _ in sizes["cut"].reaches} == {"u", "t", "s", "v", "end", "r"}
    assert {x.instruction for x in found if x.code == "dynamic.size"} == set(sizes)


def test_tile_padding_is_blamed_on_the_start_that_defines_the_buffer():
    """XLA's dataflow analysis has `copy-done` forward the destination of its `copy-start`."""
    plain, tiled = "f32[4096,1]{1,0}", "f32[4096,1]{1,0:T(8,128)}"
    text = entry(
        f"x = {plain} parameter(0)",
        f"s = ({tiled}, {plain}, u32[]) copy-start(x)",
        f"d = {tiled} copy-done(s)",
    )
    found = hl.check(text)
    assert [finding.instruction for finding in found if finding.code == "layout.tiling"] == ["s"]


def test_a_finding_has_the_python_line_of_its_instruction():
    made_at = 'metadata={source_file="model.py" source_line=42}'
    text = entry(X, f"unused = f32[4] abs(x), {made_at}", "ROOT r = f32[4] negate(x)")
    (finding,) = hl.check(text)
    assert finding.source == ("model.py", 42)


def test_tile_padding_is_not_blamed_on_a_start_that_only_holds_the_padded_operand():
    plain, tiled = "f32[4096,1]{1,0}", "f32[4096,1]{1,0:T(8,128)}"
    text = entry(
        f"x = {tiled} parameter(0)",
        f"s = ({plain}, {tiled}, u32[]) copy-start(x)",
        f"d = {plain} copy-done(s)",
        f"t = (({tiled}), {plain}, s32[]) negate-start(x)",
        f"n = {plain} negate-done(t)",
        f"r = {plain} add(d, n)",
    )
    found = hl.check(text)
    assert [(x.code, x.instruction) for x in found] == [("layout.tiling", "x")]
