import shutil

import nbformat
import pytest
from playwright.sync_api import expect

from support import EXAMPLE_INPUTS, EXAMPLE_LOG, entry
from support.browser_kernel import RUN, run
from support.large import layers

CELLS = [
    f"""import hlo_lab as hl, ipywidgets, pandas as pd
m, deep = hl.load({str(EXAMPLE_LOG)!r}), hl.load("deep.hlo")
small = hl.explore(hl.trace(m, {EXAMPLE_INPUTS}))
small""",
    "big = hl.explore(deep)\nbox = ipywidgets.VBox([ipywidgets.Label('Composed'), big])\nbox",
    "m",
]


@pytest.fixture(scope="module")
def opened(open_notebook, lab_folder):
    (lab_folder / "deep.hlo").write_text(layers(1200))
    page, problems = open_notebook(CELLS, name="test")
    expect(page.locator(".hl-viewer")).to_have_count(3)
    yield page, problems
    page.close()


@pytest.fixture
def book(opened):
    """The notebook, with its explorers as they were at first."""
    page, problems = opened
    run(page, "for x in small, big: x.selected, x.focus, x.overlay = '', '', None")
    yield page
    found, problems[:] = list(problems), []
    assert found == []


@pytest.fixture
def small(book):
    return book.locator(".hl-viewer").nth(0)


@pytest.fixture
def big(book):
    return book.locator(".hl-viewer").nth(1)


def node(viewer, name):
    return viewer.locator(f'.hl-node[data-name="{name}"]')


def click(viewer, name):
    viewer.get_by_title("Show the whole graph").click()
    node(viewer, name).locator("text").first.click()


def expect_selected(viewer, name):
    """In every pane, and in sight."""
    viewer.scroll_into_view_if_needed()
    for part, key in ((".hl-node", "data-name"), (".hl-row", "data-select")):
        expect(viewer.locator(f"{part}.hl-selected")).to_have_attribute(key, name)
        expect(viewer.locator(f"{part}.hl-selected")).to_be_in_viewport()
    expect(viewer.locator(".hl-title strong")).to_have_text(name)


def test_selection_goes_both_ways_and_two_explorers_stay_apart(book, small, big):
    click(small, "sort.20")
    expect_selected(small, "sort.20")
    run(book, "assert (small.selected, big.selected) == ('sort.20', '')")
    # JupyterLab styles some elements of its outputs, and can squeeze a key over several lines.
    assert small.get_by_text("is_stable", exact=True).bounding_box()["height"] < 25

    run(book, "big.selected = 'bent.777'")
    expect_selected(big, "bent.777")
    expect(big.locator(".hl-path")).to_contain_text("(778 of 1,200)")
    expect_selected(small, "sort.20")


def test_search_and_the_way_back(book, big):
    big.get_by_role("searchbox").fill("opcode:tanh .119")
    expect(big.locator(".hl-hits")).to_contain_text("11 found")
    big.get_by_role("searchbox").press("ArrowDown")
    big.get_by_role("searchbox").press("Enter")
    expect_selected(big, "bent.1190")
    big.get_by_title("Back (").click()
    expect(big.locator(".hl-path")).to_have_text("e")
    big.get_by_title("Forward (").click()
    expect_selected(big, "bent.1190")
    run(book, "assert big.selected == 'bent.1190'")


def test_expanding_a_repeat_and_a_call(book, big):
    expect(big.locator(".hl-group")).to_contain_text("1,199 × block")
    big.get_by_title("Show the whole graph").click()
    big.locator(".hl-group [data-expand]").click()
    expect(node(big, "bent.1")).to_be_attached()
    expect(node(big, "bent.0")).not_to_be_attached()
    big.locator(".hl-surround .hl-button", has_text="Next block").click()
    expect(big.locator(".hl-surround")).to_contain_text("block (3 of 1,200)")

    node(big, "total.2").locator(".hl-call").click()
    expect(big.locator('.hl-edge[data-source="c"][data-target="total.2"]')).to_be_attached()
    run(book, "assert big.expanded[-1] == 'total.2>sum'")
    big.locator('[data-frame="total.2>sum"] [data-focus]').click()
    expect(big.locator(".hl-path")).to_have_text("e›sum")
    big.locator(".hl-path button").click()
    expect_selected(big, "total.2")


def test_a_wide_frame_opens_and_closes_in_sight(book):
    """Its only node on the first row is far from its corner."""
    fan = [f"w{n} = f32[] abs(p)" for n in range(20)]
    wide = [
        "p = f32[] parameter(0)",
        *fan,
        f"t = f32[] custom-call({', '.join(x[:3] for x in fan)})",
    ]
    text = entry(
        "x = f32[] parameter(0)",
        "y = f32[] call(x), to_apply=f",
        before=f"f {{\n{chr(10).join(wide)}\n}}\n",
    )
    run(book, f"box.children += (hl.explore({text!r}),)")
    viewer = book.locator(".hl-viewer").nth(2)
    expect(viewer.locator(".hl-call")).to_contain_text("21 ops")
    viewer.locator(".hl-call").click()
    expect(node(viewer, "p")).to_be_in_viewport()
    expect(viewer.locator(".hl-head [data-collapse]")).to_be_in_viewport()
    book.keyboard.press("Enter")
    expect(node(viewer, "p")).not_to_be_attached()
    expect(node(viewer, "y")).to_be_in_viewport()
    run(book, "box.children[-1].close(); box.children = box.children[:-1]")


def test_the_text_scrolls_anywhere_and_its_operands_are_links(book, big):
    text = big.locator(".hl-text")
    text.evaluate("pane => pane.scrollTo(0, pane.scrollHeight)")
    text.locator('[data-select="result"] .hl-operand').click()
    expect_selected(big, "out.1199")
    assert text.locator(".hl-row").count() < 60
    run(book, "assert big.selected == 'out.1199'")


def test_overlays(book, small, big):
    run(book, "big.overlay = pd.Series({'bent.5': 2.0, 'bent.900': 3.5, 'c': 1}, name='seconds')")
    expect(big.locator(".hl-badge")).to_have_text(["1 s", "5.5 s"])
    expect(big.locator(".hl-scale")).to_contain_text("seconds: 1 s")
    expect(small.locator(".hl-badge")).to_have_count(0)
    small.get_by_label("Colour by").select_option("bytes")
    expect(small.locator(".hl-badge").first).to_have_text("24 B")
    run(book, "assert small.overlay == 'bytes'")


def test_slices_and_a_path_that_is_not_there(book, small):
    click(small, "gather.24")
    node(small, "sort.20").locator("text").first.click(modifiers=["Shift"])
    expect(small.locator(".hl-path strong")).to_have_text("between gather.24 and sort.20")
    small.get_by_role("button", name="Feeding").click()
    expect(small.locator(".hl-path strong")).to_have_text("feeding sort.20")

    run(book, "small.selected = 'left.15'")
    expect_selected(small, "left.15")
    small.get_by_role("button", name="Paths to").click()
    click(small, "right.16")
    expect(small.locator(".hl-status")).to_contain_text("No path leads from left.15")


def test_keys_reach_the_graph_and_not_the_notebook(book, small):
    click(small, "divide.32")
    book.keyboard.press("ArrowUp")
    expect(small.locator(".hl-title strong")).not_to_have_text("divide.32")
    run(book, "assert small.selected in m['divide.32'].operands")
    for key in "b/x":  # JupyterLab would add a cell, and cut one.
        book.keyboard.press(key)
    expect(small.get_by_role("searchbox")).to_have_value("x")
    expect(book.locator(".jp-Cell")).to_have_count(len(CELLS))
    small.get_by_role("searchbox").fill("")


def test_a_large_module_is_checked_after_it_is_drawn(big):
    expect(big.locator(".hl-findings")).to_have_text("Findings: nothing found")


def test_a_busy_kernel_delays_only_what_needs_it(book, small):
    book.evaluate(f"code => {{ ({RUN})(code); }}", "import time; time.sleep(6)")
    click(small, "gather.24")
    expect(small.locator(".hl-padding")).to_have_count(3, timeout=3000)
    small.get_by_role("button", name="Around").click()
    expect(small.locator(".hl-status")).to_contain_text("Waiting for the kernel")
    expect(small.locator(".hl-status")).to_contain_text("instructions")
    expect(small.locator(".hl-path strong")).to_have_text("around gather.24")


def test_it_follows_the_theme(book, small):
    for theme in ("Dark", "Light"):
        change = "theme => jupyterapp.commands.execute('apputils:change-theme', {theme})"
        book.evaluate(change, f"JupyterLab {theme}")
        expect(small).to_have_attribute("data-theme", theme.lower())


def test_a_saved_notebook_shows_the_graph_with_no_kernel(book, lab, lab_folder, browser):
    expect(book.locator(".hl-still")).to_have_count(2)
    expect(book.locator(".hl-still:visible")).to_have_count(0)
    book.evaluate("jupyterapp.commands.execute('docmanager:save')")
    saved = nbformat.read(lab_folder / "test.ipynb", as_version=4)
    assert "set-dimension-size.22" in saved.cells[2].outputs[1].data["image/svg+xml"]

    # A copy has another kernel, which knows none of the widgets. JupyterLab logs errors about that.
    shutil.copy(lab_folder / "test.ipynb", lab_folder / "copy.ipynb")
    saved.cells[0].source += " "
    nbformat.write(saved, lab_folder / "untrusted.ipynb")
    with browser.new_page() as page:
        page.goto(lab("copy"))
        inner = page.frame_locator(".hl-still iframe").first
        click(inner, "sort.20")
        expect(inner.locator(".hl-details")).to_contain_text("is_stable")
        page.goto(lab("untrusted"))
        picture = page.locator(".jp-OutputArea img").first
        expect(picture).to_be_visible()
        expect(page.locator(".jp-OutputArea iframe")).to_have_count(0)
        assert picture.evaluate("image => image.decode().then(() => image.naturalHeight)") > 500
