"""The renderers, on blocks that no verb made."""

import json
import math
import re
from dataclasses import dataclass
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.frames import Source
from hlo_lab.report import html
from hlo_lab.report.blocks import (
    Code,
    Data,
    FindingList,
    Heading,
    Notes,
    Section,
    Table,
    Text,
    View,
)
from hlo_lab.report.text import to_json, to_text
from support import NEGATE, python

HOSTILE = "<img src=x onerror=alert(1)>\x1b[2J{{ 7 * 7 }}"
FINDING = Finding(HOSTILE, "error", HOSTILE, HOSTILE, 1, HOSTILE, HOSTILE, HOSTILE)
BLOCKS = [
    Heading(HOSTILE),
    Text(HOSTILE),
    Code(HOSTILE),
    Notes([HOSTILE] * 2, most=1, rest=HOSTILE),
    Table([HOSTILE] * 2, [[HOSTILE] * 2], code=[1]),
    FindingList([FINDING]),
    FindingList([FINDING], most=1),
    Section([Text(HOSTILE)], summary=HOSTILE, severity="note"),
]


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(str(markup))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: type(block).__name__)
def test_the_users_text_stays_text(block):
    page = Page(html.to_page(HOSTILE, [block]))
    assert "img" not in page.tags
    for shown in (page.text, to_text([block])):
        assert "<img src=x onerror=alert(1)>" in shown
        assert "{{ 7 * 7 }}" in shown
        assert "\x1b" not in shown


def test_a_long_list_says_how_much_is_left_out():
    rows = [[str(number)] for number in range(1_203)]
    for block in (Table(["n"], rows, most=3), Notes([*map(str, range(1_203))], most=3)):
        for shown in (to_text([block]), Page(html.to_html([block])).text):
            assert re.findall(r"\d[\d,]*", shown) == ["0", "1", "2", "1,200"]
            assert "… and 1,200 more" in shown


def test_the_layout_of_text():
    blocks = [
        Heading("title", apart=True),
        Table(["name", "n"], [["a", "100"]], right=[1]),
        Table(["none"], []),
        Section([Code("x\ny", indent=4), Notes(["z"], prefix="note: ")], apart=True),
        Text("not here", only="html"),
    ]
    assert to_text(blocks) == "title\n  name    n\n  a     100\n\n    x\n    y\nnote: z"


@dataclass(frozen=True)
class Drawn(View):
    needs = ("json",)

    def html(self):
        return html.trusted("<canvas></canvas>")


@dataclass(frozen=True)
class Absent(Drawn):
    needs = ("no_such_package",)


@pytest.mark.parametrize(("view", "tag"), [(Drawn(), "canvas"), (Absent(), "pre")])
def test_plain_blocks_stand_in_for_a_view_that_lacks_a_package(view, tag):
    blocks = [Code("rows", only="plain"), Section([view])]
    assert {"canvas", "pre"} & set(Page(html.to_html(blocks)).tags) == {tag}
    assert to_text(blocks) == "rows"


def test_json_has_the_keyed_blocks_and_the_data():
    values = {
        "frame": pd.DataFrame({"a": [1.5, math.nan]}),
        "numbers": (np.int64(3), math.inf, np.ones(2)),
        "source": Source("model.py", 4),
    }
    blocks = [Heading("left out"), Section([Notes(["n"], key="notes")]), Data(lambda: values)]
    assert json.loads(json.dumps(to_json(blocks), allow_nan=False)) == {
        "notes": ["n"],
        "frame": [{"a": 1.5}, {"a": None}],
        "numbers": [3, None, [1.0, 1.0]],
        "source": "model.py:4",
    }


def test_results_print_and_save_on_a_host_with_no_user_interface(tmp_path):
    absent = "jinja2 markupsafe google.protobuf plotly IPython anywidget ipywidgets tqdm pygraphviz"
    code = f"""import sys
sys.modules.update(dict.fromkeys({absent!r}.split()))
import hlo_lab as hl
hl.run({NEGATE!r}).save("flip.hlorun")
for result in hl.compare({NEGATE!r}, on=["reference", "flip.hlorun"]), hl.cost({NEGATE!r}):
    page = result.save("report.html").read_text("utf-8")
    print(repr(result).split()[0], "<pre>flip" in page, result.save("report.csv").name)"""
    assert python(code, cwd=tmp_path).splitlines() == ["flip: True report.csv"] * 2
