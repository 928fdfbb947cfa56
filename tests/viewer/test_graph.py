import struct
import xml.etree.ElementTree as ET

import pygraphviz
import pytest

import hlo_lab as hl
from hlo_lab.viewer.graph import layout
from support import EXAMPLE_LOG, entry, shared_files

SVG = "{http://www.w3.org/2000/svg}"
HOSTILE = entry(
    "x = f32[] parameter(0)",
    r'y = f32[] custom-call(x), custom_call_target="</text><script>\"&lt;\\l\001", metadata={op_name="</script>"}',
)


def groups(svg, kind):
    found = ET.fromstring(svg).iter(f"{SVG}g")
    return [group for group in found if kind in group.get("class", "").split()]


def nodes(svg):
    return {
        group.get("data-name"): ["".join(text.itertext()) for text in group.iter(f"{SVG}text")]
        for group in groups(svg, "hl-node")
    }


def chain(length):
    lines = (f"x{n} = f32[] add(x{n - 1}, x0)" for n in range(1, length))
    return hl.load(entry("x0 = f32[] parameter(0)", *lines))


def test_nodes_show_name_opcode_shape_and_layout():
    shown = nodes(hl.graph(EXAMPLE_LOG).to_svg())
    assert shown["divide.32"] == ["divide.32", "f32[<=6]{0}"]
    assert nodes(hl.graph(HOSTILE).to_svg())["x"] == ["x", "parameter(0)", "f32[]"]
    assert shown["tuple.39"][0] == "ROOT tuple.39"
    assert "▸ best-first.14" in shown["sort.20"]


def test_dynamic_values_stand_out():
    svg = hl.graph(EXAMPLE_LOG).to_svg()
    marked = {group.get("data-name") for group in groups(svg, "hl-dynamic")}
    assert marked == {"set-dimension-size.22", "gather.24", "divide.32", "tuple.39"}
    bold = {span.text for span in ET.fromstring(svg).iter(f"{SVG}tspan") if span.get("font-weight")}
    assert bold == {"<=6"}


@pytest.mark.parametrize("source", [EXAMPLE_LOG, chain(40), *shared_files("cases/*.[lt][ox][gt]")])
def test_every_operand_is_an_edge_or_a_chip_and_no_boxes_overlap(source):
    m = hl.load(source)
    svg = hl.graph(m).to_svg()
    links = {(edge.get("data-source"), edge.get("data-target")) for edge in groups(svg, "hl-edge")}
    areas = []
    for node in groups(svg, "hl-node"):
        name = node.get("data-name")
        for chip in node.findall("*[@class='hl-chip']"):
            ends = chip.get("data-name"), name
            links.add(ends[::-1] if "".join(chip.itertext()).startswith("↓") else ends)
        x, y = map(float, node.get("transform")[10:-1].split())
        box = node.find(f"{SVG}rect")
        areas.append((x, y, x + float(box.get("width")), y + float(box.get("height"))))
    drawn = nodes(svg)
    assert links == {(operand, name) for name in drawn for operand in m[name].operands}
    assert {x.opcode for x in m.entry.instructions if x.name not in drawn} <= {
        "constant",
        "broadcast",
        "parameter",
    }
    for n, a in enumerate(areas):
        assert not any(
            a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3] for b in areas[:n]
        )


def test_a_large_computation_shows_a_part_and_says_so():
    m = chain(20_000)
    assert "20,000 instructions; 20,000 hidden in 20 groups" in hl.graph(m).to_svg()
    near = hl.graph(m, around="x5000").to_svg()
    assert "around x5000: 40 of 20,000 instructions" in near
    assert {"x4999", "x5000", "x5001"} <= set(nodes(near))


def test_other_computations():
    assert "compare.19" in nodes(hl.graph(EXAMPLE_LOG, computation="best-first.14").to_svg())
    assert "left.15" in nodes(hl.graph(EXAMPLE_LOG, around="compare.19").to_svg())
    with pytest.raises(hl.HloLabError, match=r"Did you mean sort\.20"):
        hl.graph(EXAMPLE_LOG, around="sort.2")


def test_a_broken_module_draws():
    m = entry("a = f32[] add(b, gone)", "b = f32[] abs(a)", "c = f32[] call(c), to_apply=nowhere")
    assert nodes(hl.graph(m).to_svg())["a"][3] == "1: gone is undefined"


def test_dot_is_valid_with_bounds():
    graph = hl.graph(EXAMPLE_LOG)
    parsed = pygraphviz.AGraph(string=graph.to_graphviz().source)
    assert "f32[<=6]{0}" in parsed.get_node("divide.32").attr["label"]
    assert set(parsed.predecessors("divide.32")) == {"gather.24", "broadcast.31"}


def test_text_stays_text(tmp_path):
    graph = hl.graph(HOSTILE)
    expected = 'custom-call </text><script>"&lt;\\l\ufffd'
    assert nodes(graph.to_svg())["y"][1] == expected
    by_graphviz = pygraphviz.AGraph(string=graph.to_dot()).draw(format="svg", prog="dot")
    assert any(x.text.endswith(expected) for x in ET.fromstring(by_graphviz).iter(f"{SVG}text"))
    assert graph.save(tmp_path / "g.html").read_text().count("</script>") == 2


def test_saving(tmp_path):
    graph = hl.graph(EXAMPLE_LOG)
    assert graph.save(tmp_path / "g.svg").read_text() == graph.to_svg()
    assert graph.save(tmp_path / "g.dot").read_text() == graph.to_dot()
    with pytest.raises(hl.HloLabError, match=r"use \.html, \.svg, \.png, \.dot"):
        graph.save(tmp_path / "g.bmp")
    png = graph.save(tmp_path / "g.png", theme="dark").read_bytes()
    width, height = struct.unpack(">II", png[16:24])
    assert (png[:4], width > 300, height > 600) == (b"\x89PNG", True, True)
    assert png != graph.to_png()
    with pytest.raises(hl.HloLabError, match="Cannot write"):
        graph.save(tmp_path / "no" / "g.svg")


def test_a_layout_that_fails_leaves_a_message_in_the_notebook(monkeypatch):
    monkeypatch.setattr(layout, "_TIMEOUT_SECONDS", 0.001)
    assert "could not be drawn" in hl.load(EXAMPLE_LOG)._repr_mimebundle_()["text/plain"]
