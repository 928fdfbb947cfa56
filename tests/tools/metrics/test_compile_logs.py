import functools
import html
import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlo_lab as hl
from support import shared

TORCH = "frameworks/torch"
LOGS = {
    "logs/log_compiles.log": {"score": 3, "refit": 3},
    "logs/pt_xla_debug.log": {"tensor read at sampler.py:57": 3},
    "frameworks/tf/retracing_warning.log": {"f": 6},
    f"{TORCH}/save_hlo_healthy.txt": {"sync at healthy.py:7": 1},
    f"{TORCH}/save_text.txt": {"sync at fmt.py:7": 2},
    f"{TORCH}/compilation_analysis.log": {
        "sync at healthy.py:7": 1,
        "tensor read at healthy.py:14": 3,
        "sync at healthy.py:16": 3,
    },
}


def reasons(metrics):
    return [recompile.reason for recompile in metrics.recompiles]


def samples(metrics):
    return metrics.to_frame().set_index("name").samples


def analysis(kind, key, cause="user torch_xla.sync", line=9):
    rows = [
        f"{kind} Cause",
        f"  {cause}",
        f"  Graph Hash: {key}",
        f"  <module> (/w/train.py:{line})",
    ]
    return "".join(f"{kind} Analysis: {row}\n" for row in rows)


def steps(keys, **options):
    """What PT_XLA_DEBUG prints as these graphs run."""
    return "".join(
        (analysis("Compilation", key, **options) if key not in keys[:n] else "")
        + analysis("Execution", key, **options)
        for n, key in enumerate(keys)
    )


@pytest.mark.parametrize("name", LOGS)
@pytest.mark.parametrize(
    "prefix", ["", "2026-01-05T10:00:00.123Z ", "[rank0]: ", "I0105 10:00:00.123456 77 a.py:9] "]
)
def test_counts_whatever_the_prefix_and_line_ends(name, prefix):
    rows = shared(name).read_text().splitlines()
    assert hl.metrics("".join(f"{prefix}{row}\r\n" for row in rows)).compiles == LOGS[name]


@pytest.mark.parametrize("name", LOGS)
@pytest.mark.parametrize("tag", ["[rank{}]: ", "{}: ", "trainer-{}  | "])
def test_each_process_compiles_for_itself(name, tag):
    rows, alone = shared(name).read_text().splitlines(), hl.metrics(shared(name))
    both = hl.metrics("".join(f"{tag.format(rank)}{row}\n" for row in rows for rank in (0, 1)))
    assert both.compiles == {program: 2 * n for program, n in LOGS[name].items()}
    assert reasons(both) == 2 * reasons(alone)
    assert len(both.findings) == len(alone.findings)


@pytest.mark.parametrize("name", LOGS)
def test_a_log_that_is_cut_anywhere_never_counts_more(name):
    text = shared(name).read_text()
    for end in range(len(text) * 3 // 4, len(text), len(text) // 40):
        assert sum(hl.metrics(text[:end]).compiles.values()) <= sum(LOGS[name].values())


@pytest.mark.parametrize("name", LOGS)
@pytest.mark.parametrize("escape", [repr, functools.partial(html.escape, quote=False)])
def test_a_log_in_a_string_or_a_page(name, escape):
    assert hl.metrics(escape(shared(name).read_text()) + "\n").compiles == LOGS[name]


def test_jax_log_compiles():
    metrics = hl.metrics(shared("logs/log_compiles.log"))
    assert reasons(metrics)[:2] == [
        "argument 0: dimension 0 from 17 to 23",
        "argument 0: dimension 0 from 23 to 31",
    ]
    score, refit = metrics.findings
    assert "made anew" in refit.message
    assert all("jax.jit" in finding.advice for finding in (score, refit))
    seconds = metrics.to_frame().set_index("name").value["CompileTime[score]"]
    assert seconds == pytest.approx(0.324633598 + 0.263315678 + 0.249897718)


def test_pt_xla_debug():
    (finding,) = hl.metrics(shared("logs/pt_xla_debug.log")).findings
    assert finding.source == ("/srv/otter/sampler.py", 57)
    assert "inputs grow from 12 to 20" in finding.message
    assert "torch_xla.sync()" in finding.advice


def test_tensorflows_warning():
    (finding,) = hl.metrics(shared("frameworks/tf/retracing_warning.log")).findings
    assert finding.message.startswith("f was traced 6 times")
    assert "reduce_retracing" in finding.advice


def test_executions_and_eager_ops_are_no_recompiles():
    saved = hl.metrics(shared(f"{TORCH}/save_hlo_healthy.txt"))
    assert list(samples(saved)[["CompileTime", "ExecuteTime"]]) == [1, 5]
    eager = hl.metrics(shared("logs/eager_metrics.log"))
    assert "31 compiles, 5,050 executions" in repr(eager)
    for metrics in (saved, eager):
        assert (metrics.findings, metrics.recompiles) == ([], ())


def test_scan_leads_to_metrics():
    assert "hl.metrics" in repr(hl.scan(shared("logs/log_compiles.log")))


@pytest.mark.parametrize(
    ("keys", "cause", "recompiles"),
    [
        ("ab", "user mark_step", 0),
        ("abc", "mark_step in parallel loader at step end", 0),
        ("abcdcdcdcd", "user torch_xla.sync", 0),
        ("abcdef", "user mark_step", 5),
        ("aaaaaab", "user torch_xla.sync", 1),
    ],
)
def test_a_warm_up_is_no_recompile(keys, cause, recompiles):
    assert len(hl.metrics(steps(keys, cause=cause)).recompiles) == recompiles


def test_replicas_with_no_prefix():
    metrics = hl.metrics("".join(analysis("Compilation", key) for key in "aaaabbbb"))
    assert (sum(metrics.compiles.values()), metrics.recompiles) == (8, ())


def test_the_profilers_own_lines():
    log = (
        "pt-xla-profiler: CompileTime too frequent: 21 counts during 11 steps\n"
        "pt-xla-profiler: Op(s) not lowered: aten::_ctc_loss, aten::nonzero,  Please open an issue\n"
    )
    compiles, fallback = hl.metrics(log).findings
    assert "21 compiles in 11 steps" in compiles.message
    assert "aten::_ctc_loss, aten::nonzero" in fallback.message


@pytest.mark.parametrize(
    "wording",
    [
        "WARNING:absl:Compiling step for args ({}).",
        "WARNING:absl:Compiling step (140417529333056) for args ({},).\n"
        "WARNING:absl:Finished XLA compilation of step in 1.{n} sec",
        "Compiling step (14) for 8 devices with args ({},). (num_replicas=8)",
        "WARNING:jax._src.interpreters.pxla:Compiling step for with global shapes and types [{}]. "
        "Argument mapping: (GSPMDSharding({{replicated}}),).\n"
        "WARNING:jax._src.dispatch:Finished XLA compilation of jit(step) in 0.{n} sec",
        # A handler on the root logger prints each message again.
        "WARNING:2025-01-05 10:00:00,123:jax._src.interpreters.pxla:1: Compiling step with global "
        "shapes and types [{0}].\nWARNING:jax:Compiling step with global shapes and types [{0}].\n"
        "Finished XLA compilation of jit(step) in 0.{n} sec\n"
        "WARNING:jax:Finished XLA compilation of jit(step) in 0.{n} sec",
    ],
)
def test_older_wordings_of_jax(wording):
    log = "\n".join(wording.format(f"ShapedArray(float32[{n},8])", n=n) for n in (2, 3))
    metrics = hl.metrics(log)
    assert metrics.compiles == {"step": 2}
    assert reasons(metrics) == ["argument 0: dimension 0 from 2 to 3"]


@pytest.mark.parametrize(
    ("callee", "name"),
    [
        (
            "<function Model.make_predict_function.<locals>.predict_function at 0x7f>",
            "predict_function",
        ),
        ("<bound method Net.call of <__main__.Net object at 0x7f>>", "Net.call"),
        ("<__main__.Net object at 0x7f>", "__main__.Net"),
    ],
)
def test_tensorflows_names_for_a_function(callee, name):
    log = f"5 out of the last 11 calls to {callee} triggered\ntf.function retracing. Tracing is"
    assert hl.metrics(log).compiles == {name: 5}


def test_what_this_jax_logs(caplog):
    @jax.jit
    def loss(weights, batch):
        return jnp.tanh(batch @ weights).sum()

    with caplog.at_level(logging.WARNING), jax.log_compiles():
        for rows in (51, 52):
            jax.grad(loss)(np.ones((3, 2)), jnp.ones((rows, 3)))
        compiles = caplog.text
        with jax.explain_cache_misses():
            loss(np.ones((3, 2)), np.ones((53, 3)))
    forward, backward = reasons(hl.metrics(compiles))
    assert forward == "argument 1: dimension 0 from 51 to 52"
    assert backward.partition(": ")[2] == "dimension 0 from 51 to 52"
    explained = hl.metrics(caplog.text).findings[0]
    assert "at batch, now f32[53,3] and before f32[5" in explained.message
    assert explained.source.file == __file__


@pytest.mark.parametrize(
    ("cause", "severity"), [("user torch_xla.sync", "note"), ("access tensor value", "warning")]
)
def test_a_read_at_each_step_is_only_a_note_if_it_follows_the_sync(cause, severity):
    log = (
        f"Compilation Analysis: Compilation Cause\nCompilation Analysis:   {cause}\n"
        "pt-xla-profiler: TransferFromDeviceTime too frequent: 7 counts during 8 steps\n"
    )
    assert [x.severity for x in hl.metrics(log).findings if "host sync" in x.message] == [severity]
