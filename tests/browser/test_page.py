"""The saved HTML file."""

import pandas as pd
import pytest
from playwright.sync_api import expect

import hlo_lab as hl
from hlo_lab.viewer.explorer import payload as pages
from support import EXAMPLE_INPUTS, EXAMPLE_LOG, entry
from support.large import layers
from support.looping import LOGS, LOGS_INPUTS


@pytest.fixture
def show(page, tmp_path):
    def save_and_open(source, **options):
        drawn = source if hasattr(source, "to_svg") else hl.graph(source, **options)
        page.goto(drawn.save(tmp_path / "graph.html").as_uri())
        page.wait_for_selector(".hl-node")
        return page

    return save_and_open


def node(page, name):
    return page.locator(f'.hl-node[data-name="{name}"] .hl-box')


def click(page, name):
    page.get_by_title("Show the whole graph").click()
    page.locator(f'.hl-node[data-name="{name}"] text').first.click()


def test_pan_zoom_and_fit(show):
    page = show(EXAMPLE_LOG)
    page.get_by_title("Show the whole graph").click()
    start = node(page, "gather.24").bounding_box()
    x, y = start["x"] + 20, start["y"] + 10
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 100, y - 50, steps=4)
    page.mouse.up()
    moved = node(page, "gather.24").bounding_box()
    assert (moved["x"] - start["x"], moved["y"] - start["y"]) == pytest.approx((100, -50), abs=1)
    expect(page.locator(".hl-details")).to_be_hidden()

    page.keyboard.down("Control")
    for _ in range(3):
        page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    expect(page.locator(".hl-minimap")).to_be_visible()
    assert node(page, "gather.24").bounding_box()["width"] > 1.5 * start["width"]
    page.get_by_title("Show the whole graph").click()
    assert node(page, "gather.24").bounding_box() == pytest.approx(start, abs=1)


def test_details_and_their_links(show):
    page = show(EXAMPLE_LOG)
    click(page, "gather.24")
    panel = page.locator(".hl-details")
    for fact in ("f32[<=6]", "at most 24 B", "slice_sizes", "line40"):
        expect(panel).to_contain_text(fact)
    panel.locator("ol").get_by_role("button", name="set-dimension-size.22").click()
    expect(page.locator(".hl-node.hl-selected")).to_have_attribute(
        "data-name", "set-dimension-size.22"
    )
    panel.get_by_title("Clear the selection").click()
    expect(panel).to_be_hidden()


def test_into_a_called_computation_and_back(show):
    page = show(EXAMPLE_LOG)
    page.locator('.hl-call[data-expand="sort.20>best-first.14"]').click()
    expect(node(page, "compare.19")).to_be_visible()
    page.locator(".hl-path").get_by_role("button", name="SyncTensorsGraph.40").click()
    expect(page.locator(".hl-node.hl-selected")).to_have_attribute("data-name", "sort.20")


def test_a_cut_edge_has_a_chip_at_each_end(show):
    lines = [f"x{n} = f32[] abs(x{n - 1})" for n in range(1, 50)]
    page = show(entry("x0 = f32[] parameter(0)", *lines, "r = f32[] add(x49, x0)"))
    for start, end in (("x0", "r"), ("r", "x0")):
        expect(node(page, end)).not_to_be_in_viewport()
        page.locator(f'.hl-node[data-name="{start}"] .hl-chip').click()
        expect(node(page, end)).to_be_in_viewport()


def test_drilling_down_through_groups(show):
    page = show(hl.explore(layers(40, scopes=True), overlay="bytes"))
    page.locator(".hl-group").dblclick()
    expect(page.locator(".hl-path strong")).to_have_text("layer_1 (2 of 40)")
    page.get_by_title("Next block").click()
    click(page, "mixed.2")
    expect(page.locator(".hl-details")).to_contain_text("net.py:5")
    expect(page.locator(".hl-row.hl-selected")).to_contain_text("%mixed.2 = ")
    expect(page.locator(".hl-badge").first).to_have_text("128 B")
    page.keyboard.press("u")
    expect(page.locator(".hl-path")).to_have_text("e")
    expect(page.locator(".hl-left-out")).to_have_count(0)


def test_search_finds_what_python_finds(show):
    explorer = hl.explore(layers(40, scopes=True))
    page = show(explorer)
    for query in ("ent.1", "%TOTAL.29", "a", "add", "shape:f32[8, 8]", "layer_3/ name:s", "x:y"):
        expected = explorer._session.look_up({"search": query})
        page.get_by_role("searchbox").fill(query)
        expect(page.locator(".hl-hit > b:first-child")).to_have_text(
            [x[0] for x in expected["hits"]]
        )
    page.get_by_role("searchbox").fill("kept.33")
    page.keyboard.press("Enter")
    expect(node(page, "kept.33")).to_be_in_viewport()


def test_what_is_chosen_again_comes_back_at_a_size_that_can_be_read(show):
    page = show(hl.explore(layers(12), selected="bent.5"))
    width = node(page, "bent.5").bounding_box()["width"]
    page.keyboard.press("0")
    page.locator(".hl-text").evaluate("pane => pane.scrollTo(0, 0)")
    page.get_by_role("searchbox").fill("bent.5")
    page.keyboard.press("Enter")
    expect(page.locator(".hl-row.hl-selected")).to_be_in_viewport()
    assert node(page, "bent.5").bounding_box()["width"] == pytest.approx(width, abs=1)


def test_the_way_up_leads_to_the_call_that_was_opened(show):
    page = show(hl.explore(layers(12), selected="total.7"))
    page.keyboard.press("o")
    expect(page.locator(".hl-path strong")).to_have_text("sum")
    page.keyboard.press("u")
    expect(page.locator(".hl-node.hl-selected")).to_have_attribute("data-name", "total.7")


def test_a_file_says_what_it_left_out(show, monkeypatch):
    monkeypatch.setattr(pages, "FILE_NODES", 200)
    monkeypatch.setattr(pages, "_PLAIN_UP_TO", 0)
    page = show(hl.explore(layers(60)))
    expect(page.locator(".hl-left-out")).to_contain_text("of the module's 608 instructions")
    page.get_by_role("searchbox").fill("kept.55")
    page.keyboard.press("Enter")
    expect(page.locator(".hl-status")).to_contain_text("kept.55 is not drawn in this copy")
    expect(page.locator(".hl-row.hl-selected")).to_be_in_viewport()


@pytest.mark.parametrize("most_nodes", [20, 200])
def test_a_small_copy_searches_and_checks_the_whole_module(show, monkeypatch, most_nodes):
    monkeypatch.setattr(pages, "FILE_NODES", most_nodes)
    page = show(hl.explore(layers(300).replace("f32[4,8] tanh", "f16[4,8] tanh")))
    page.get_by_role("searchbox").fill("opcode:tanh")
    expect(page.locator(".hl-hits")).to_contain_text("of 300 found")
    page.get_by_role("searchbox").fill("bent.290")
    page.keyboard.press("Enter")
    expect(page.locator(".hl-details")).to_contain_text("is not drawn in this copy")
    expect(page.locator(".hl-details .hl-error")).to_contain_text("bent.290 is declared")


def test_a_saved_overlay_of_maxima_is_not_summed(show):
    trace = hl.trace(LOGS, LOGS_INPUTS)
    page = show(hl.explore(trace, overlay=trace.to_frame().set_index("instruction")["max"]))
    expect(page.locator(".hl-scale")).to_contain_text("max (greatest)")
    # Of x, zero, the loop and y. The loop counts to 3, and its last logarithms are smaller.
    expect(page.locator(".hl-badge")).to_have_text(["200", "0", "3", "0.511"])


def test_a_dynamic_size_lights_its_path(show):
    page = show(hl.explore(hl.trace(EXAMPLE_LOG, EXAMPLE_INPUTS)))
    click(page, "divide.32")
    m = hl.load(EXAMPLE_LOG)
    lit = page.locator(".hl-node.hl-lit").evaluate_all("all => all.map(x => x.dataset.name)")
    size = m["set-dimension-size.22"].operands[1]
    assert set(lit) == {size, "set-dimension-size.22", "gather.24", "divide.32"}
    expect(page.locator(".hl-edge.hl-lit")).to_have_count(3)
    expect(page.locator(".hl-grid .hl-padding")).to_have_count(3)


def test_a_finding_selects_its_instruction(show):
    page = show(hl.explore(layers(40).replace("bent.30 = f32", "bent.30 = f16")))
    page.locator(".hl-findings button", has_text="bent.30 is declared").click()
    expect(page.locator(".hl-node.hl-selected")).to_have_attribute("data-name", "bent.30")
    expect(page.locator(".hl-node.hl-selected .hl-error")).to_be_in_viewport()


def test_theme_legend_and_full_screen(show):
    page = show(EXAMPLE_LOG)
    viewer = page.locator(".hl-viewer")
    page.emulate_media(color_scheme="dark")
    expect(viewer).to_have_attribute("data-theme", "dark")
    expect(page.locator(".hl-sheet svg")).to_have_css("fill", "rgb(230, 233, 238)")
    page.get_by_title("Light or dark").click()
    expect(viewer).to_have_attribute("data-theme", "light")
    page.keyboard.press("?")
    expect(page.locator(".hl-legend")).to_be_visible()
    page.keyboard.press("f")
    expect(page.locator(".hl-viewer:fullscreen")).to_have_count(1)


def test_text_stays_text(show):
    attack = "</script></title><img src=x onerror=document.title=1>"
    scope = attack.replace("/", "")
    metadata = f'metadata={{op_name="{scope}{{}}/{attack}" source_file="{attack}" source_line=1}}'
    lines = [f"__proto__ = f32[] parameter(0), {metadata.replace('{}', '')}", attack]
    for n in range(240):
        operand = f"x{n - 1}" if n else "__proto__"
        call = f'custom-call({operand}), custom_call_target="{attack}"'
        lines.append(f"x{n} = f32[] {call}, {metadata.replace('{}', 'ab'[n // 120])}")
    lines.append(f'wrong = f32[] reverse(x239), dimensions="{attack}"')
    overlay = pd.Series({"x0": attack}, name=attack)
    page = show(hl.explore(entry(*lines), overlay=overlay))
    expect(page.locator(".hl-sheet")).to_contain_text("<script><title><img")
    page.get_by_role("searchbox").fill("proto")
    expect(page.locator(".hl-hits")).to_contain_text(attack)
    page.keyboard.press("Enter")
    for pane in (".hl-details", ".hl-text"):
        expect(page.locator(pane)).to_contain_text(attack)
    for part in (".hl-findings", ".hl-scale", "select", ".hl-sheet"):
        expect(page.locator(part)).to_contain_text(attack[:25])
    assert (page.title(), page.locator("img").count()) == ("m", 0)
