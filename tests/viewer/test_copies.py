"""What a notebook or a file keeps of a module that is too large to be checked before it is drawn."""

import base64
import gzip
import html
import json
import re

import pandas as pd
import pytest

import hlo_lab as hl
from hlo_lab.viewer.blocks import Linked
from hlo_lab.viewer.dashboard.page import saved_graph
from hlo_lab.viewer.explorer import subject
from support import NEGATE, shared_files
from support.large import layers

FAULTY = layers(4).replace("bent.2 = f32", "bent.2 = f16")


@pytest.fixture(autouse=True)
def checked_late(monkeypatch):
    monkeypatch.setattr(subject, "_CHECKED_AT_ONCE", 0)


def data_in(output):
    packed = re.search('id="hl-data">([^<]*)<', html.unescape(output))[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def test_every_copy_has_the_findings():
    beside_widget = data_in(hl.explore(FAULTY)._still("hidden")["text/html"])
    under_charts = saved_graph(Linked(hl.load(FAULTY).ir, pd.Series({"x": 1.0})), 100)
    for saved in beside_widget, under_charts:
        assert saved["outset"]["isChecked"]
        assert [x["message"] for x in saved["outset"]["findings"]] == [
            x.message for x in hl.check(FAULTY)
        ]


def test_every_picture_marks_the_errors(tmp_path):
    pictures = [
        hl.explore(FAULTY)._still("hidden")["image/svg+xml"],
        hl.graph(FAULTY, static=True)._repr_mimebundle_()["image/svg+xml"],
        hl.graph(FAULTY).save(tmp_path / "graph.svg").read_text(),
    ]
    assert all("hl-fault hl-error" in picture for picture in pictures)


def test_a_diff_gives_no_all_clear(tmp_path):
    page = hl.diff(NEGATE, FAULTY).save(tmp_path / "diff.html").read_text()
    assert data_in(page)["outset"]["tally"] == "a diff is not checked"


@pytest.mark.parametrize("path", shared_files("corpus/xla/models/*llama31_8b*"))
def test_the_copy_of_a_real_model_can_count_its_custom_calls(path):
    saved = data_in(hl.explore(path)._still("hidden")["text/html"])
    opcodes = saved["index"]["fields"][0]
    calls = [n for n in opcodes["chosen"] if opcodes["texts"][n].startswith("custom-call")]
    assert len(calls) == path.read_text().count(" custom-call(") > 0
    assert saved["outset"]["isChecked"]
