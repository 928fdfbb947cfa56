import re

import pytest
from playwright.sync_api import expect

from support import ENDLESS, NEGATE
from support.browser_kernel import run
from support.looping import LOGS, LOGS_INPUTS

CELLS = [
    f"import hlo_lab as hl\ns = hl.trace({LOGS!r}, {LOGS_INPUTS}).stepper()\ns",
    f"p = hl.playground({NEGATE!r}, [[1, 2]], timeout=5)\np",
]


@pytest.fixture(scope="module")
def opened(open_notebook):
    page, problems = open_notebook(CELLS)
    expect(page.locator(".hl-sheet svg")).to_have_count(2)
    yield page, problems
    page.close()


@pytest.fixture
def book(opened):
    page, problems = opened
    yield page
    found, problems[:] = list(problems), []
    assert found == []


def node(within, name):
    return within.locator(f'.hl-node[data-name="{name}"]')


def test_the_copies_are_hidden(book):
    copies = book.locator('.jp-RenderedHTML [class^="hl-for-"]')
    expect(copies).to_have_count(2)
    assert not any(copy.is_visible() for copy in copies.all())


def test_stepping(book):
    stepper = book.locator(".hl-stepper")
    count = stepper.locator(".hl-count")
    for _ in range(3):
        stepper.get_by_role("button", name="Next").click()
    expect(stepper.locator(".hl-step")).to_contain_text("loop: is_early, iteration 1 of 4")
    expect(node(stepper, "s")).to_have_class(re.compile("hl-selected"))
    expect(node(stepper, "i")).to_have_css("opacity", "0.42")
    book.keyboard.press("ArrowRight")
    expect(node(stepper, "i")).to_contain_text("= 0")
    expect(node(stepper, "i")).to_have_css("opacity", "1")
    stepper.get_by_role("button", name="Out", exact=True).click()
    expect(count).to_have_text("step 41 of 42")
    stepper.get_by_label("Step", exact=True).fill("23")
    expect(node(stepper, "next")).to_contain_text("= 2")
    stepper.get_by_label("Jump to a finding").select_option(label="First NaN: logs")
    expect(stepper.locator(".hl-details .hl-grid").last).to_contain_text("nan")
    run(book, "assert (s.step, s.instruction) == (35, 'logs'); s.step = 40")
    expect(count).to_have_text("step 40 of 42")
    stepper.get_by_role("button", name="Play").click()
    expect(count).to_have_text("step 42 of 42")
    expect(stepper.get_by_role("button", name="Play")).to_be_visible()


def test_editing(book):
    playground = book.locator(".hl-playground")
    editor, result = playground.get_by_label("HLO editor"), playground.locator(".hl-result")
    expect(result).to_contain_text("[-1. -2.]")
    editor.fill(NEGATE.replace("negate(x)", "add(x"))
    expect(playground.locator(".hl-source .hl-status")).to_contain_text("last good text")
    expect(playground.locator(".hl-faulty")).to_contain_text("add(x")
    expect(node(playground, "y")).to_contain_text("negate")
    playground.locator(".hl-source button.hl-said").first.click()
    book.keyboard.press("End")
    book.keyboard.type(", x)")
    book.keyboard.press("Shift+Enter")
    expect(result).to_contain_text("[2. 4.]")
    expect(node(playground, "y")).to_contain_text("add")
    expect(playground.locator(".hl-optimised")).to_contain_text("add(")
    expect(book.locator(".jp-InputPrompt")).to_have_text(["[1]:", "[2]:"])
    run(book, f"assert p.module['y'].opcode == 'add'; p.text = {NEGATE!r}")
    expect(editor).to_have_value(NEGATE)


def test_the_kernel_answers_during_an_endless_loop(book):
    playground = book.locator(".hl-playground")
    playground.get_by_label("HLO editor").fill(ENDLESS)
    book.keyboard.press("Control+Enter")
    run(book, "assert p.module.name == 'spin' and not p._shows._panes")
    expect(playground.locator(".hl-result .hl-failed")).to_contain_text("5 s")
