import gzip
import json
import math
import random

import pytest

import hlo_lab as hl
from support import NEGATE, shared
from support.metrics_printer import counter, metric, report, size

SERIES = [report(1, 1), report(5, 5), report(10, 10)]
LOG = "\n".join(SERIES)
COLUMNS = ["report", "name", "kind", "samples", "value", "rate", "p99"]


def column(metrics, name, key="value"):
    frame = metrics.to_frame()
    return frame[frame["name"] == name][key].tolist()


def told(text):
    return {finding.code.removeprefix("metrics."): finding for finding in hl.metrics(text).findings}


def prefixed(text, prefix):
    return "".join(f"{prefix(n)}{row}\n" for n, row in enumerate(text.splitlines()))


def test_the_shared_paste():
    metrics = hl.metrics(shared("pastes/metrics_recompile.txt"))
    assert column(metrics, "CompileTime", "report") == [0, 1, 2]
    assert column(metrics, "CompileTime", "samples") == [1, 5, 10]
    assert column(metrics, "CompileTime") == [10.7, 53.623456, 107.555552]
    assert column(metrics, "aten::nonzero")[-1] == 10
    assert "10 compiles in 10 steps" in repr(metrics)
    assert "aten::nonzero (10 times)" in repr(metrics)


def test_a_series_with_units_and_changes():
    metrics = hl.metrics(LOG)
    assert column(metrics, "CompileTime") == pytest.approx([10.6, 53, 106], abs=1e-9)
    assert column(metrics, "CompileTime", "new_samples") == [1, 4, 5]
    assert column(metrics, "ExecuteTime", "change") == pytest.approx([0.0416, 0.1664, 0.208])
    assert column(metrics, "ExecuteTime", "p50") == [0.0416] * 3
    assert column(metrics, "ExecuteTime", "value_rate")[1:] == [0.0416] * 2
    assert column(metrics, "OutboundData") == [n * 3 * 2**20 for n in (1, 5, 10)]
    last = metrics.to_frame().query("report == 2")
    assert list(last["unit"]) == ["", "", "", "seconds", "seconds", "bytes"]
    assert list(last["kind"] == "counter") == [False, True, True, False, False, False]


FORMS = {
    "back to back": "".join(SERIES),
    "crlf": LOG.replace("\n", "\r\n"),
    "2019": LOG.replace("Accumulator", "Counter"),
    "no indent": LOG.replace("\n  ", "\n"),
    "double spaced": LOG.replace("\n", "\n\n"),
    "one line partial": "\n".join(" ".join(step.split()) for step in SERIES),
    "repr": "\n".join(map(repr, SERIES)),
    "json": "\n".join(json.dumps({"level": "INFO", "message": step}) for step in SERIES),
    "first row logged": "\n".join(f"INFO:root:12:00:0{n} {x}" for n, x in enumerate(SERIES)),
    "after a progress bar": "\n".join(f" 10%|#  | 1/10 [00:05<?, ?it/s]{x}" for x in SERIES),
    "times": prefixed(LOG, lambda n: f"2021-04-19 13:{n // 60:02}:{n % 60:02} 10.0.0.2 [0] "),
    "numbered": prefixed(LOG, lambda n: f"{n / 7:.1f}s\t{n}\t"),
    "epochs": "".join(prefixed(x, lambda _, n=n: f"epoch {n} | ") for n, x in enumerate(SERIES)),
    "glog": prefixed(LOG, lambda n: f"I0419 13:28:12.{n:06} 1234 train.py:80] "),
    "quoted": prefixed(LOG, lambda _: "> "),
    "interrupted": LOG.replace("  Accum", "Step: 7, Learning Rate: 0.1\n  Accum"),
    "gzip": gzip.compress(LOG.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_the_log_changes_nothing(form):
    found, expected = (hl.metrics(x).to_frame()[COLUMNS] for x in (FORMS[form], LOG))
    assert found.equals(expected)
    assert list(told(FORMS[form])) == ["compile-every-step"]


def test_xrt_blocks():
    xrt = (
        "Metric: XrtExecute.c_tpu_worker.0\n  TotalSamples: 4\n  Accumulator: 02s600ms000.000us\n  Mean: 400ms000.000us\n"
        "  StdDev: 010ms913.179us\n  Rate: 3.1e-05 / second\n  Percentiles: 25%=391ms600.000us; 99.9%=410ms000.000us\n"
        "Metric: XrtExecutorEvict\n  TotalSamples: 0\n  Accumulator: nanB\n  Mean: nanB\n  StdDev: nanB\n  Percentiles: \n"
    )
    metrics = hl.metrics(report(50, 2, xrt) + report(60, 2, xrt))
    row = metrics.to_frame().set_index(["report", "name"]).loc[1, "XrtExecute.c_tpu_worker.0"]
    wanted = {"value": 1.6, "mean": 0.4, "stddev": 0.009913179, "p25": 0.3906, "p99.9": 0.41}
    assert row[[*wanted, "rate"]].tolist() == [*wanted.values(), 3.1e-5]
    assert column(metrics, "XrtExecutorEvict", "samples") == [0, 0]
    assert all(map(math.isnan, column(metrics, "XrtExecutorEvict")))
    assert not metrics.findings


def test_a_short_report_may_repeat_a_fallback():
    short = counter("aten::nonzero", 2) * 2 + metric("CompileTime", [1e6]) + counter("MarkStep", 9)
    assert column(hl.metrics(short), "aten::nonzero", "report") == [0]


def test_a_report_whose_start_is_lost_stays_apart():
    text = metric("OutboundData", [8], size) + "\n" + report(5, 2)
    assert column(hl.metrics(text), "MarkStep", "report") == [1]
    assert column(hl.metrics(text), "TensorsGraphSize", "report") == [1]


def test_the_steps_of_a_metrics_file():
    text = "".join(
        f"[MetricsData; step={n}]\n{metric('CompileTime', [1e9] * n)}\n" for n in (1, 2, 3, 4)
    )
    assert column(hl.metrics(text), "CompileTime", "step") == [1, 2, 3, 4]
    assert "4 compiles in 4 steps" in told(text)["compile-every-step"].message


@pytest.mark.parametrize(
    "prefix", ["[rank{}]: ", "(Worker pid=4{}) ", "{}: ", "2021-04-19 13:28:12 10.164.0.2{} [0] "]
)
def test_workers_whose_rows_are_mixed(prefix):
    logs = [LOG, "\n".join(report(n, 2) for n in (2, 6, 11))]
    rows = [prefixed(x, lambda _, n=n: prefix.format(n)).splitlines() for n, x in enumerate(logs)]
    draw, mixed = random.Random(1), []
    while any(rows):
        mixed.append(draw.choice([row for row in rows if row]).pop(0))
    frame = hl.metrics("\n".join(mixed)).to_frame().query("name == 'CompileTime'")
    by_worker = [list(own["new_samples"]) for _, own in frame.groupby("worker")]
    assert sorted(by_worker) == [[1, 4, 5], [2, 0, 0]]


@pytest.mark.parametrize("mark", ["[rank{}]: ", "INFO core {}: ", "Metrics of process {}:\n"])
def test_workers_that_mark_only_their_first_row(mark):
    text = "".join(f"{mark.format(rank)}{report(n, 2)}\n" for n in (5, 9) for rank in (0, 1))
    metrics = hl.metrics(text)
    assert column(metrics, "TensorsGraphSize", "samples") == [5, 5, 9, 9]
    assert column(metrics, "MarkStep", "change") == [5, 5, 4, 4]


def test_workers_have_the_names_that_the_launcher_gave():
    text = "\n".join(prefixed(report(5, 2), lambda _, n=n: f"[rank{n}]: ") for n in (3, 7))
    assert column(hl.metrics(text), "MarkStep", "worker") == ["[rank3]", "[rank7]"]
    assert [printed.worker for printed in hl.scan(text).metrics] == ["[rank3]", "[rank7]"]


def test_a_file_for_each_worker(tmp_path):
    for rank in (0, 1):
        (tmp_path / f"metrics.{rank}").write_text(LOG)
    metrics = hl.metrics(tmp_path)
    assert column(metrics, "MarkStep", "worker") == ["metrics.0"] * 3 + ["metrics.1"] * 3
    (finding,) = metrics.findings
    assert finding.message.startswith("metrics.0 (and likewise 1 other worker)")


def test_totals_that_were_cleared():
    text = "\n".join(metric("CompileTime", [n * 1e9]) + counter("MarkStep", 1) for n in (3, 4, 5))
    assert column(hl.metrics(text), "CompileTime", "change") == [3, 4, 5]
    assert set(told(text)) == {"compile-every-step", "restart"}


def test_a_log_cut_anywhere_gives_no_wrong_number():
    start, end = report(150, 150) + "\n", report(360, 360)
    whole = hl.metrics(start + end)._reports[1].readings
    for length in range(0, len(end), 3):
        for partial in hl.metrics(start + end[:length])._reports[1:]:
            assert not partial.restarted
            for name, reading in partial.readings.items():
                assert reading.samples == whole[name].samples
                assert math.isnan(reading.value) or reading.value == whole[name].value
                assert reading.percentiles.items() <= whole[name].percentiles.items()
    cut = end[: end.index("Accumulator: 01h") + 20]
    assert "the total of CompileTime" in repr(hl.metrics(start + cut))
    assert "compile-every-step" in told(start + end[: end.index("Metric: CompileTime")])


def test_hours_of_the_earliest_printer_are_ambiguous():
    assert "hours" in told(metric("ExecuteTime", [3700e9], total="Counter"))
    assert "hours" not in told(metric("ExecuteTime", [3700e9]))


@pytest.mark.parametrize(
    ("counts", "codes"),
    [
        ([(1, 1), (2, 2)], []),
        ([(1, 1), (2, 2), (3, 2), (50, 2)], []),
        ([(100, 4)], []),
        ([(100, 99)], ["compile-every-step"]),
        ([(100, 2), (110, 12)], ["compile-every-step"]),
        ([(10, 10), (100, 10)], []),
        ([(100, 4), (200, 9)], ["still-compiling"]),
    ],
)
def test_warming_up_is_not_recompiling(counts, codes):
    assert list(told("\n".join(report(*number) for number in counts))) == codes


def test_without_steps_compiles_are_set_against_executions():
    def text(compiles):
        return metric("CompileTime", [1e9] * compiles) + metric("ExecuteTime", [1e6] * 20)

    assert "19 compiles for 20" in told(text(19))["compile-every-step"].message
    assert not told(text(5))


def test_fallbacks_and_syncs():
    ops = counter("aten::_local_scalar_dense", 200), counter("aten::nonzero", 7)
    found = told(report(100, 2, *ops, counter("xla::add", 9)))
    assert "to the CPU: aten::nonzero (7 times)." in found["cpu-fallback"].message
    assert "200 times, 2 a step" in found["host-sync"].message
    assert found["host-sync"].severity == "warning"
    rare = told(report(100, 2, metric("TransferFromServerTime", [1e6] * 5)))
    assert rare["host-sync"].severity == "note"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "holds no metrics report"),
        ("Metric: accuracy\nValue: 0.9\n", "holds no metrics report"),
        (b"\x89PNG\r\n\x1a\n" + bytes(99), "holds no metrics report"),
        ("absent.log", "absent.log"),
        (3, "but got int"),
        (abs, "with hl.metrics()"),
        (NEGATE, "one module and no metrics report"),
    ],
)
def test_what_holds_no_report(source, message):
    with pytest.raises(hl.HloLabError, match=message):
        hl.metrics(source)
