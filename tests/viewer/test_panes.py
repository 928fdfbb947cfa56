"""What the explorer's panes and overlays say."""

import itertools
import xml.etree.ElementTree as ET

import numpy as np
import pandas as pd
import pytest

import hlo_lab as hl
from hlo_lab.report import palette
from support import EXAMPLE_INPUTS, EXAMPLE_LOG, SUM, entry
from support.large import layers

SVG = "{http://www.w3.org/2000/svg}"


def look_up(explorer, **request):
    return explorer._session.look_up(request)


def badges(explorer):
    """What an overlay writes on each node."""
    session = explorer._session
    return {key: x.text for key, x in session.marks.paints.items() if key in session.scene.nodes}


def test_the_text_is_the_module():
    m = hl.load(EXAMPLE_LOG)
    rows = look_up(hl.explore(m), page=0)
    assert hl.load("\n".join("".join(piece[0] for piece in row["pieces"]) for row in rows)) == m
    row = next(row for row in rows if row.get("name") == "sort.20")
    assert row["line"] == m["sort.20"].line
    assert [x[2] for x in row["pieces"] if len(x) > 2] == [*m["sort.20"].operands, "best-first.14"]


def test_details_point_at_their_row_of_text():
    explorer = hl.explore(layers(60))
    for name in ("c", "x", "bent.33", "result"):
        page, place = divmod(look_up(explorer, details=name)["row"], 100)
        assert look_up(explorer, page=page)[place]["name"] == name


def test_details():
    tiled = "bf16[512,1]{1,0:T(8,128)(2,1)} parameter(0), sharding={devices=[4,1,2]<=[8] last_tile_dim_replicate}"
    metadata = 'metadata={op_name="a/neg" source_file="net.py" source_line=7}'
    explorer = hl.explore(entry(f"x = {tiled}", f"y = bf16[512,1]{{0,1}} negate(x), {metadata}"))
    x, y = (look_up(explorer, details=name) for name in "xy")
    # Its last dimension is padded from 1 to 128.
    assert dict(x["facts"])["bytes"] == "1.0 KiB; 128.0 KiB with its tiles' padding"
    assert dict(x["facts"])["sharding"].endswith("cuts dimension 0 into 4; each piece on 2 devices")
    assert dict(y["facts"])["layout"] == "{0,1}: column-major"
    assert (dict(y["facts"])["Python"], dict(y["facts"])["op_name"]) == ("net.py:7", "a/neg")
    assert x["about"].startswith("An input")
    assert [item["text"] for links in x["lists"] for item in links["items"]] == ["y"]


@pytest.mark.parametrize(
    ("query", "total", "first"),
    [
        ("bent.1", 11, "bent.1"),
        ("%TOTAL.29", 1, "total.29"),
        ("dot", 30, "mixed.0"),
        ("opcode:multiply name:square", 30, "square.0"),
        ("f32[8, 8]", 30, "w.0"),
        ("shape:pred", 1, "mask"),
        ("source:net.py:3", 30, "out.0"),
        ("layer_12/norm rsqrt", 1, "scale.12"),
        ("opcode: add", 31, "c"),
        ("sum", 1, "c"),
        ("nowhere", 0, None),
        (" ", 0, None),
    ],
)
def test_search(query, total, first):
    found = look_up(hl.explore(layers(30, scopes=True)), search=query)
    assert (found["total"], next((hit[0] for hit in found["hits"]), None)) == (total, first)


def test_a_trace_shows_real_sizes_and_masks_the_padding():
    explorer = hl.explore(hl.trace(EXAMPLE_LOG, EXAMPLE_INPUTS))
    scores, threshold = EXAMPLE_INPUTS
    kept = sorted((x for x in scores if x > threshold), reverse=True)
    texts = ["".join(x.itertext()) for x in ET.fromstring(explorer.to_svg()).iter(f"{SVG}text")]
    assert "f32[3 of ≤6]" in texts
    assert f"= [{' '.join(map(str, kept))} ░ ░ ░]" in texts
    (grid,) = look_up(explorer, details="gather.24")["grids"]
    assert grid["rows"] == [[*map(str, kept), None, None, None]]


def test_a_large_value_shows_its_corners():
    x = np.arange(2 * 30 * 40, dtype=np.float32).reshape(2, 30, 40)
    explorer = hl.explore(hl.trace(entry("x = f32[2,<=32,40] parameter(0)"), [x]))
    (grid,) = look_up(explorer, details="x")["grids"]
    assert grid["rows"][-3] == [*(f"{n:g}" for n in x[0, -1, :4]), "…", f"{x[0, -1, -1]:g}"]
    assert grid["rows"][-2:] == [[None] * 6] * 2


def test_a_trace_of_another_module_is_refused():
    with pytest.raises(hl.HloLabError, match="another module"):
        hl.explore(layers(1), trace=hl.trace(EXAMPLE_LOG))


def test_an_overlay_adds_up_over_groups_and_calls():
    m = hl.load(layers(60))
    ones = m.to_frame().set_index("instruction").line * 0 + 1
    explorer = hl.explore(m, overlay=ones)
    assert len(badges(explorer)) < 40
    written = (paint.text for paint in explorer._session.marks.paints.values())
    assert sum(map(int, written)) == len(m.instructions)


def test_a_series_does_not_displace_a_built_in_overlay():
    explorer = hl.explore(EXAMPLE_LOG, overlay=pd.Series({"sort.20": 5}, name="bytes"))
    assert (explorer.overlay, badges(explorer)) == ("bytes (given)", {"sort.20": "5 B"})
    explorer.overlay = "bytes"
    assert len(badges(explorer)) > 10


def test_bytes_are_those_of_numpy():
    explorer = hl.explore(entry("x = f16[256,4] parameter(0)", "t = (f16[256,4]) tuple(x)"))
    explorer.overlay = "bytes"
    assert badges(explorer) == {"x": f"{np.zeros((256, 4), np.float16).nbytes / 1024} KiB"}


def test_bytes_leave_out_what_defines_no_buffer():
    """In XLA's HloDataflowAnalysis, add-dependency and copy-done forward their operand's buffer."""
    module = entry(
        "x = f32[4] parameter(0)",
        "t = token[] after-all()",
        "ordered = f32[4] add-dependency(x, t)",
        "start = (f32[4], f32[4], u32[]) copy-start(ordered)",
        "done = f32[4] copy-done(start)",
    )
    assert badges(hl.explore(module, overlay="bytes")).keys() == {"x", "t", "start"}


def test_a_finding_inside_a_call_marks_the_call():
    wrong = SUM.replace("c = f32[]", "c = f32[2]")
    lines = ("x = f32[] parameter(0)", "y = f32[2] call(x, x), to_apply=sum")
    explorer = hl.explore(entry(*lines, before=wrong), overlay="findings")
    assert badges(explorer) == {"y": "1 error"}
    assert explorer.to_svg().count("hl-fault hl-error") == 1
    assert hl.graph(entry(*lines, before=wrong)).widget.panes == ("findings",)


TWO = ["sort.20", "gather.24"]
DEVICES = pd.MultiIndex.from_product([[0, 1], TWO], names=["device", "instruction"])


@pytest.mark.parametrize(
    ("overlay", "expected"),
    [
        (pd.Series([1, 2, 3, 4], DEVICES), ["4", "6"]),
        (pd.Series([-1.5, np.inf], TWO), ["-1.5", "inf"]),
        (pd.Series([0.25, None], TWO, "Float64", "self_seconds"), ["250 ms", None]),
        (pd.Series(pd.to_timedelta([2, 3000], "us"), TWO), ["2 µs", "3 ms"]),
        (pd.Series([True, False], TWO), ["1", "0"]),
        (pd.Series(["added", "<b>"], TWO, "category"), ["added", "<b>"]),
        ({"%sort.20": 1e308, "gather.24": -1e308, "gone": 1}, ["1e+308", "-1e+308"]),
        (pd.Series([], dtype=float), [None, None]),
    ],
)
def test_any_series_is_an_overlay(overlay, expected):
    explorer = hl.explore(EXAMPLE_LOG, overlay=overlay)
    assert list(map(badges(explorer).get, TWO)) == expected
    assert ("1 row left out: gone" in explorer.to_svg()) == isinstance(overlay, dict)
    ET.fromstring(explorer.to_svg())


def linear(colour):
    channels = np.frombuffer(bytes.fromhex(colour[1:]), np.uint8) / 255
    return np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)


# Machado, Oliveira and Fernandes (2009), at full severity.
BLINDNESS = {
    "none": np.eye(3),
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


@pytest.mark.parametrize("theme", ["light", "dark"])
@pytest.mark.parametrize("blindness", BLINDNESS)
def test_colours_stay_apart_for_the_colour_blind(theme, blindness):
    def lab(name):
        seen = np.clip(BLINDNESS[blindness] @ linear(palette.colours(theme)[name]), 0, 1)
        x, y, z = np.cbrt(TO_XYZ @ seen / TO_XYZ.sum(1))
        return np.array([116 * y, 500 * (x - y), 200 * (y - z)])

    for a, b in itertools.combinations(palette.KINDS, 2):
        assert np.linalg.norm(lab(a) - lab(b)) > 10, (a, b)
    lightness = [lab(f"heat-{step}")[0] for step in range(palette.STEPS)]
    assert (np.diff(lightness) * (1 if theme == "dark" else -1) > 2).all()


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_text_can_be_read_on_every_fill(theme):
    colours = palette.colours(theme)

    def contrast(a, b):
        low, high = sorted(TO_XYZ[1] @ linear(colours[x]) + 0.05 for x in (a, b))
        return high / low

    for name in (x for x in colours if "-" in x):
        assert contrast("ink", name) >= 4.5, name
        for ink in ("muted", "link", "dynamic"):
            assert contrast(ink, name) >= (4.5 if name.endswith("tint") else 2.4), (ink, name)
