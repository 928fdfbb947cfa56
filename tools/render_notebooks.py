"""Runs notebooks in JupyterLab, and saves them with outputs that need no kernel and no trust.

    python tools/render_notebooks.py                        # all of notebooks/
    python tools/render_notebooks.py notebooks/tour.ipynb

Text and plain HTML are kept. Any other output (a widget, a chart, a frame, an SVG) becomes a PNG
of what JupyterLab showed just after its cell ran. This machine's folders are taken out of both.
"""

import argparse
import base64
import io
import json
import os
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import nbformat
from PIL import Image, ImageChops, ImageOps
from playwright.sync_api import Locator, Page

from headless_lab import chromium, jupyterlab

CHECKOUT = Path(__file__).resolve().parents[1]
# Any folder under those that an output can name, also in a line that was cut short.
LOCAL_FOLDER = "(?:{})(?:/[\\w.@+-]+)*(?:/|(?=…))".format(
    "|".join(map(re.escape, (str(CHECKOUT), tempfile.gettempdir(), sys.prefix, sys.base_prefix)))
)
# What an untrusted notebook removes, or cannot show without.
ACTIVE_HTML = re.compile(r"<(script|iframe|svg|canvas|input|img|style(?! scoped))\b")
KEY_GUARD = re.compile(r'<script type="module" data-hl-guard>.*?</script>', re.DOTALL)
KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}
WINDOW = {"width": 1200, "height": 2400}
SCALE = 1.5
MARGIN = 8
COLOURS = 96
TALLEST_GRAPH = 900
SETTLE_SECONDS = 60

IS_READY = """() => window.jupyterapp?.shell.currentWidget?.sessionContext
  ?.session?.kernel?.status === "idle" """
MAKE_ROOM = "() => jupyterapp.shell.collapseLeft()"
SHUT_DOWN = "() => jupyterapp.shell.currentWidget.sessionContext.shutdown()"
RUN_CELL = """async (index) => {
  const notebook = jupyterapp.shell.currentWidget.content;
  notebook.activeCellIndex = index;
  await jupyterapp.commands.execute("notebook:run-cell");
  return JSON.stringify(notebook.activeCell.model.toJSON());
}"""
SHOW_WHOLE_GRAPHS = """(output, tallest) => {
  for (const picture of output.querySelectorAll(".hl-sheet svg")) {
    const [frame, viewer] = [".hl-frame", ".hl-viewer"].map((x) => picture.closest(x));
    const missing = picture.getBoundingClientRect().height - frame.clientHeight;
    if (missing > 0 && frame.clientHeight + missing <= tallest) {
      viewer.style.height = `${viewer.offsetHeight + missing}px`;
      setTimeout(() => viewer.querySelector("[title^='Show the whole graph']").click(), 200);
    }
  }
}"""
HIDE_FOLDERS = """(output, pattern) => {
  const texts = document.createTreeWalker(output, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    texts.currentNode.data = texts.currentNode.data.replace(new RegExp(pattern, "g"), "");
  }
}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all of notebooks/")
    paths = [path.resolve() for path in parser.parse_args().notebooks] or [
        *CHECKOUT.glob("notebooks/*.ipynb"),
        *sorted(CHECKOUT.glob("notebooks/[!.]*/*.ipynb")),
    ]
    root = Path(os.path.commonpath([path.parent for path in paths]))
    with jupyterlab(root) as address, chromium() as browser:
        for path in paths:
            with browser.new_page(viewport=WINDOW, device_scale_factor=SCALE) as page:
                page.set_default_timeout(SETTLE_SECONDS * 1000)
                page.goto(address(path.relative_to(root).as_posix()))
                render(path, page)
            print(f"{path.name}: {path.stat().st_size // 1000} kB", flush=True)


def render(path: Path, page: Page) -> None:
    notebook = nbformat.read(path, as_version=4)
    page.wait_for_function(IS_READY)
    page.evaluate(MAKE_ROOM)
    code_cells = (each for each in enumerate(notebook.cells) if each[1].cell_type == "code")
    for count, (index, cell) in enumerate(code_cells, 1):
        ran = json.loads(page.evaluate(RUN_CELL, index))
        shown = page.locator(".jp-Notebook .jp-Cell").nth(index)
        shown = shown.locator(".jp-Cell-outputArea > .jp-OutputArea-child > .jp-OutputArea-output")
        cell.execution_count, cell.outputs = count, []
        for number, output in enumerate(ran["outputs"]):
            if output["output_type"] == "error" or output.get("name") == "stderr":
                sys.exit(f"{path.name}, cell {index}: {output.get('evalue') or output['text']}")
            if kept := still(output, shown.nth(number)):
                cell.outputs.append(nbformat.from_dict(kept))
    page.evaluate(SHUT_DOWN)
    notebook.metadata = {"kernelspec": KERNEL, "language_info": {"name": "python"}}
    nbformat.write(notebook, path)


def still(output: dict[str, Any], shown: Locator) -> dict[str, Any] | None:
    """The output as it is saved; None for one that is hidden, as a live widget's stand-in is."""
    if output["output_type"] == "stream":
        return output | {"text": without_folders(output["text"])}
    data = output["data"]
    texts = {kind: without_folders(data[kind]) for kind in data if kind.startswith("text/")}
    texts = {kind: KEY_GUARD.sub("", text) for kind, text in texts.items()}
    if texts.keys() == data.keys() and not ACTIVE_HTML.search(texts.get("text/html", "")):
        return output | {"data": texts}
    picture = photograph(shown)
    if picture is None:
        return None
    texts.pop("text/html", None)
    return output | {
        "data": {"image/png": base64.b64encode(small_png(picture)).decode(), **texts},
        "metadata": {"image/png": {"width": round(picture.width / SCALE)}},
    }


def without_folders(text: str | list[str]) -> str:
    return re.sub(LOCAL_FOLDER, "", "".join(text))


def small_png(picture: Image.Image) -> bytes:
    reduced = picture.quantize(COLOURS, Image.Quantize.FASTOCTREE)
    # Averaging leaves the background a shade off the page's white.
    reduced.putpalette([255 if level > 252 else level for level in reduced.getpalette()])
    png = io.BytesIO()
    reduced.save(png, "png", optimize=True)
    return png.getvalue()


def photograph(shown: Locator) -> Image.Image | None:
    """With an even margin. None if nothing shows."""
    shown.get_by_text("Loading widget").wait_for(state="detached")
    if settled(shown) is None:
        return None
    shown.evaluate(SHOW_WHOLE_GRAPHS, TALLEST_GRAPH)
    picture = settled(shown)
    if picture is None or not (drawn := ImageChops.invert(picture).getbbox()):
        return None
    return ImageOps.expand(picture.crop(drawn), MARGIN, "white")


def settled(shown: Locator) -> Image.Image | None:
    """Widgets and charts draw in their own time, so this waits for two equal screenshots."""
    deadline, last = time.monotonic() + SETTLE_SECONDS, None
    while time.monotonic() < deadline:
        shown.page.wait_for_timeout(400)
        shown.evaluate(HIDE_FOLDERS, LOCAL_FOLDER)
        now = shown.screenshot(animations="disabled") if shown.is_visible() else b""
        if now == last:
            return Image.open(io.BytesIO(now)).convert("RGB") if now else None
        last = now
    sys.exit(f"An output still changes after {SETTLE_SECONDS} s: {shown.inner_text()[:200]}")


if __name__ == "__main__":
    main()
