"""Ops that torch_xla lacks, gets wrong or aborts on, against torch's own eager results."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch_xla
from torch import nn
from torch.nn.utils import parametrizations, rnn

import hlo_lab as hl
from support.tutorials_torch import training_step

torch_xla.device()  # Autograd counts the devices once, at the first backward pass.
INDICES = torch.tensor([2, 0, 1, 1])


def assert_as_eager(f):
    """Checks the result and the gradient on new data, and returns the findings."""

    def both(x):
        y = f(x)
        return (y, *torch.autograd.grad(y.sin().sum(), x)) if y.requires_grad else (y,)

    torch.manual_seed(0)
    first, x = (torch.randn(2, 3, 4, 4, requires_grad=True) for _ in range(2))
    module = hl.load(both, args=(first,))
    result = hl.run(module, args=(x,), on="reference").result
    for ours, theirs in zip(result, both(x), strict=True):
        np.testing.assert_allclose(ours, theirs.detach().numpy(), 1e-4, 1e-4, strict=True)
    return {(x.code, x.severity, x.source.line) for x in module.findings}


@pytest.mark.parametrize(
    "f",
    [
        parametrizations.weight_norm(nn.Linear(4, 2)).forward,
        parametrizations.spectral_norm(nn.Linear(4, 2)).eval().forward,
        lambda x: F.adaptive_avg_pool2d(x, (3, 7)),
        lambda x: F.interpolate(x, scale_factor=2.0, mode="bilinear"),
        lambda x: F.interpolate(x, size=5, mode="bicubic"),
        lambda x: F.interpolate(x[0], size=7, mode="linear"),
        lambda x: F.grid_sample(x, x[..., :2].tanh(), align_corners=False),
        lambda x: F.fold(F.unfold(x, 2), 4, 2),
        lambda x: F.glu(x),
        lambda x: x[1:].mT.unfold(2, 2, 1).unfold(-2, 2, 2),
        lambda x: F.huber_loss(x, x.cos()),
        lambda x: F.embedding_bag(INDICES.view(2, 2), x[0, 0]),
        lambda x: F.embedding_bag(INDICES, x[0, 0], torch.tensor([0, 3, 3]), mode="sum"),
        lambda x: torch.addmm(x[0, 0], x[0, 1], x[0, 2], beta=2, alpha=3),
        lambda x: torch.logaddexp(x, x.exp2()),
        lambda x: torch.view_as_real(torch.polar(x.detach().abs(), x.detach())),
        lambda x: torch.isin(x.argmax(1), INDICES[:2]),
    ],
)
def test_an_op_that_torch_xla_runs_on_the_cpu_is_decomposed_with_a_note(f):
    assert [x[:2] for x in assert_as_eager(f)] == [("load.decomposed", "note")]


@pytest.mark.parametrize(
    "f",
    [
        lambda x: F.elu(x),
        lambda x: F.selu(x),
        lambda x: (x > 0).cumsum(-1),
        lambda x: x.norm(math.inf, dim=1),
        lambda x: x.amax(),
        lambda x: x.diagonal(),
        lambda x: torch.linalg.svdvals(x.detach()).sum(-1),
        lambda x: F.interpolate(x, scale_factor=1.7),
        lambda x: F.avg_pool2d(x.detach(), 3, 1, 1, False, False, 2),
        lambda x: F.cross_entropy(x[0, 0, 0], INDICES[0]),
    ],
)
def test_an_op_that_torch_xla_gets_wrong_is_right_with_a_warning_at_its_line(f):
    assert assert_as_eager(f) == {("load.decomposed", "warning", f.__code__.co_firstlineno)}


@pytest.mark.parametrize(
    "f",
    [
        lambda x: F.elu(x * 2, inplace=True),
        lambda x: F.adaptive_avg_pool2d(x, 2),
        lambda x: x.norm(dim=1) + x.amax(1),
        lambda x: F.max_pool2d(x.detach(), 2, return_indices=True)[1],
        lambda x: (x[0, 0] * 2).fill_diagonal_(9),
        lambda x: x.detach()[:0].roll(1, 0),
        lambda x: x[0, 0][tuple(torch.triu_indices(4, 4))],
    ],
)
def test_other_calls_have_no_finding(f):
    assert {code for code, *_ in assert_as_eager(f)} <= {"load.unused-arguments"}


def test_torchs_kernels_are_put_back():
    before = torch._C._dispatch_dump_table("aten::vdot")
    hl.load(torch.vdot, args=(torch.ones(2), torch.ones(2)))
    assert torch._C._dispatch_dump_table("aten::vdot") == before


@pytest.mark.parametrize(
    "f",
    [
        lambda x: torch.einsum("ijk,kj->i", x[0, 0], x[0, 0]),
        lambda x: torch.einsum("ij,jk->ik", x[0, 0, :3], x[0, 0, :3]),
        lambda x: F.max_pool2d(x, 2, 0),
        lambda x: F.max_pool2d(x, 9),
        lambda x: F.avg_pool2d(x, 0),
        lambda x: F.adaptive_max_pool2d(x, (-1, 0)),
        lambda x: F.pixel_shuffle(x, 0),
        lambda x: F.glu(x, 7),
        lambda x: x[1:].as_strided((2, 2), (1, 2)),
        lambda x: x + torch.arange(0, math.inf),
    ],
)
def test_a_mistake_is_an_error_at_its_line(f):
    with pytest.raises(hl.HloLabError, match=f":{f.__code__.co_firstlineno}"):
        hl.load(f, args=(torch.ones(2, 3, 4, 4),))


@pytest.mark.parametrize(
    "make",
    [
        lambda weights: torch.optim.SGD(weights, lr=0.1, momentum=0.9),
        lambda weights: torch.optim.Adam(weights, lr=0.1),
        lambda weights: torch.optim.AdamW(weights, lr=0.1, fused=True),
    ],
)
def test_one_module_gives_the_weights_of_each_later_step(make):
    program = training_step()
    model, _, x, y = program.args
    optimizer = make(model.parameters())
    settings = copy.copy(optimizer.param_groups[0])
    for step in range(4):
        if step < 2:  # The first step makes the optimiser's state.
            module = hl.load(program.source, args=(model, optimizer, x, y))
        args = (model, optimizer, torch.randn_like(x), torch.randint_like(y, 3))
        outputs = dict(zip(module.ir.output_paths, hl.run(module, args=args).outputs, strict=True))
        assert optimizer.param_groups[0] == settings
        old = model[1].weight.detach().clone()
        program.source(*args)
        assert not torch.allclose(old, model[1].weight, atol=1e-3)
        for number in (1, 3):
            for name, weight in model[number].named_parameters():
                actual = outputs[f"model[{number}].{name}"]
                np.testing.assert_allclose(actual, weight.detach().numpy(), atol=1e-5)


def test_a_count_that_is_only_returned_is_an_output():
    module = hl.load(lambda x: (x > 0).sum(0, keepdim=True).item(), args=(torch.ones(3),))
    result = hl.run(module, args=(torch.tensor([1.0, -1, 1]),)).result
    np.testing.assert_array_equal(result, np.array(2), strict=True)


def test_a_value_that_torch_reads_under_a_return_is_never_stale():
    def step(weight, optimizer):
        weight.sum().backward()
        return optimizer.step()

    weight = nn.Parameter(torch.ones(2))
    args = (weight, torch.optim.Adagrad([weight], lr_decay=0.5))
    step(*args)
    module = hl.load(step, args=args)
    step(*args)
    with pytest.raises(hl.HloLabError, match=r"\['step'\] differs"):
        hl.run(module, args=args)


def test_a_transformer_runs_on_another_mask():
    layer = nn.TransformerEncoderLayer(4, 2, 4)
    model, x = nn.TransformerEncoder(layer, 1, None, False).eval(), torch.randn(3, 1, 4)
    mask = nn.Transformer.generate_square_subsequent_mask(3)
    result = hl.run(hl.load(model, args=(x, mask)), args=(x, mask.T)).result
    np.testing.assert_allclose(result, model(x, mask.T).detach(), atol=1e-5)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.RNN])
def test_a_packed_sequence_holds_for_its_lengths(kind):
    def f(x, lengths):
        y, _ = model(rnn.pack_padded_sequence(x, lengths.cpu(), enforce_sorted=False))
        y, counts = rnn.pad_packed_sequence(y)
        return y, counts, *torch.autograd.grad(y.sum(), model.weight_hh_l0)

    model, x, lengths = kind(4, 3), torch.randn(3, 2, 4), torch.tensor([2, 3])
    module = hl.load(f, args=(-x, lengths))
    for ours, theirs in zip(hl.run(module, args=(x, lengths)).result, f(x, lengths), strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), atol=1e-5)
    with pytest.raises(hl.HloLabError, match="lengths differs"):
        hl.run(module, args=(x, lengths - 1))
