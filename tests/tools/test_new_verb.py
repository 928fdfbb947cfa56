"""A new verb is one folder and one export, as docs/architecture.md says.

The verb is the one that the page shows. It is added to a copy of the package.
"""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from support import CHECKOUT, entry

PAGE = (CHECKOUT / "docs/architecture.md").read_text("utf-8")
MODULE = entry("x = f32[2] parameter(0)", "y = f32[2] abs(x)", "ROOT z = f32[2] abs(y)")


@pytest.fixture(scope="module")
def run_python(tmp_path_factory):
    """Runs Python where hlo_lab has the new verb, in a folder that holds `m.hlo`."""
    root = tmp_path_factory.mktemp("checkout")
    for folder in ("hlo_lab", "widgets"):
        shutil.copytree(CHECKOUT / folder, root / folder)
    files = dict(re.findall(r"(?s)```py\n# (hlo_lab/\S+)\n(.*?)```", PAGE))
    assert {os.path.split(path)[0] for path in files} == {"hlo_lab", "hlo_lab/tools/census"}
    assert files["hlo_lab/__init__.pyi"].count("\n") == 1
    for path, code in files.items():
        (root / path).parent.mkdir(exist_ok=True)
        with (root / path).open("a", encoding="utf-8") as file:
            file.write(code)
    (root / "m.hlo").write_text(MODULE)

    def run(*words):
        done = subprocess.run([sys.executable, *words], cwd=root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run.folder = root
    return run


TEXT = "m: 2 opcodes\n  opcode     count\n  abs            2\n  parameter      1\n"


def test_it_has_text_and_a_table(run_python):
    code = "import hlo_lab as hl; c = hl.census('m.hlo'); print(c); print(c.to_frame().values.tolist())"
    assert run_python("-c", code) == TEXT + "[['abs', 2], ['parameter', 1]]\n"


def test_it_has_a_command_with_json(run_python):
    assert run_python("-m", "hlo_lab", "census", "m.hlo") == TEXT
    printed = json.loads(run_python("-m", "hlo_lab", "census", "m.hlo", "--json"))
    assert printed == {"counts": {"abs": 2, "parameter": 1}}
    assert "Count the instructions" in run_python("-m", "hlo_lab", "--help")


def test_it_is_saved_as_html_and_csv(run_python):
    for name in ("census.html", "census.csv"):
        assert run_python("-m", "hlo_lab", "census", "m.hlo", "-o", name).endswith(f"{name}\n")
    page = (run_python.folder / "census.html").read_text()
    assert page.startswith("<!DOCTYPE html>")
    assert re.findall(r"<td[^>]*>(\w+)</td>", page) == ["abs", "2", "parameter", "1"]
    assert (run_python.folder / "census.csv").read_text() == "opcode,count\nabs,2\nparameter,1\n"


def test_it_shows_itself_in_a_notebook(run_python):
    code = """import json
from IPython.core.interactiveshell import InteractiveShell
import hlo_lab as hl
print(json.dumps(InteractiveShell.instance().display_formatter.format(hl.census("m.hlo"))[0]))"""
    bundle = json.loads(run_python("-c", code))
    assert bundle["text/plain"] + "\n" == TEXT
    assert re.findall(r"<th[^>]*>(\w+)</th>", bundle["text/html"]) == ["opcode", "count"]
