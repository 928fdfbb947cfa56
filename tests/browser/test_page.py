"""The saved HTML file."""

import pytest
from playwright.sync_api import expect

import hlo_lab as hl
from support import EXAMPLE_LOG, entry


@pytest.fixture
def show(page, tmp_path):
    def save_and_open(source, **options):
        page.goto(hl.graph(source, **options).save(tmp_path / "graph.html").as_uri())
        return page

    return save_and_open


def node(page, name):
    return page.locator(f'.hl-node[data-name="{name}"] .hl-box')


def click(page, name):
    node(page, name).click(position={"x": 4, "y": 12})


def test_pan_zoom_and_fit(show):
    page = show(EXAMPLE_LOG)
    start = node(page, "gather.24").bounding_box()
    x, y = start["x"] + 20, start["y"] + 10
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 100, y - 50, steps=4)
    page.mouse.up()
    moved = node(page, "gather.24").bounding_box()
    assert (moved["x"] - start["x"], moved["y"] - start["y"]) == pytest.approx((100, -50), abs=1)
    expect(page.locator(".hl-panel")).to_be_hidden()

    page.mouse.wheel(0, -300)
    expect(page.locator(".hl-minimap")).to_be_visible()
    assert node(page, "gather.24").bounding_box()["width"] > 1.5 * start["width"]
    page.get_by_role("button", name="Fit").click()
    assert node(page, "gather.24").bounding_box() == pytest.approx(start, abs=1)


def test_details_and_their_links(show):
    page = show(EXAMPLE_LOG)
    click(page, "gather.24")
    panel = page.locator(".hl-panel")
    for fact in ("f32[<=6]{0}", "slice_sizes", "routing_crash.log:40"):
        expect(panel).to_contain_text(fact)
    panel.get_by_role("button", name="set-dimension-size.22").click()
    expect(page.locator(".hl-node.hl-selected")).to_have_attribute(
        "data-name", "set-dimension-size.22"
    )
    panel.get_by_title("Close").click()
    expect(panel).to_be_hidden()


def test_into_a_called_computation_and_back(show):
    page = show(EXAMPLE_LOG)
    page.locator('[data-computation="best-first.14"]').click()
    expect(node(page, "compare.19")).to_be_visible()
    page.locator(".hl-path").get_by_role("button", name="SyncTensorsGraph.40").click()
    expect(page.locator(".hl-node.hl-selected")).to_have_attribute("data-name", "sort.20")


def test_a_chip_goes_to_its_operand_or_says_that_it_cannot(show):
    lines = [f"x{n} = f32[] abs(x{n - 1})" for n in range(1, 50)]
    m = hl.load(entry("x0 = f32[] parameter(0)", *lines, "r = f32[] add(x49, x0)"))
    page = show(m)
    expect(node(page, "x0")).not_to_be_in_viewport()
    page.locator('.hl-chip[data-name="x0"]').click()
    expect(node(page, "x0")).to_be_in_viewport()

    lines += [f"x{n} = f32[] abs(x{n - 1})" for n in range(50, 500)]
    page = show(entry("x0 = f32[] parameter(0)", *lines, "r = f32[] add(x499, x0)"), around="x250")
    page.locator(".hl-chip").dispatch_event("click")
    expect(page.locator(".hl-status")).to_contain_text("outside the part that was saved")


def test_text_stays_text(show):
    attack = "</script><img src=x onerror=document.title=1>"
    page = show(entry(f'__proto__ = f32[] parameter(0), metadata={{op_name="{attack}"}}', attack))
    click(page, "__proto__")
    expect(page.locator(".hl-panel")).to_contain_text(attack)
    expect(page.locator(".hl-findings")).to_contain_text(attack)
    assert (page.title(), page.locator("img").count()) == ("m", 0)
