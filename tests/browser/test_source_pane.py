"""From a Python line to its node and back, in a saved page and in JupyterLab."""

import json

import pandas as pd
import pytest
from playwright.sync_api import expect

import hlo_lab as hl
from support.browser_kernel import command, run
from support.sourced import DUMP, SECRET, decoded, write_sources

CELLS = [
    f"""import hlo_lab as hl, jax, jax.numpy as jnp
password = "{SECRET}"
def layer(w, x):
    return jnp.tanh(x @ w)""",
    """def step(params, x):
    hidden = layer(params["w"], x)
    ordered = jnp.sort(hidden)
    return {"loss": jnp.exp(ordered).sum()}""",
    """m = hl.load(step, args=({"w": jnp.ones((4, 4))}, jnp.ones((2, 4))))
explorer = hl.explore(m)
explorer""",
]


@pytest.fixture
def show(page, tmp_path):
    def save_and_open(**options):
        drawn = hl.explore(DUMP, source_root=write_sources(tmp_path), static=True, **options)
        page.goto(drawn.save(tmp_path / "page.html").as_uri())
        page.wait_for_selector(".hl-node")
        return page

    return save_and_open


def line(viewer, text):
    return viewer.locator(".hl-marked", has_text=text)


def click_node(viewer, text):
    viewer.get_by_title("Show the whole graph").click()
    viewer.locator(".hl-node", has_text=text).locator("text").first.click()


def expect_nodes(viewer, mark, *names):
    nodes = viewer.locator(f".hl-node.hl-{mark}")
    expect(nodes).to_have_count(len(names))
    for number, name in enumerate(names):
        expect(nodes.nth(number)).to_have_attribute("data-name", name)
        expect(nodes.nth(number)).to_be_in_viewport()


def test_from_a_line_to_its_nodes_and_back(show):
    page = show()
    line(page, "z = -y").click()
    expect_nodes(page, "of-line", "negated", "again")
    expect(page.locator(".hl-row.hl-of-line")).to_have_count(2)
    for name in ("negated", "again", "negated"):
        expect_nodes(page, "selected", name)
        line(page, "z = -y").click()
    expect(page.locator(".hl-counter")).to_have_text("2 of 2 instructions")

    page.set_viewport_size({"width": 700, "height": 600})
    click_node(page, "model.py:9")
    expect(page.locator(".hl-marked.hl-of-line")).to_contain_text("h = x @ w")
    expect(page.locator(".hl-marked.hl-of-line")).to_be_in_viewport()
    expect(page.locator(".hl-marked.hl-holds-line")).to_contain_text("exp(h)")
    expect(page.locator(".hl-details .hl-quote")).to_have_text("h = x @ w")
    expect(line(page, "z = -y")).not_to_be_in_viewport()
    page.keyboard.press("Escape")
    expect(page.locator(".hl-of-line, .hl-ring")).to_have_count(0)


def test_a_line_inside_a_fusion_lights_it_and_then_goes_in(show):
    page = show()
    line(page, "exp(h)").click()
    expect_nodes(page, "holds-line", "layer")
    expect(page.locator(".hl-row.hl-holds-line")).to_contain_text("%layer")
    page.keyboard.press("Enter")
    expect_nodes(page, "selected", "raised")
    page.keyboard.press("ArrowUp")
    expect_nodes(page, "selected", "product")
    page.keyboard.press("n")
    expect_nodes(page, "selected", "layer")
    page.keyboard.press("p")
    expect_nodes(page, "selected", "product")


def test_margins_search_and_text_that_stays_text(show):
    page = show(overlay=pd.Series({"negated": 1, "again": 2, "w": 5}))
    expect(line(page, "z = -y").locator(".hl-margin")).to_have_text("3")
    expect(page.locator(".hl-program")).to_contain_text("With no Python line: 5")
    page.get_by_label("Colour by").select_option("bytes")
    expect(line(page, "z = -y").locator(".hl-margin")).to_have_text("128 B")
    for query, hits in (("train.py:42", 2), ("train.py:4", 0)):
        page.get_by_role("searchbox").fill(query)
        expect(page.locator(".hl-hit")).to_have_count(hits)
    expect(page.locator(".hl-python")).to_contain_text("</script><img src=x")
    assert page.evaluate("window.attacked") is None


def test_a_page_saved_with_the_pane_closed_still_has_lines_to_click(show):
    page = show(panes=["details"])
    page.get_by_title("Show or hide the source").click()
    expect(page.locator(".hl-python")).to_contain_text("saved without the Python text")
    page.locator('.hl-marked[data-line="42"]').click()
    expect_nodes(page, "selected", "negated")
    expect(page.locator(".hl-details .hl-quote")).to_have_text("")


def test_the_functions_of_notebook_cells(open_notebook, lab_folder):
    page, problems = open_notebook(CELLS, name="source")
    viewer = page.locator(".hl-viewer")
    expect(viewer.locator(".hl-file b")).to_have_count(2)
    assert sorted(viewer.locator(".hl-file b").all_inner_texts()) == ["In[1]", "In[2]"]
    line(viewer, "jnp.tanh").click()
    expect(viewer.locator(".hl-node.hl-selected")).to_contain_text("dot_general")
    expect(viewer.locator(".hl-node.hl-of-line")).to_have_count(2)
    run(page, "assert explorer.selected.startswith('dot_general')")
    click_node(viewer, "exponential")
    expect(viewer.locator(".hl-marked.hl-of-line")).to_contain_text("jnp.exp(ordered)")

    run(page, "explorer.selected = next(x.name for x in m.instructions if x.opcode == 'sort')")
    expect(viewer.locator(".hl-marked.hl-of-line")).to_contain_text("jnp.sort")
    viewer.get_by_role("button", name="lines 1 to 2").click()
    expect(viewer.locator(".hl-python")).to_contain_text(SECRET)
    run(page, f"assert {SECRET!r} not in str(explorer.get_state())")
    command(page, "docmanager:save")
    outputs = json.loads((lab_folder / "source.ipynb").read_text())["cells"][2]["outputs"]
    saved = decoded("".join(outputs[1]["data"]["text/html"]))
    assert "ordered" in saved
    assert SECRET not in saved

    viewer.get_by_title("Show or hide the source").click()
    line_of_code = viewer.locator(".hl-details .hl-quote")
    run(page, "explorer.focus = ''; assert 'ordered' not in str(explorer.get_state())")
    click_node(viewer, "exponential")
    expect(line_of_code).to_contain_text("jnp.exp(ordered)")
    page.close()
    assert problems == []
