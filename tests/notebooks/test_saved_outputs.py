"""The notebooks read well as they are committed. `tools/render_notebooks.py` makes them so."""

import re

import nbformat
import pytest

from support.notebook_runs import NOTEBOOKS

PATHS = [*NOTEBOOKS.glob("*.ipynb"), *sorted(NOTEBOOKS.glob("[!.]*/*.ipynb"))]
each_notebook = pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)


def cells_of(path, kind):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == kind]


def outputs_of(path):
    return [output for cell in cells_of(path, "code") for output in cell.outputs]


@each_notebook
def test_it_was_saved_after_one_run_from_top_to_bottom(path):
    counts = [cell.execution_count for cell in cells_of(path, "code")]
    assert counts == list(range(1, len(counts) + 1))
    assert not [x for x in outputs_of(path) if "traceback" in x or x.get("name") == "stderr"]


@each_notebook
def test_its_outputs_need_no_kernel_and_no_trust(path):
    bundles = [output.data for output in outputs_of(path) if "data" in output]
    kinds = {kind for bundle in bundles for kind in bundle}
    assert {"image/png"} <= kinds <= {"image/png", "text/html", "text/plain"}
    html = "".join(bundle.get("text/html", "") for bundle in bundles)
    assert not re.findall("<(?:script|iframe|svg)", html)
    assert "widgets" not in nbformat.read(path, as_version=4).metadata


@each_notebook
def test_it_names_no_folder_of_the_machine_that_ran_it(path):
    texts = [output.get("text", "") for output in outputs_of(path)]
    for output in outputs_of(path):
        texts += [text for kind, text in output.get("data", {}).items() if kind != "image/png"]
    local = r"(?<![\w.<])/(?:tmp|home|root|work|Users|var|private|opt|usr)\b|ipykernel_|-packages/"
    assert not re.findall(local, "\n".join(texts))


@each_notebook
def test_its_links_lead_somewhere(path):
    prose = "\n".join(cell.source for cell in cells_of(path, "markdown"))
    assert [
        x for x in re.findall(r"\]\(([\w./-]+)\)", prose) if not (path.parent / x).exists()
    ] == []


def test_together_they_are_small_enough_for_the_wheel():
    assert sum(path.stat().st_size for path in PATHS) < 4_000_000
