import csv
import json

import hlo_lab as hl
from hlo_lab.cli import main
from hlo_lab.report.html import to_html
from hlo_lab.tools.memory.result import board
from hlo_lab.viewer.blocks import Dashboard
from support import CHECKOUT, entry, python

EXAMPLE = CHECKOUT / "notebooks/examples/attention_oom.log"


def test_the_command(tmp_path, capsys):
    assert main(["memory", str(EXAMPLE), "--json", "-o", str(tmp_path / "m.csv")]) == 0
    data = json.loads(capsys.readouterr().out)
    assert data["buffers"][0]["source"] == "/srv/vision/attention.py:19"
    rows = csv.DictReader((tmp_path / "m.csv").read_text().splitlines())
    assert [int(row["bytes"]) for row in rows] == [buffer["bytes"] for buffer in data["buffers"]]
    assert main(["memory", str(tmp_path / "absent.log")]) == 2


def test_text_and_html_need_no_plotly(tmp_path):
    printed = python(
        "import sys; sys.modules.update(plotly=None, IPython=None, anywidget=None, jax=None)\n"
        f"import hlo_lab as hl; found = hl.memory({str(EXAMPLE)!r}); print(found)\n"
        f"print(found.save({str(tmp_path / 'm.html')!r}).read_text())"
    )
    assert printed.count("f32[4096,4096,2]{2,1,0:T(8,128)}") == 2


def test_a_long_schedule_is_thinned_but_keeps_its_peak():
    chain = [f"v{n + 1} = f32[256] negate(v{n})" for n in range(5000)]
    chain.insert(1234, "spike = f32[4096,256] broadcast(v0), dimensions={1}")
    chain.insert(1235, "sum = f32[256,4096] transpose(spike), dimensions={1,0}")
    found = hl.memory(entry("v0 = f32[256] parameter(0)", *chain))
    assert "over 5,000" in found.notes[0]
    line = board(found).charts["Live bytes"].data[-2]
    assert len(line.x) <= 2001
    assert max(line.y) * 2**20 == found.peak_bytes > 8 * 2**20
    assert list(line.customdata[line.y.index(max(line.y))]) == ["m", "sum"]


def test_the_users_text_stays_text():
    hostile = EXAMPLE.read_text().replace("attention.py", "<img src=x>.py")
    found = hl.memory(hostile)
    words = to_html(x for x in found._blocks() if not isinstance(x, Dashboard))
    for text in (words, *(str(chart.to_dict()) for chart in board(found).charts.values())):
        assert "&lt;img" in text
        assert "<img" not in text
