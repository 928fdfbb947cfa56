import html

import jax
import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.report.html import to_html
from hlo_lab.viewer.blocks import Dashboard
from support import entry
from support.metrics_printer import report


def step(rows, rate=0.1):
    return [
        f"p0.1 = f32[{rows},8] parameter(0)",
        f"constant.2 = f32[] constant({rate})",
        f"broadcast.3 = f32[{rows},8] broadcast(constant.2), dimensions={{}}",
        f"ROOT multiply.4 = f32[{rows},8] multiply(p0.1, broadcast.3)",
    ]


OTHER = ["p = s32[4] parameter(0)", "ROOT n = s32[4] negate(p)"]


def dumped(folder, *bodies):
    for number, body in enumerate(bodies):
        name = f"SyncTensorsGraph.{len(body) + number}"
        text = entry(*body).replace("HloModule m", f"HloModule {name}")
        for stage in ("before_optimizations", "cpu_after_optimizations"):
            (folder / f"module_{number:04}.{name}.{stage}.txt").write_text(text)
    return folder


def test_each_graph_is_set_against_its_own_kind(tmp_path):
    metrics = hl.metrics(dumped(tmp_path, step(32), OTHER, step(48), step(48, 0.09)))
    assert metrics.compiles == {"SyncTensorsGraph": 4}
    assert [(recompile.where, recompile.reason) for recompile in metrics.recompiles] == [
        ("module_0000 to module_0002", "parameter 0 (p0.1): dimension 0 from 32 to 48"),
        ("module_0002 to module_0003", "constant.2: value from 0.1 to 0.09"),
    ]
    assert metrics.recompiles[1].diff.changed == ("constant.2",)


def test_a_page_folds_the_whole_diff_under_its_reason(tmp_path):
    metrics = hl.metrics(dumped(tmp_path, step(32, "{...}"), step(48, "{...}")))
    (recompile,) = metrics.recompiles
    page = to_html(x for x in metrics._blocks() if not isinstance(x, Dashboard))
    folded = page.partition(f"{recompile.reason}</summary>")[2].partition("</details>")[0]
    assert recompile.diff.notes
    for words in ("3 changed", "f32[48,8] parameter(0)", *recompile.diff.notes):
        assert words in html.unescape(folded)
    assert repr(metrics).count(recompile.reason) == 1
    assert "3 changed" not in repr(metrics)


def test_other_reasons(tmp_path):
    def window(start, *more):
        return [
            "p = f32[9] parameter(0)",
            f"s = f32[2] slice(p), slice={{[{start}:{start + 2}]}}",
            *more,
        ]

    longer = window(1, "e = f32[2] exponential(s)")
    moved, grown, same = hl.metrics(
        dumped(tmp_path, window(0), window(1), longer, longer)
    ).recompiles
    assert moved.reason == "s: slice from {[0:2]} to {[1:3]}"
    assert grown.reason == "1 instruction added (exponential)"
    assert same.reason.startswith("the modules are the same")


def test_a_dump_beside_a_log_or_around_it(tmp_path):
    dumped(tmp_path, step(32), step(48))
    beside = hl.metrics(report(9, 9), dump=tmp_path)
    (tmp_path / "train.log").write_text(report(9, 9))
    for result in (beside, hl.metrics(tmp_path), hl.metrics(hl.scan(tmp_path))):
        assert "dimension 0 from 32 to 48" in repr(result)
        assert "a compile at every step" in repr(result)


def test_a_module_that_is_cut_short_is_not_compared(tmp_path):
    dumped(tmp_path, step(32), step(48), step(64))
    (cut,) = tmp_path.glob("module_0002*before*")
    cut.write_text(cut.read_text()[:-30])
    metrics = hl.metrics(tmp_path)
    assert len(metrics.recompiles) == 1
    assert [finding.code for finding in metrics.findings] == ["metrics.not-compared"]


def test_a_long_run_compares_its_latest_modules(tmp_path):
    metrics = hl.metrics(dumped(tmp_path, *map(step, range(1, 61))))
    assert metrics.compiles == {"SyncTensorsGraph": 60}
    assert metrics.recompiles[-1].reason.endswith("from 59 to 60")
    assert "the last 50 are compared" in repr(metrics)


def test_each_process_compiles_for_itself(tmp_path):
    for rank in "01":
        (tmp_path / rank).mkdir()
        dumped(tmp_path / rank, step(32))
    assert not hl.metrics(tmp_path).recompiles


def test_an_empty_dump(tmp_path):
    with pytest.raises(hl.HloLabError, match="holds no module"):
        hl.metrics(report(9, 9), dump=tmp_path)


def test_a_dump_that_xla_wrote(tmp_path):
    @jax.jit(compiler_options={"xla_dump_to": str(tmp_path)})
    def project(weights, batch):
        return batch @ weights

    for rows in (32, 48, 64):
        project(np.ones(4), np.ones((rows, 4)))
    metrics = hl.metrics(tmp_path)
    assert metrics.compiles == {"jit_project": 3}
    assert metrics.recompiles[0].reason.startswith("parameter 1 (batch")
    assert metrics.recompiles[0].reason.endswith(": dimension 0 from 32 to 48")
