import os
import shutil

import pytest


@pytest.fixture(scope="package")
def browser():
    names = (os.environ.get("HLO_LAB_CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, filter(None, names))), None)
    if not path:
        reason = "Chromium is not on the PATH: install it, or set HLO_LAB_CHROMIUM to its path"
        (pytest.fail if os.environ.get("HLO_LAB_REQUIRE_BROWSER") else pytest.skip)(reason)
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        chromium = playwright.chromium.launch(executable_path=path, args=flags)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """A page that fails its test on a script error, or on a request that would leave the machine."""
    problems = []
    page = browser.new_page(viewport={"width": 1300, "height": 1000})
    page.on("pageerror", lambda error: problems.append(error.stack))

    def block(route):
        problems.append(route.request.url)
        route.abort()

    page.route(
        lambda url: not url.startswith(("http://127.0.0.1:", "file:", "blob:", "data:")), block
    )
    yield page
    page.close()
    assert problems == []
