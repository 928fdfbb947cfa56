import base64
import gzip
import json
import pickle
import random
import subprocess
import sys

import numpy as np
import plotly.graph_objects as go
import pytest

import hlo_lab as hl
from hlo_lab.report.charts.spans import MOST_BARS
from support import shared
from support.events import chrome_trace, dense, event, op

MATMUL = {"flops": 4e9, "bytes_accessed": 2e6, "source": "/src/model.py:27"}
STEP = [
    op("dot.1", 0, 1000, **MATMUL),
    op("dot.1", 0, 3000, gpu=1, **MATMUL),
    op("add.2", 1000, 500, flops=1e3, bytes_accessed=1e4),
    op("copy.3", 1500, 500),
    event("step", 0, 4000),
    event("inner", 10, 100),
]


@pytest.fixture
def load(tmp_path):
    return lambda events: hl.load_profile(chrome_trace(tmp_path / "t.json", events))


def tangle(seed, many=300):
    """Events of one stream and one thread that nest, touch and overlap in every way."""
    rng = random.Random(seed)
    times = [(rng.randrange(400), rng.choice([0, 1, 5, 30, 200])) for _ in range(many)]
    return [(op if n % 2 else event)(f"e.{n}", *span) for n, span in enumerate(times)]


def test_top_ops_are_summed_over_devices_with_their_lines(load):
    (bars,) = load(STEP).top_ops(2).data
    assert list(bars.x) == pytest.approx([4e-3, 5e-4])
    assert list(bars.customdata[0][:2]) == ["m", "dot.1"]
    assert bars.text[0] == "4 ms  80.0&#37;  model.py:27"


def test_the_treemap_nests_scopes(load):
    scopes = {"a": "f/enc/dot", "b": "f/enc/mlp/add", "c": "f/dec/add"}
    events = [op(x, 100 * n, 10 * (n + 1), tf_op=f"{scopes[x]}:") for n, x in enumerate(scopes)]
    (tree,) = load(events).treemap().data
    names = dict(zip(tree.ids, tree.labels, strict=True))
    found = {x: names.get(parent) for x, parent in zip(tree.labels, tree.parents, strict=True)}
    assert found == dict(m=None, f="m", enc="f", dec="f", mlp="enc", a="enc", b="mlp", c="dec")  # noqa: C408
    assert tree.values[tree.labels.index("enc")] == pytest.approx(30e-6)


def test_no_roof_is_guessed(load):
    figure = load(STEP).roofline()
    (points,) = figure.data
    assert (points.x[0], points.y[0]) == pytest.approx((2000, 8e9 / 4e-3))
    assert "flops_per_second=" in figure.layout.title.subtitle.text
    assert "2 of 3 ops" in figure.layout.title.text


def test_the_roof_bends_where_the_peaks_meet(load):
    points, roof = load(STEP).roofline(flops_per_second=4e12, bytes_per_second=1e11).data
    assert roof.x[1] == 40
    assert roof.y == pytest.approx([roof.x[0] * 1e11, 4e12, 4e12])
    assert "50&#37; of the compute roof" in points.customdata[0][2]
    assert set(load(STEP).roofline(flops_per_second=4e12).data[1].y) == {4e12}


@pytest.mark.parametrize(
    ("method", "options", "words"),
    [
        ("top_ops", {"n": 0}, "1 or more"),
        ("top_ops", {"n": "5"}, "1 or more"),
        ("roofline", {"flops_per_second": -1}, "flops_per_second= is a number above 0"),
        ("roofline", {"bytes_per_second": "1e9"}, "bytes_per_second= is a number above 0"),
        ("timeline", {"start": 2, "end": 1}, "from 0 to 0.004"),
        ("timeline", {"end": "1s"}, "are seconds"),
        ("save", {"path": "p.pb"}, ".json.gz"),
    ],
)
def test_wrong_arguments(load, method, options, words):
    with pytest.raises(hl.HloLabError, match=words):
        getattr(load(STEP), method)(**options)


def test_a_profile_without_ops_says_so(load, tmp_path):
    profile = load([event("idle", 0, 0)])
    assert "no events of XLA's ops" in profile.top_ops().layout.title.text
    assert profile.treemap().data == profile.roofline().data == ()
    assert len(profile.timeline().data[0].x) == 1
    assert "There are no ops" in profile.save(tmp_path / "p.html").read_text()


def test_the_timeline_has_a_lane_for_each_stream_and_thread(load):
    figure = load(STEP[::-1]).timeline()
    assert isinstance(figure, go.Figure)
    assert sorted(figure.layout.yaxis.ticktext[:2]) == [f"<b>GPU:{n}</b> Stream #1" for n in (0, 1)]
    assert figure.layout.yaxis.ticktext[2] == "<b>host</b> python"
    assert len(pickle.loads(pickle.dumps(figure)).data[0].customdata) == len(STEP)


@pytest.mark.parametrize("seed", range(3))
def test_no_event_hides_another(load, seed):
    events = tangle(seed)
    (bars,) = load(events).timeline().data
    drawn = sorted((y, *bar[3:]) for y, bar in zip(bars.y, bars.customdata, strict=True))
    first = min(fields["ts"] for *_, fields in events)
    times = sorted((fields["ts"] - first, fields["dur"]) for *_, fields in events)
    assert sorted((round(start * 1e6), round(length * 1e6)) for _, start, length in drawn) == times
    for (y, start, length), (next_y, next_start, _) in zip(drawn, drawn[1:], strict=False):  # noqa: RUF007
        assert y != next_y or start + length <= next_start + 1e-12


def test_merging_loses_no_event_and_keeps_the_long_ones_and_the_gaps(load):
    late = [op("long", 200_000, 50_000), op("last", 400_000, 1)]
    profile = load(dense(12_000) + late)
    figure = profile.timeline()
    assert MOST_BARS / 2 < len(figure.data[0].x) <= MOST_BARS
    assert [bar[2] for bar in figure.data[0].customdata[-2:]] == ["long", "last"]
    assert sum(figure._spans.bars(0, 1)["counts"]) == 12_002
    (near,) = profile.timeline(start=0.05001, end=0.050039).data
    assert [bar[2] for bar in near.customdata] == ["op.1", "op.2", "op.3"]


def test_a_file_holds_as_much_detail_as_fits(load):
    rng = random.Random(0)
    spans = load([op("x", 10 * n, rng.random()) for n in range(15_000)]).timeline()._spans
    sizes = []
    for room in (60_000, 10**6):
        levels = spans.levels(room)
        counts = json.loads(gzip.decompress(base64.b64decode(levels[-1])))["counts"]
        assert sum(map(len, levels)) <= room
        assert sum(counts) == 15_000
        sizes.append(len(counts))
    assert MOST_BARS < sizes[0] < sizes[1] == 15_000


def assert_nested(exported):
    threads = {}
    for written in json.loads(exported)["traceEvents"]:
        if written["ph"] == "X":
            start = round(written["ts"] * 1000)
            threads.setdefault(written["tid"], []).append(
                (start, start + round(written["dur"] * 1000))
            )
    for times in threads.values():
        starts, ends = np.array(times).T[:, :, None]
        assert not ((starts < starts.T) & (ends > starts.T) & (ends < ends.T)).any()


def totals(profile):
    ops = profile.ops.set_index(["module", "device", "instruction"])
    return ops[["count", "self_seconds", "async_seconds"]].sort_index()


@pytest.mark.parametrize("seed", range(3))
def test_the_export_nests_and_reads_back(load, tmp_path, seed):
    profile = load(tangle(seed))
    assert_nested(profile.save(tmp_path / "out.json").read_bytes())
    again = hl.load_profile(profile.save(tmp_path / "out.json.gz"))
    columns = ["device", "lane", "name", "start_seconds", "seconds"]
    first, second = (sorted(x.events[columns].to_numpy().tolist()) for x in (profile, again))
    assert first == second
    assert totals(again).equals(totals(profile))


@pytest.mark.parametrize("name", ["tpu_v6e_inference", "mi300_conv"])
def test_a_device_s_profile_survives_the_export(tmp_path, name):
    profile = hl.load_profile(shared(f"profiles/{name}.xplane.pb"))
    assert_nested(profile.save(tmp_path / "out.json").read_bytes())
    again = hl.load_profile(tmp_path / "out.json")
    assert len(again.events) == len(profile.events)
    assert totals(again).index.equals(totals(profile).index)
    assert np.allclose(totals(again), totals(profile), rtol=0, atol=1e-6)
    assert set(again.ops["source"].dropna()) == set(profile.ops["source"].dropna())


def test_the_table_is_folded_above_its_chart(load, tmp_path):
    page = load(STEP).save(tmp_path / "p.html").read_text()
    assert page.partition("The top ops, as a table")[0].rpartition("<details")[2].startswith(">")


def test_words_and_exports_need_no_plotly(tmp_path):
    script = """
import sys
sys.modules.update(dict.fromkeys(["plotly", "IPython", "anywidget", "ipywidgets"]))
import hlo_lab as hl
p = hl.load_profile("t.json")
print(p, p.compare(p), p.save("p.json"), p.save("p.html").read_text())
p.timeline()
"""
    chrome_trace(tmp_path / "t.json", STEP)
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert "<details open>" in done.stdout
    assert "4 ms  80.0%      2  dot.1" in done.stdout
    assert "pip install plotly" in done.stderr


def test_async_events_and_several_hosts_are_exported(tmp_path):
    (tmp_path / "run").mkdir()
    chrome_trace(tmp_path / "run/a.trace.json", [op("x", 5, 10)])
    marks = [("b", 1, 0), ("b", 2, 5), ("e", 1, 10), ("e", 2, 25)]
    events = [
        {"ph": x, "id": n, "ts": t, "pid": 1, "cat": "c", "name": "wait"} for x, n, t in marks
    ]
    (tmp_path / "run/b.trace.json").write_text(json.dumps(events))
    profile = hl.load_profile(tmp_path / "run")
    again = hl.load_profile(profile.save(tmp_path / "out.json"))
    columns = ["lane", "name", "start_seconds", "seconds"]
    first, second = (sorted(x.events[columns].to_numpy().tolist()) for x in (profile, again))
    assert (len(first), again.events["device"].nunique()) == (3, 2)
    assert first == second
