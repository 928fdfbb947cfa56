"""The live recorder, on real PyTorch/XLA. Each test has its own shapes, since the cache is shared."""

import inspect
import os
import threading

import pytest
import torch
import torch_xla
import torch_xla.debug.metrics as met
from torch_xla.distributed.parallel_loader import MpDeviceLoader

import hlo_lab as hl
from support import python


def line_of(function, words):
    rows, first = inspect.getsourcelines(function)
    return __file__, first + next(n for n, row in enumerate(rows) if words in row)


def total(recorder, name):
    return recorder.to_frame().query("name == @name").iloc[-1]


def train(hidden, sizes, *, reads_early=False, has_loader=False):
    device, layers = torch_xla.device(), [torch.nn.Linear(4, hidden), torch.nn.Linear(hidden, 3)]
    model = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1]).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    batches = [(torch.randn(n, 4), torch.zeros(n, dtype=torch.long)) for n in sizes]
    for x, y in MpDeviceLoader(batches, device) if has_loader else batches:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x.to(device)), y.to(device))
        if reads_early:
            float(loss.detach())
        loss.backward()
        optimizer.step()
        if not has_loader:
            torch_xla.sync()
            loss.item()
    model(torch.ones(9, 4).to(device)).argmax(1).cpu()


@pytest.mark.parametrize(("hidden", "has_loader"), [(5, False), (6, True)])
def test_a_healthy_loop_is_counted_and_raises_no_alarm(hidden, has_loader):
    met.clear_all()
    with hl.metrics() as recorder:
        train(hidden, [8] * 5, has_loader=has_loader)
    assert (recorder.findings, recorder.recompiles) == ([], ())
    assert sum(recorder.compiles.values()) == met.metric_data("CompileTime")[0] == 3
    assert total(recorder, "ExecuteTime").samples == met.metric_data("ExecuteTime")[0]
    assert total(recorder, "CompileTime").value == pytest.approx(
        met.metric_data("CompileTime")[1] / 1e9
    )


def test_a_batch_that_grows():
    with hl.metrics() as recorder:
        train(7, [10, 11, 12, 13])
    (finding,) = recorder.findings
    assert finding.code == "metrics.compile-every-step"
    assert finding.source == line_of(train, "torch_xla.sync()")
    assert "drop_last" in finding.advice
    assert [recompile.reason for recompile in recorder.recompiles] == [
        f"input s64[{n + 1}], input f32[{n + 1},4]: dimension 0 from {n} to {n + 1}"
        for n in (10, 11, 12)
    ]


def test_a_short_last_batch_is_the_only_recompile():
    with hl.metrics() as recorder:
        train(14, [8, 8, 8, 8, 2])
    assert [x.reason.rpartition(": ")[2] for x in recorder.recompiles] == [
        "dimension 0 from 8 to 2"
    ]


def test_a_read_that_cuts_each_step():
    with hl.metrics() as recorder:
        train(9, [8] * 4, reads_early=True)
    (finding,) = recorder.findings
    assert (finding.code, finding.source) == ("metrics.host-sync", line_of(train, "float(loss"))


def test_a_graph_that_grows_for_want_of_a_sync():
    x = torch.ones(15).to(torch_xla.device())
    with hl.metrics() as recorder:
        for _ in range(4):
            x = (x * 2).cos()
            assert x.sum() < 100
    (finding,) = recorder.findings
    assert "2 ops added (aten::mul, aten::cos)" in finding.message
    assert finding.quote == "assert x.sum() < 100"
    assert "torch_xla.sync()" in finding.advice


def test_a_fallback_has_its_line_and_survives_a_clear():
    with hl.metrics() as recorder:
        for _ in range(3):
            torch.unique((torch.arange(16.0).to(torch_xla.device()) * 3).sin())
            met.clear_all()
    (finding,) = recorder.findings
    assert "aten::_unique2 (3 times)" in finding.message
    assert finding.quote.startswith("torch.unique(")


def test_the_compiles_of_a_fallback_are_not_taken_for_reads():
    with hl.metrics() as recorder:
        for size in range(21, 25):
            torch.unique((torch.ones(size).to(torch_xla.device()) * 3).sin())
    assert [name.partition(" at ")[0] for name in recorder.compiles] == ["fallback"]
    assert "reading a tensor" not in str(recorder)


def test_a_warm_step():
    def step(rows):
        y = torch.randn(rows).to(torch_xla.device()).exp().sum()
        torch_xla.sync()
        return y

    torch_xla.sync()
    step(17)
    with hl.metrics() as recorder:
        step(17)
        step(18)
    assert [x.reason for x in recorder.recompiles] == ["input f32[18]: dimension 0 from 17 to 18"]


def test_dynamo_compiles_the_same_with_a_recorder():
    compiled = torch.compile(lambda x: (x.cos() + x).sum(), backend="openxla", dynamic=False)
    with hl.metrics() as recorder:
        for rows in (19, 19, 20, 21):
            assert compiled(torch.zeros(rows).to(torch_xla.device())).item() == rows
    assert recorder.recompiles[-1].reason == "input f32[21]: dimension 0 from 20 to 21"


def test_loading_is_not_the_users_compile():
    with hl.metrics() as recorder:
        for rows in (22, 23, 24):
            hl.load(torch.nn.Linear(4, 4), args=(torch.ones(rows, 4),))
    assert (recorder.compiles, recorder.findings) == ({}, [])


def test_all_is_put_back_in_whatever_order_recorders_stop():
    def state():
        return dict(vars(torch.Tensor)), dict(vars(torch_xla._XLAC)), threading.active_count()

    before = state()
    first, second = hl.metrics(), hl.metrics()
    first.stop()
    torch.ones(25).to(torch_xla.device()).sinh().cpu()
    second.stop()
    assert state() == before
    assert (sum(first.compiles.values()), sum(second.compiles.values())) == (0, 1)


def test_an_import_in_the_block_and_the_log_of_the_same_run(tmp_path):
    (tmp_path / "run.py").write_text("""
import os, sys, hlo_lab as hl
os.dup2(os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT), 2)
with hl.metrics() as recorder:
    import torch, torch_xla
    assert not torch_xla._XLAC._xla_runtime_is_initialized()
    for rows in (2, 3, 4):
        y = torch.ones(rows).to(torch_xla.device()).tanh().sum()
        torch_xla.sync()
print(recorder.compiles)
""")
    script, log = str(tmp_path / "run.py"), tmp_path / "run.log"
    printed = python(
        f"import runpy, sys; sys.argv = ['', {str(log)!r}]; runpy.run_path({script!r})",
        env=os.environ | {"PT_XLA_DEBUG": "1", "XLA_SAVE_TENSORS_FILE": str(tmp_path / "saved")},
    )
    expected = {"sync at run.py:9": 3}
    assert str(expected) in printed
    assert hl.metrics(log).compiles == expected
    saved = hl.metrics(next(tmp_path.glob("saved*")))
    assert saved.compiles == expected
    assert saved.recompiles[0].reason == "input f32[3]: dimension 0 from 2 to 3"
