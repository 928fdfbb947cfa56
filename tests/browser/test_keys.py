"""No key that is typed in a widget, or in its saved copy, changes the notebook."""

import re
import secrets

import pytest
from playwright.sync_api import expect

from support import NEGATE, entry
from support.browser_kernel import command, run, wait_until_idle
from support.looping import LOGS, LOGS_INPUTS

FAULTY = entry("x = f32[2] parameter(0)", "y = f32[3] abs(x)", "ROOT z = f32[3] sine(y)")
CELLS = {
    "setup": "import hlo_lab as hl\nfrom dataclasses import replace",
    "explorer": f"hl.explore({FAULTY!r}, selected='y')",
    "graph": f"hl.load({NEGATE!r})",
    "stepper": f"s = hl.trace({LOGS!r}, {LOGS_INPUTS}).stepper()\ns",
    "playground": f"p = hl.playground({NEGATE!r})\np",
    "dashboard": f"hl.cost({LOGS!r})",
    "diff": f"hl.diff({NEGATE!r}, {NEGATE.replace('negate', 'abs')!r})",
    "passes": "hl.passes('key_passes')",
    "comparison": f"""ran = hl.run({NEGATE!r}, [[1, 2]], on="reference")
other = replace(ran, per_device=[[ran.outputs[0] * 2]], backend="elsewhere")
hl.compare({NEGATE!r}, on=[ran, other])""",
    "last": "'done'",
}
# Each is a command of JupyterLab's. Tab and Escape come before some, since they move the focus.
KEYS = [
    *("x", "d", "d", "a", "m", "Shift+M", "Control+Shift+ArrowUp", "Shift+Enter", "Alt+Enter"),
    *("Control+Enter", "Control+z", "Escape", "b", "Tab", "x", "Shift+Tab", "x"),
]
PANES = [
    *(("explorer", part) for part in (".hl-frame", ".hl-text", ".hl-details", ".hl-findings")),
    *(("explorer", part) for part in (".hl-path", ".hl-query", ".hl-status", ".hl-splitter")),
    *(("explorer", part) for part in ("select", "[title='Zoom in']")),
    ("graph", ".hl-frame"),
    *(("stepper", part) for part in (".hl-step", ".hl-slider", ".hl-details", ".hl-frame")),
    *(("playground", part) for part in (".hl-input", ".hl-source .hl-heading", ".hl-frame")),
    *(("playground", part) for part in (".hl-result", ".hl-optimised", "button:text-is('Run')")),
    *(("dashboard", part) for part in (".hl-keys", ".hl-tab", ".hl-chart", ".hl-board-foot")),
    ("dashboard", ".hl-details"),
    *(("diff", part) for part in (".hl-keys", ".hl-keys [tabindex]", ".hl-frame")),
    *(
        ("passes", part)
        for part in (".js-plotly-plot", ".noUi-handle", ".widget-html", ".hl-frame")
    ),
    *(("comparison", part) for part in (".hl-keys", ".js-plotly-plot")),
]
CELL_STATES = """() => [...jupyterapp.shell.currentWidget.model.cells].map(
  (cell) => [cell.id, cell.type, cell.sharedModel.getSource(), cell.executionCount])"""
LOG_COMMANDS = """() => {
  window.executed = [];
  jupyterapp.commands.commandExecuted.connect((_, { id }) => executed.push(id));
}"""


@pytest.fixture(scope="module")
def opened(open_notebook, lab_folder):
    (lab_folder / "key_passes").mkdir()
    stages = "before_optimizations", "0000.p.after_a.before_b", "0001.p.after_b.before_pipeline-end"
    for stage, opcode in zip(stages, ("negate", "abs", "sine"), strict=True):
        path = lab_folder / "key_passes" / f"module_0000.flip.{stage}.txt"
        path.write_text(NEGATE.replace("negate", opcode))
    page, problems = open_notebook(CELLS.values(), name="keys")
    expect(output(page, "last")).to_contain_text("done")
    expect(page.locator(".hl-sheet svg")).to_have_count(7)
    page.evaluate(LOG_COMMANDS)
    yield page
    page.close()
    assert problems == []


@pytest.fixture
def book(opened):
    """The notebook, which a test has to leave as it was."""
    opened.locator(".jp-InputPrompt").first.click()
    before = state_of(opened)
    yield opened
    assert state_of(opened) == before


def state_of(page):
    """The cells, and the commands since the last look."""
    page.wait_for_timeout(50)  # JupyterLab holds a key's command back for up to 10 ms.
    return page.evaluate(CELL_STATES), page.evaluate("executed.splice(0)")


def output(page, name):
    return page.locator(".jp-Cell").nth(list(CELLS).index(name)).locator(".jp-OutputArea")


def settled(page, name):
    """The output, once nothing that an earlier test typed can still replace its graph."""
    shown = output(page, name)
    if name == "playground":
        status = shown.locator(".hl-source .hl-status")
        expect(status).not_to_have_text(re.compile("Editing|Waiting"))
        # The kernel draws in order, so the graph that has this name is the last.
        root = f"y{secrets.token_hex(4)}"
        run(page, f"p.text = {NEGATE.replace('ROOT y', f'ROOT {root}')!r}")
        expect(shown.locator(f'.hl-node[data-name="{root}"]')).to_be_visible()
    return shown


def click(part):
    part.scroll_into_view_if_needed()
    part.click(force=True)


def press(page, keys):
    for key in keys:
        page.keyboard.press(key)


@pytest.mark.parametrize(("widget", "pane"), PANES)
def test_typing_in_a_pane(book, widget, pane):
    click(settled(book, widget).locator(f"{pane} >> visible=true").first)
    press(book, KEYS)
    expect(output(book, widget).locator(":focus")).to_have_count(1)


def test_a_search_starts_from_the_details(book):
    explorer = output(book, "explorer")
    explorer.locator(".hl-about").click()
    book.keyboard.type("/exp")
    expect(explorer.get_by_role("searchbox")).to_have_value("exp")


def test_typing_between_the_panes_of_the_playground(book):
    settled(book, "playground").locator(".hl-playground").click(position={"x": 100, "y": 443})
    press(book, KEYS)


@pytest.mark.parametrize("widget", ["explorer", "stepper", "playground", "dashboard", "passes"])
@pytest.mark.parametrize("tab", ["Tab", "Shift+Tab"])
def test_tab_goes_round(book, widget, tab):
    click(settled(book, widget).locator(".hl-frame"))
    press(book, [tab, "x"] * 25)
    expect(output(book, widget).locator(":focus")).to_have_count(1)


def test_typing_after_the_focused_element_has_gone(book):
    click(settled(book, "playground").locator(".hl-frame"))
    old = output(book, "playground").locator(".hl-frame").element_handle()
    run(book, f"p.text = {NEGATE.replace('negate', 'cosine')!r}")
    old.wait_for_element_state("hidden")
    press(book, ["Tab", *KEYS])
    expect(output(book, "playground").locator(":focus")).to_have_count(1)


def test_typing_after_the_focused_button_is_disabled(book):
    button = output(book, "stepper").get_by_role("button", name="Next")
    run(book, "s.step = 0")
    expect(button).to_be_enabled()
    button.focus()
    run(book, "s.step = -1")
    expect(button).to_be_disabled()
    press(book, KEYS)
    expect(output(book, "stepper").locator(":focus")).to_have_count(1)


def test_undo_does_not_go_on_into_a_cell(opened):
    source = opened.locator(".jp-Cell .cm-content").last
    source.click()
    opened.keyboard.type(" # mine")
    for widget, pane in ("explorer", ".hl-details"), ("playground", ".hl-input"):
        click(output(opened, widget).locator(pane))
        press(opened, ["Control+z"] * 8)
    expect(source).to_have_text("'done' # mine")


def test_saving_and_leaving_are_still_possible(opened):
    click(output(opened, "explorer").locator(".hl-details"))
    opened.keyboard.press("Control+s")
    opened.wait_for_function("executed.includes('docmanager:save')")
    press(opened, ["Control+m", "ArrowDown"])
    opened.wait_for_function("executed.includes('notebook:move-cursor-down')")


def test_typing_in_the_saved_copies(opened, lab, lab_folder, browser):
    # What a save would write. A real one could meet an earlier save, and wait on a dialog.
    saved = opened.evaluate("() => jupyterapp.shell.currentWidget.model.toString()")
    # A copy has another kernel, which knows none of the widgets.
    (lab_folder / "keys_copy.ipynb").write_text(saved, encoding="utf-8")
    with browser.new_page(viewport={"width": 1300, "height": 1000}) as page:
        page.goto(lab("keys_copy"))
        wait_until_idle(page)
        page.evaluate(LOG_COMMANDS)
        before = page.evaluate(CELL_STATES), []
        parts = [("stepper", "table"), ("stepper", "summary"), ("playground", "pre")]
        for widget, part in [*parts, ("playground", "summary"), ("dashboard", ".hl-still")]:
            click(output(page, widget).locator(f".jp-RenderedHTML {part}").first)
            press(page, KEYS)
        frame = output(page, "explorer").locator("iframe")
        frame.scroll_into_view_if_needed()
        frame.content_frame.locator(".hl-details").click()
        press(page, [*KEYS, *["Tab", "x"] * 25])
        assert state_of(page) == before
        command(page, "kernelmenu:shutdown")
