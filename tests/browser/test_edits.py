"""What is typed in a playground is not lost."""

import shutil

import nbformat
import pytest
from playwright.sync_api import expect

from support import NEGATE
from support.browser_kernel import RUN, command, run, wait_until_idle

CELL = f"import hlo_lab as hl\np = hl.playground({NEGATE!r}, [[1, 2]])\np"
DOUBLED = NEGATE.replace("negate(x)", "add(x, x)")
SET_SOURCE = "text => jupyterapp.shell.currentWidget.model.cells.get(0).sharedModel.setSource(text)"


@pytest.fixture(scope="module")
def opened(open_notebook):
    page, _ = open_notebook([CELL, "p.text"], name="edits")
    expect(editor(page)).to_have_value(NEGATE)
    yield page
    page.close()


@pytest.fixture
def book(opened):
    """The notebook, just after an edit."""
    editor(opened).fill(DOUBLED)
    return opened


def editor(page):
    return page.get_by_label("HLO editor")


def press(page, name):
    page.locator(".hl-source").get_by_role("button", name=name, exact=True).click()


def rerun(page):
    """Runs all the cells, and gives the text that the second one saw."""
    command(page, "notebook:run-all-cells")
    expect(page.locator(".hl-sheet svg")).to_have_count(1)
    return page.locator(".jp-OutputArea").nth(1).inner_text()


def test_tab_indents_and_can_be_undone(book):
    editor(book).fill("a\nb\nc")
    book.keyboard.press("Tab")
    book.keyboard.type("dd")
    expect(editor(book)).to_have_value("a\nb\nc  dd")
    editor(book).evaluate("input => input.setSelectionRange(0, 4)")
    book.keyboard.press("Tab")
    expect(editor(book)).to_have_value("  a\n  b\nc  dd")
    book.keyboard.press("Shift+Tab")
    expect(editor(book)).to_have_value("a\nb\nc  dd")
    book.keyboard.press("Control+z")
    expect(editor(book)).to_have_value("  a\n  b\nc  dd")


def test_an_edit_survives_a_rerun_and_there_is_a_way_back(book):
    assert "add(x, x)" in rerun(book)
    expect(book.locator(".hl-result")).to_contain_text("[2. 4.]")
    press(book, "Original")
    expect(book.locator(".hl-result")).to_contain_text("[-1. -2.]")
    assert "negate(x)" in rerun(book)
    press(book, "My edit")
    expect(editor(book)).to_have_value(DOUBLED)
    expect(book.locator(".hl-result")).to_contain_text("[2. 4.]")


def test_a_changed_source_is_not_overridden(book):
    book.evaluate(SET_SOURCE, CELL.replace("negate(x)", "abs(x)"))
    assert "abs(x)" in rerun(book)
    expect(editor(book)).to_have_value(NEGATE.replace("negate", "abs"))
    press(book, "My edit")
    expect(editor(book)).to_have_value(DOUBLED)
    book.evaluate(SET_SOURCE, CELL)
    rerun(book)


def test_an_edit_that_the_kernel_never_saw_survives_a_restart(book):
    run(book, "pass")
    book.evaluate(f"code => {{ ({RUN})(code).catch(() => {{}}); }}", "import time; time.sleep(99)")
    editor(book).fill(NEGATE.replace("negate(x)", "multiply(x, x)"))
    book.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    wait_until_idle(book)
    assert "multiply(x, x)" in rerun(book)
    expect(book.locator(".hl-result")).to_contain_text("[1. 4.]")


def test_an_edit_is_in_the_saved_notebook(book, lab, lab_folder, browser):
    copy = '.jp-RenderedHTML [class^="hl-for-"]'
    expect(book.locator(copy)).to_contain_text("[2. 4.]")
    command(book, "docmanager:save")
    assert nbformat.read(lab_folder / "edits.ipynb", 4).cells[0].source == CELL
    # Another name, kernel and browser profile: only the file can bring the edit.
    shutil.copy(lab_folder / "edits.ipynb", lab_folder / "edits_copy.ipynb")
    with browser.new_page() as page:
        page.goto(lab("edits_copy"))
        expect(page.locator(copy)).to_be_visible()
        expect(page.locator(copy)).to_contain_text("add(x, x)")
        wait_until_idle(page)
        assert "add(x, x)" in rerun(page)
        expect(editor(page)).to_have_value(DOUBLED)
