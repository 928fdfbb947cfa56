from playwright.sync_api import expect

from support import NEGATE
from support.browser_kernel import run

CELL = f"""import hlo_lab as hl
if "is_stalled" in dir():
    explorer = hl.explore({NEGATE!r})
    display(explorer)
    explorer.selected = "x"
print("done")"""
# Holds the page for 2.5 s each time that a widget's code is about to load.
STALL = """() => {
  const make = URL.createObjectURL;
  URL.createObjectURL = (blob) => {
    const end = performance.now() + 2500;
    while (performance.now() < end);
    return make(blob);
  };
}"""


def test_a_widget_that_was_slow_to_load_still_hears_the_kernel(open_notebook):
    page, problems = open_notebook([CELL])
    expect(page.locator(".jp-OutputArea")).to_contain_text("done")
    run(page, "is_stalled = True")
    page.evaluate(STALL)
    page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells'); }")
    selected = page.locator(".hl-node.hl-selected")
    expect(selected).to_have_attribute("data-name", "x")
    run(page, "explorer.selected = 'y'")
    expect(selected).to_have_attribute("data-name", "y")
    page.close()
    assert problems == []
