import json
import os
import secrets
import subprocess
import sys
import time

import nbformat
import pytest
from playwright.sync_api import expect

from support import EXAMPLE_LOG

SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}
CELLS = [
    f"import hlo_lab as hl, ipywidgets\nm = hl.load({str(EXAMPLE_LOG)!r})\nm",
    """g = hl.graph(m)
echo = ipywidgets.Label()
g.widget.observe(lambda change: setattr(echo, "value", f"Python saw {m[change.new].opcode}" if change.new else ""), "selected")
display(echo, g)""",
]


@pytest.fixture
def lab(browser, tmp_path):
    """The address of a notebook in a JupyterLab that uses none of the user's settings."""
    for name, values in SETTINGS.items():
        path = tmp_path / f"settings/@jupyterlab/{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "test.ipynb")
    token = secrets.token_hex()
    folders = {
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_RUNTIME_DIR": "runtime",
    }
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"),
        f"--IdentityProvider.token={token}",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    environment = {**os.environ, **{name: str(tmp_path / part) for name, part in folders.items()}}
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as server:
        try:
            port = eventually(
                lambda: [
                    p.read_text()
                    for p in tmp_path.glob("runtime/jpserver-*.json")
                    if p.stat().st_size
                ]
            )
            yield f"http://127.0.0.1:{json.loads(port[0])['port']}/lab/tree/test.ipynb?token={token}"
        finally:
            server.terminate()


def eventually(look):
    deadline = time.monotonic() + 90
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return found


def test_a_click_reaches_python_and_a_picture_stays(lab, page, tmp_path):
    expect.set_options(timeout=60_000)
    page.goto(lab)
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus === 'idle'",
        timeout=90_000,
    )
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    expect(page.locator(".hl-viewer")).to_have_count(2)
    first, second = page.locator(".hl-viewer").all()

    second.get_by_role("button", name="Fit").click()
    second.locator('.hl-node[data-name="sort.20"] text').first.click()
    expect(page.get_by_text("Python saw sort", exact=True)).to_be_visible()
    expect(second.locator(".hl-panel")).to_contain_text("is_stable")
    # JupyterLab styles some elements of its outputs, and can squeeze a key over several lines.
    assert second.get_by_text("is_stable", exact=True).bounding_box()["height"] < 25
    expect(first.locator(".hl-panel")).to_be_hidden()

    # Only Python can draw another computation.
    second.locator('[data-computation="best-first.14"]').click()
    second.locator('.hl-node[data-name="compare.19"]').click()
    expect(page.get_by_text("Python saw compare", exact=True)).to_be_visible()
    second.locator(".hl-path button").click()
    expect(second.locator(".hl-node.hl-selected")).to_have_attribute("data-name", "sort.20")

    page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    saved = nbformat.read(tmp_path / "test.ipynb", as_version=4)
    assert "set-dimension-size.22" in saved.cells[0].outputs[0].data["image/svg+xml"]
