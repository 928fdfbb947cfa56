"""Profiles and memory of PyTorch/XLA programs."""

import pytest
import torch
import torch_xla
import torch_xla.debug.profiler as xp

import hlo_lab as hl
from support import python
from support.profiles import line_of, share_with_lines
from support.tutorials_torch import PROGRAMS


def step(x):
    y = x @ x
    return torch.tanh(y)


PRODUCT = line_of(step, "x @ x")


def ones(side):
    x = torch.ones(side, side).to(torch_xla.device())
    torch_xla.sync(wait=True)
    return x


def test_a_block_has_its_ops_its_compile_and_its_lines():
    x = ones(768)
    with hl.profile() as profile:
        for _ in range(3):
            y = step(x)  # noqa: F841 (only a live tensor is computed)
            torch_xla.sync()
    first = profile.ops.iloc[0]
    assert (profile.name, first["opcode"], first["count"]) == ("PyTorch/XLA", "dot", 3)
    assert first["source"] == PRODUCT
    assert "y = x @ x" in str(profile)
    assert "on 1 compile" in str(profile)
    assert "lazy tensor" not in str(profile)
    assert not torch_xla._XLAC._get_ir_debug()


def test_a_graph_that_was_compiled_without_lines_says_how_to_get_them():
    x = ones(10)
    step(x).cpu()
    with hl.profile() as profile:
        step(x).cpu()
    assert profile.ops["source"].isna().all()
    assert "XLA_HLO_DEBUG=1" in str(profile)


def test_a_backward_pass_is_not_taken_for_the_optimisers_step():
    def train(model, optimizer, x):
        model(x).square().sum().backward()
        optimizer.step()

    model = torch.nn.Conv2d(8, 8, 3).to(torch_xla.device())
    x = torch.ones(4, 8, 16, 16).to(torch_xla.device())
    with hl.profile() as profile:
        train(model, torch.optim.SGD(model.parameters(), 0.1), x)
        torch_xla.sync()
    convolutions = profile.ops[profile.ops["opcode"] == "convolution"]
    assert len(convolutions) == 2
    assert line_of(train, "step()") not in set(convolutions["source"])
    assert convolutions["scope"].str.contains("backward").sum() == 1


def test_lazy_work_is_left_pending_and_told_of():
    x = ones(8)
    with hl.profile() as first:
        y = step(x)
    assert torch_xla._XLAC._check_tensor_need_materialization([y]) == [True]
    assert "not yet computed 1 lazy tensor when the block ended" in str(first)
    with hl.profile() as second:
        torch_xla.sync()
    assert "not yet computed 1 lazy tensor when the block began" in str(second)
    assert not second.ops.empty


def test_the_profiler_stops_after_an_error_and_respects_the_users_own(tmp_path):
    with pytest.raises(KeyboardInterrupt), hl.profile():
        raise KeyboardInterrupt
    assert not torch_xla._XLAC._get_ir_debug()
    xp.start_trace(tmp_path)
    with pytest.raises(hl.HloLabError, match="recording already"), hl.profile():
        pass
    step(ones(9)).cpu()
    xp.stop_trace()
    assert "dot" in set(hl.load_profile(tmp_path).ops["opcode"])


def test_a_block_has_both_torch_and_jax():
    import jax

    x, square = ones(64), jax.jit(lambda x: x @ x)
    with hl.profile() as profile:
        step(x).cpu()
        square(jax.numpy.ones((64, 64)))
    assert profile.name == "JAX and PyTorch/XLA"
    assert set(profile.ops["device"]) == {"JAX/CPU:0", "PyTorch/XLA/CPU:0"}


def test_a_block_imports_no_other_framework_and_opens_no_device():
    code = """import sys, torch_xla, hlo_lab as hl
with hl.profile() as profile:
    pass
print(profile.name, "jax" in sys.modules, torch_xla._XLAC._xla_runtime_is_initialized())"""
    assert python(code) == "PyTorch/XLA False False"


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_time_of_a_tutorial_has_the_users_lines(name):
    assert share_with_lines(PROGRAMS[name]()) >= 0.95


def test_memory_has_paths_and_torchs_own_advice():
    model = torch.nn.Sequential(
        torch.nn.Linear(16, 1024), torch.nn.Tanh(), torch.nn.Linear(1024, 1)
    )

    def loss(model, x, *, power):
        y = model[:2](x)
        return (torch.sort(y**power).values * torch.sort(y + 1).values).sum()

    found = hl.memory(loss, args=(model, torch.ones(1024, 16)), kwargs={"power": 2})
    sizes = dict(zip(found.buffers["path"], found.buffers["bytes"], strict=True))
    assert (sizes["model[0].weight"], sizes["x"]) == (4 * 16 * 1024, 4 * 16 * 1024)
    assert line_of(loss, "torch.sort") in found.advice[0]
    assert "torch_xla.utils.checkpoint" in found.advice[0]
