import nbformat
import pytest
from playwright.sync_api import expect

import hlo_lab as hl
from hlo_lab.report.html import to_page
from hlo_lab.viewer.dashboard import page as board_page
from support import entry
from support.browser_kernel import run
from support.events import chrome_trace, dense, op
from support.large import layers

HOSTILE = "</script><img src=x onerror=alert(1)>$a$"
PRODUCT = entry(
    "x = f32[400,400] parameter(0)",
    "y = f32[400,400] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
    "ROOT z = f32[400,400] sine(y)",
)
BOARD = f"""import hlo_lab as hl, pandas as pd, plotly.graph_objects as go
from hlo_lab.report.blocks import Text
from hlo_lab.viewer.blocks import Board, Dashboard, Linked
points = [["small", "z"], ["deep", "bent.777"], ["small", "absent"]]
modules = {{"small": hl.load({PRODUCT!r}), "deep": hl.load({layers(1200)!r})}}
times = {{"small": {{"z": 2.0}}, "deep": {{"bent.777": 1.0}}}}
board = Board(
    charts={{"Bars": go.Figure(go.Bar(y=[3, 2, 1], customdata=points), {{"height": 250}})}},
    graphs={{key: Linked(x.ir, pd.Series(times[key], name="seconds")) for key, x in modules.items()}},
)
blocks = [Text("Words"), Dashboard(lambda: board)]
"""
CELLS = [
    BOARD + f"p = hl.profile({PRODUCT!r}, repeats=2)\np",
    "from hlo_lab.report.html import show\nshow(blocks)",
    "hl.load_profile('dense.json').timeline()",
]
BARS = "chart => chart.data[0].customdata.map(point => point[2])"


@pytest.fixture(scope="module")
def opened(open_notebook, lab_folder):
    chrome_trace(lab_folder / "dense.json", dense(20_000))
    page, problems = open_notebook(CELLS, name="dashboards")
    expect(page.locator(".hl-chart.js-plotly-plot")).to_have_count(3)
    yield page
    page.close()
    assert problems == []


def output(page, number):
    return page.locator(".jp-OutputArea").nth(number)


def click_on(mark):
    """plotly takes clicks on a layer over its marks, and only once it has seen a hover."""
    mark.scroll_into_view_if_needed()
    mark.hover(force=True)
    expect(mark.page.locator(".hovertext")).to_be_visible()
    # Within 300 ms of the last click, wherever that was, plotly would see a double click.
    mark.page.wait_for_timeout(350)
    mark.click(force=True)


def click_bar(within, number):
    click_on(within.locator(".hl-chart:visible .point").nth(number))


def expect_selected(within, name):
    expect(within.locator(".hl-node.hl-selected")).to_have_attribute("data-name", name)


def switches_modules(within):
    click_bar(within, 1)
    expect_selected(within, "bent.777")
    expect(within.get_by_label("Module", exact=True)).to_have_value("deep")
    expect(within.locator(".hl-badge")).to_have_text("1 s")
    click_bar(within, 0)
    expect_selected(within, "z")
    click_bar(within, 2)
    expect(within.locator(".hl-board-status")).to_contain_text("absent")
    expect(within.locator(".hl-board-status")).not_to_contain_text("is selected")


def zoom(within, share):
    """Drags from the middle, over that share of the width."""
    area = within.locator(".hl-chart:visible .nsewdrag")
    area.scroll_into_view_if_needed()
    box, mouse = area.bounding_box(), area.page.mouse
    x, y = box["x"] + box["width"] / 2, box["y"] + 10
    mouse.move(x, y)
    mouse.down()
    mouse.move(x + share * box["width"], y, steps=3)
    mouse.up()


def detail_returns(within):
    chart, status = within.locator(".hl-chart:visible"), within.locator(".hl-board-status")
    assert all("shorter" in name for name in chart.evaluate(BARS)[:100])
    zoom(within, 0.03)
    expect(status).to_contain_text("Each bar is one event")
    start, end = chart.evaluate("chart => chart.layout.xaxis.range")
    inside = [n for n in range(20_000) if (10 * n + 6) / 1e6 >= start and 10 * n / 1e6 <= end]
    assert len(inside) > 400
    assert chart.evaluate(BARS) == [f"op.{n % 1000}" for n in inside]
    # plotly takes two clicks for one double click only within 300 ms, which a busy page can miss.
    for _ in range(5):
        chart.locator(".nsewdrag").dblclick(force=True, delay=30)
        chart.page.wait_for_timeout(400)
        if chart.evaluate("chart => chart.layout.xaxis.range") != [start, end]:
            break
    expect(status).to_contain_text("faint bars")


def test_a_click_on_an_op_selects_it_in_the_graph(opened):
    within = output(opened, 0)
    click_bar(within, 1)
    expect(within.locator(".hl-node.hl-selected")).to_be_attached()
    name = within.locator(".hl-node.hl-selected").get_attribute("data-name")
    run(opened, f"assert p.ops.instruction[1] == {name!r}")

    within.get_by_role("tab", name="By scope").click()
    click_on(within.locator(".slice", has_not_text=name).last.locator(".surface"))
    expect(within.locator(".hl-node.hl-selected")).not_to_have_attribute("data-name", name)
    expect(within.locator(".slice", has_text=name)).to_be_visible()


def test_a_click_switches_the_module(opened):
    switches_modules(output(opened, 1))


def test_the_kernel_returns_detail_on_zoom(opened):
    detail_returns(output(opened, 2))


def test_the_charts_follow_the_theme(opened):
    for theme, ink in (("Dark", "rgb(255, 255, 255)"), ("Light", "rgb(0, 0, 0)")):
        change = "theme => jupyterapp.commands.execute('apputils:change-theme', {theme})"
        opened.evaluate(change, f"JupyterLab {theme}")
        expect(output(opened, 1).locator(".xtick text").first).to_have_css("fill", ink)


def test_a_saved_notebook_keeps_a_picture_and_stays_small(opened, lab_folder):
    expect(opened.locator('.hl-still img[alt="Chart"]')).to_have_count(3)
    expect(opened.locator(".hl-still:visible")).to_have_count(0)
    opened.evaluate("jupyterapp.commands.execute('docmanager:save')")
    words, _, still = nbformat.read(lab_folder / "dashboards.ipynb", 4).cells[0].outputs
    assert "self time" in words.data["text/html"]
    assert "data:image/png" in still.data["text/html"]
    assert len(still.data["text/html"]) < 200_000


def test_a_click_in_a_saved_file(page, tmp_path, monkeypatch):
    # Too few to reach the op by way of the entry.
    monkeypatch.setattr(board_page, "_NODES", (100, 20))
    made = {}
    exec(BOARD, made)
    path = tmp_path / "board.html"
    path.write_text(to_page("board", made["blocks"]))
    page.goto(path.as_uri())
    switches_modules(page)


def test_a_saved_file_follows_the_dark_theme(page, tmp_path):
    page.emulate_media(color_scheme="dark")
    page.goto(hl.cost(PRODUCT).save(tmp_path / "cost.html").as_uri())
    expect(page.locator("body")).to_have_css("color", "rgb(255, 255, 255)")
    expect(page.locator(".hl-viewer")).to_have_attribute("data-theme", "dark", timeout=30_000)


def test_a_saved_file_returns_detail_on_zoom(page, tmp_path):
    profile = hl.load_profile(chrome_trace(tmp_path / "dense.json", dense(20_000)))
    page.goto(profile.save(tmp_path / "dense.html").as_uri())
    page.get_by_role("tab", name="Timeline").click()
    page.locator(".hl-chart:visible .point").first.wait_for(state="attached")
    detail_returns(page)


def test_a_saved_file_says_when_it_has_no_more_and_keeps_names_as_text(page, tmp_path, monkeypatch):
    monkeypatch.setattr(board_page, "_DETAIL_BYTES", 1)
    events = [*dense(20_000), op(HOSTILE, 0, 200_000, module=HOSTILE, stream=2, source=HOSTILE)]
    profile = hl.load_profile(chrome_trace(tmp_path / "dense.json", events))
    page.goto(profile.save(tmp_path / "dense.html").as_uri())
    expect(page.locator(".ytick", has_text=HOSTILE)).to_be_visible(timeout=30_000)
    page.get_by_role("tab", name="Timeline").click()
    zoom(page, 0.5)
    expect(page.locator(".hl-board-status")).to_contain_text("no finer detail")
    expect(page.locator(".hl-chart:visible .bartext", has_text=HOSTILE)).to_be_visible()
    assert page.locator("img").count() == 0
