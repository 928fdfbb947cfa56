import csv
import json

import pytest

import hlo_lab as hl
from hlo_lab.cli import main
from hlo_lab.report.html import to_html
from hlo_lab.tools.metrics.result import board
from hlo_lab.viewer.blocks import Dashboard
from support import CHECKOUT, python
from support.metrics_printer import counter, metric, report

EXAMPLE = CHECKOUT / "notebooks/examples/recompile_metrics.log"


def series(figure, name):
    return [(list(trace.x), list(trace.y)) for trace in figure.data if trace.name == name]


def test_charts_of_a_series():
    charts = board(hl.metrics(report(2, 2) + report(4, 4) + report(10, 7))).charts
    assert list(charts) == ["Change", "Totals", "Rates", "Percentiles"]
    assert series(charts["Totals"], "CompileTime")[0] == ([2, 4, 10], [2, 4, 7])
    counts, seconds = series(charts["Change"], "CompileTime")
    assert counts[1] == [1, 1, 0.5]
    assert seconds[1] == pytest.approx([10.6, 10.6, 5.3])


def test_charts_of_one_report():
    totals = board(hl.metrics(report(10, 2))).charts["Totals"]
    assert totals.layout.yaxis.ticktext == ("ExecuteTime", "CompileTime")
    assert totals.data[0].x == (0.416, 21.2)
    assert not board(hl.metrics(counter("MarkStep", 1))).charts


def test_a_name_stays_text():
    name = "aten::<img/src=x>"
    found = hl.metrics(2 * (metric(name, [1e6]) + counter(name + "2", 1)))
    words = str(to_html(x for x in found._blocks() if not isinstance(x, Dashboard)))
    assert "&lt;img/src=x&gt;" in words
    assert "<img" not in words + "".join(str(x.to_dict()) for x in board(found).charts.values())


def test_the_command(tmp_path, capsys):
    assert main(["metrics", str(EXAMPLE), "--json", "-o", str(tmp_path / "m.csv")]) == 1
    data = json.loads(capsys.readouterr().out)
    assert data["findings"][0]["code"] == "metrics.compile-every-step"
    rows = list(csv.DictReader((tmp_path / "m.csv").read_text().splitlines()))
    for table in (rows, data["rows"]):
        samples = [int(row["samples"]) for row in table if row["name"] == "CompileTime"]
        assert samples == [7, 12, 17, 22, 27, 32]
    (tmp_path / "fine.log").write_text(report(100, 2))
    assert main(["metrics", str(tmp_path / "fine.log"), "-o", str(tmp_path / "m.html")]) == 0
    assert "plotly" in (tmp_path / "m.html").read_text()
    assert main(["metrics", str(tmp_path / "fine.log"), "--dump", str(tmp_path / "absent")]) == 2


def test_words_need_no_plotly_and_no_jax(tmp_path):
    printed = python(f"""
import sys
sys.modules.update(dict.fromkeys(["plotly", "IPython", "anywidget", "ipywidgets", "jax"]))
import hlo_lab as hl
metrics = hl.metrics({str(EXAMPLE)!r})
print(metrics, metrics.save({str(tmp_path / "m.html")!r}).read_text())
""")
    assert printed.count("a compile at every step") == 2


def test_a_page_gives_each_finding_its_code():
    found = hl.metrics(EXAMPLE)
    page = to_html(x for x in found._blocks() if not isinstance(x, Dashboard))
    assert "<b>metrics.compile-every-step</b>" in page
    assert "warning: a compile at every step" in repr(found)
