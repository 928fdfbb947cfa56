import os
import secrets

import nbformat
import pytest
from playwright.sync_api import expect

from headless_lab import NO_CHROMIUM, chromium, chromium_path, jupyterlab
from support.browser_kernel import wait_until_idle

# anywidget logs this on a busy page. The widgets recover: see test_busy_page.py.
SLOW_LOAD = "[anywidget] Failed to initialize model"


@pytest.fixture(scope="package")
def browser():
    if not chromium_path():
        (pytest.fail if os.environ.get("HLO_LAB_REQUIRE_BROWSER") else pytest.skip)(NO_CHROMIUM)
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="package")
def watched(browser):
    """Opens pages that note each error, and each request that would leave the machine."""

    def open_page(problems):
        def note(error):
            if SLOW_LOAD not in error:
                problems.append(error)

        page = browser.new_page(viewport={"width": 1300, "height": 1000})
        page.on("pageerror", lambda error: note(error.stack))
        page.on("console", lambda said: said.type == "error" and note(said.text))

        def block(route):
            problems.append(route.request.url)
            route.abort()

        local = ("http://127.0.0.1:", "file:", "blob:", "data:")
        page.route(lambda url: not url.startswith(local), block)
        return page

    return open_page


@pytest.fixture
def page(watched):
    problems = []
    page = watched(problems)
    yield page
    page.close()
    assert problems == []


@pytest.fixture(scope="package")
def lab_folder(tmp_path_factory):
    """Where the notebooks are, and their kernels' working directory."""
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="package")
def lab(browser, lab_folder):
    """Gives a notebook's address."""
    with jupyterlab(lab_folder) as address:
        yield lambda name: address(f"{name}.ipynb")


@pytest.fixture(scope="package")
def open_notebook(lab, lab_folder, watched):
    """Writes a notebook, opens it and starts all its cells. Gives the page and its problems."""

    def open_page(cells, name=None):
        name = name or f"n{secrets.token_hex(4)}"
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, lab_folder / f"{name}.ipynb")
        problems = []
        page = watched(problems)
        page.goto(lab(name))
        wait_until_idle(page)
        page.evaluate("jupyterapp.commands.execute('application:toggle-left-area')")
        page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells'); }")
        return page, problems

    expect.set_options(timeout=60_000)
    yield open_page
    expect.set_options(timeout=5000)
