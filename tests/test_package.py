import ast
import doctest
import re
from collections import Counter

import pytest

import hlo_lab as hl
from support import CHECKOUT, python


def test_the_example_in_the_docstring():
    assert doctest.testmod(hl) == (0, 3)


PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
EXAMPLES = {
    page.name: code
    for page in PAGES
    if (code := "\n".join(re.findall(r"(?s)```python\n(.*?)```", page.read_text("utf-8"))))
}


@pytest.mark.parametrize("code", EXAMPLES.values(), ids=EXAMPLES)
def test_the_examples_in_the_docs_run(code, monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    names = {}
    exec(code, names)
    assert names["hl"] is hl


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    slugs = Counter(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)
    return {f"{slug}-{n}" if n else slug for slug, times in slugs.items() for n in range(times)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_the_docs_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*\]\(docs/(.*)\) \|", PAGES[0].read_text("utf-8"))
    assert sorted(listed) == [page.name for page in PAGES[1:]]


def test_nothing_is_imported_by_a_computed_name():
    """Such an import is hidden from the check of layers."""
    found = {
        path.relative_to(CHECKOUT / "hlo_lab").as_posix()
        for path in CHECKOUT.glob("hlo_lab/**/*.py")
        if re.search(
            r"import_module|__import__|spec_from_file|import runpy", path.read_text("utf-8")
        )
    }
    lazy_exports, tables = {"__init__.py"}, {"ops/table.py", "tools/commands.py"}
    assert found == lazy_exports | tables | {"backends/xla/worker/versions.py"}


def test_each_module_class_and_public_function_says_what_it_is():
    silent = []
    for path in CHECKOUT.glob("hlo_lab/**/*.py"):
        tree = ast.parse(path.read_text("utf-8"))
        classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
        # Of a function with overloads, the last definition counts.
        functions = {x.name: x for x in tree.body if isinstance(x, ast.FunctionDef)}
        for node in (tree, *classes, *(x for name, x in functions.items() if name[0] != "_")):
            if not ast.get_docstring(node):
                silent.append(f"{path.relative_to(CHECKOUT)} {getattr(node, 'name', '')}")
    assert silent == []


def test_the_folder_backends_does_not_hide_the_function():
    code = "import hlo_lab.backends.protocol, hlo_lab as hl; print('cpu' in hl.backends())"
    assert python(code) == "True"
