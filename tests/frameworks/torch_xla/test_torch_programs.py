"""Live PyTorch programs, against torch's own eager results."""

import collections
import copy
import dataclasses
import functools
import inspect
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch_xla
from torch import nn
from torch.utils._pytree import tree_flatten
from torch.utils.checkpoint import checkpoint
from torch_xla import stablehlo
from torch_xla.core import xla_model
from torch_xla.debug import metrics

import hlo_lab as hl
from support import python
from support.tutorials_torch import PROGRAMS, Net

native = torch_xla._XLAC
torch_xla.device()  # Autograd counts the devices once, at the first backward pass.
DEVICES = pytest.mark.parametrize("device", ["cpu", "xla"])


def close(actual, expected, tolerance=1e-5):
    (got, structure), (wanted, own) = tree_flatten(actual), tree_flatten(expected)
    assert structure == own
    for array, tensor in zip(got, wanted, strict=True):
        assert isinstance(array, np.ndarray)
        value = tensor.detach().cpu().numpy() if torch.is_tensor(tensor) else np.asarray(tensor)
        np.testing.assert_allclose(array, value, rtol=tolerance, atol=tolerance, strict=True)


def by_path(module, **options):
    return dict(zip(module.ir.output_paths, hl.run(module, **options).outputs, strict=True))


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if text in line)


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 2))


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_tutorial_gives_its_eager_result(name):
    program = PROGRAMS[name]()
    module = hl.load(program.source, args=program.args)
    for on in ("cpu", "reference"):
        close(hl.run(module, on=on).result, program.expected, program.rtol)
    assert not [finding for finding in hl.check(module) if finding.severity != "note"]
    work = [x for x in module.ir.entry.instructions if x.opcode not in ("parameter", "tuple")]
    assert {Path(x.source.file).name for x in work} == {"tutorials_torch.py"}


@DEVICES
def test_a_model_in_training_has_its_buffers_as_outputs_and_keeps_its_own(device):
    # torch_xla updates the running variance with the biased one, unlike the CPU.
    model, eager, x = mlp().to(device), mlp().to("xla"), torch.randn(5, 3)
    weights = list(model.parameters())
    outputs = by_path(hl.load(model, args=(x.to(device),)))
    close(model[1].running_mean.cpu().numpy(), eager[1].running_mean)
    assert model[1].num_batches_tracked.item() == 0
    assert [(id(x), x.device.type) for x in model.parameters()] == [
        (id(x), device) for x in weights
    ]
    expected = {"": eager(x.to("xla"))} | {f"model[1].{k}": v for k, v in eager[1].named_buffers()}
    close(outputs, {path: expected[path] for path in outputs})
    assert outputs.keys() == expected.keys()


OPTIMIZERS = [functools.partial(torch.optim.SGD, momentum=0.9), torch.optim.AdamW]


@DEVICES
@pytest.mark.parametrize("make", OPTIMIZERS)
@pytest.mark.parametrize("earlier", [0, 2])
def test_a_training_step_gives_the_new_state_and_changes_none(device, make, earlier):
    def trainer(model):
        optimizer = make(model.parameters(), lr=0.01)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)

        def step(x):
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            schedule.step()
            return loss

        return step, optimizer

    model, eager, x = mlp()[::3].to(device), mlp()[::3], torch.randn(5, 3)
    (step, optimizer), (eager_step, eager_optimizer) = trainer(model), trainer(eager)
    for _ in range(earlier):
        step(x.to(device)), eager_step(x)
    torch_xla._XLAC._xla_wait_device_ops([]), metrics.clear_all()
    module = hl.load(step, args=(x.to(device),))
    assert not module.findings
    assert all(module.ir.input_paths)
    assert device == "xla" or metrics.metric_data("ExecuteTime") is None
    outputs = by_path(module)

    assert optimizer.param_groups[0]["lr"] == eager_optimizer.param_groups[0]["lr"]
    assert len(optimizer.state) == len(eager_optimizer.state)
    close(model[0].weight.detach().cpu().numpy(), eager[0].weight)
    assert (model[0].weight.grad is None) == (not earlier)
    close(outputs[""], eager_step(x))
    close(outputs["model[0].weight"], eager[0].weight)
    close(outputs["model[0].weight.grad"], eager[0].weight.grad)
    for key, value in eager_optimizer.state[eager[0].weight].items():
        close(outputs[f"optimizer.state[model[0].weight][{key!r}]"], value)
    step(x.to(device))
    close(model[0].weight.detach().cpu().numpy(), eager[0].weight)


def test_a_backward_op_has_the_line_of_its_forward_op():
    def gradient(w, x):
        hidden = x @ w
        loss = torch.sin(hidden).sum()
        return torch.autograd.grad(loss, w)

    module = hl.load(gradient, args=(torch.ones(3, 2, requires_grad=True), torch.ones(4, 3))).ir
    found = {
        (x.opcode, module.is_backward(module.entry, x), x.source.line)
        for x in module.entry.instructions
        if x.opcode in ("dot", "cosine")
    }
    product, sine = line_of(gradient, "x @ w"), line_of(gradient, "sin(")
    assert found == {("dot", False, product), ("dot", True, product), ("cosine", True, sine)}


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(context, gradient):
        return gradient * 3 * context.saved_tensors[0] ** 2


def test_custom_functions_checkpoints_and_hooks_work_on_the_stand_ins():
    model, seen = nn.Linear(3, 3), {}
    model.register_forward_hook(lambda _, __, y: seen.update(y=y.detach()))
    model.bias.register_hook(lambda gradient: gradient * 2)

    def step(x):
        hidden = checkpoint(model, x, use_reentrant=False, preserve_rng_state=False)
        (hidden * Cube.apply(model.bias)).sum().backward()

    x = torch.randn(2, 3)
    module = hl.load(step, args=(x,))
    assert model.bias.grad is None
    assert not seen
    step(x)
    expected = {"seen['y']": seen["y"], "model.weight.grad": model.weight.grad}
    close(by_path(module), expected | {"model.bias.grad": model.bias.grad})
    assert hl.run(module).result is None


Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass(frozen=True, slots=True)
class Scores:
    logits: torch.Tensor
    parts: dict
    label: str


def test_the_result_has_the_programs_structure():
    def f(x, *, scale, mode="max"):
        return Scores(x * scale, {"pair": Pair(x, x), mode: x.max(0), "none": None}, mode)

    x = torch.randn(2, 3)
    module = hl.load(f, args=(x,), kwargs={"scale": 2.5})
    assert module.ir.output_paths == (
        *(".logits", ".parts['pair'].low", ".parts['pair'].high"),
        *(".parts['max'].values", ".parts['max'].indices"),
    )
    result = hl.run(module, kwargs={"x": -x, "scale": 2.5}).result
    assert (type(result), result.label, result.parts["none"]) == (Scores, "max", None)
    close([result.logits, result.parts["pair"]], [-x * 2.5, Pair(-x, -x)])
    close(result.parts["max"].indices, (-x).argmax(0))


@DEVICES
def test_equal_repeated_and_unused_arguments_stay_apart(device):
    def f(a, b, unused, one, same):
        return a - 2 * b + one - 3 * same

    x = torch.ones(2, device=device)
    scalars = [torch.tensor(1.0, device=device) for _ in range(2)]
    module = hl.load(f, args=(x, x, x, *scalars))
    assert "unused" in module.findings[0].message
    new = (*torch.randn(3, 2), *torch.randn(2))
    close(hl.run(module, args=new).result, f(*new))
    close(hl.run(module, args=[x.numpy() for x in new]).result, f(*new))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (({"x": torch.ones(3)}, 2), r"batch\['x'\] is f32\[2\], but got an array of shape \(3,\)"),
        (({"x": torch.ones(2).double()}, 2), r"\.to\(torch.float32\)"),
        (({"x": torch.ones(2)}, 3), "scale was 2 .* is now 3"),
        (({"x": torch.ones(2)}, 2.0), "scale was 2 .* is now 2.0"),
        (({"y": torch.ones(2)}, 2), r"batch\['x'\], which is now missing"),
        (({"x": torch.ones(2), "y": 1}, 2), r"without batch\['y'\]"),
        (({"x": torch.ones(2)}, 2, 3), "args= has 3"),
    ],
)
def test_new_arguments_that_do_not_fit_are_refused_by_path(args, message):
    module = hl.load(lambda batch, scale: batch["x"] * scale, args=({"x": torch.ones(2)}, 2))
    with pytest.raises(hl.HloLabError, match=message):
        hl.run(module, args=args)


def test_a_model_that_is_an_argument_can_be_another_and_any_other_is_as_loaded():
    first, second, x = mlp().eval(), mlp().eval(), torch.randn(2, 3)
    nn.init.ones_(second[0].weight)
    given = hl.load(lambda model, x: model(x), args=(first, x))
    close(hl.run(given, args=(second, x)).result, second(x))
    with pytest.raises(hl.HloLabError, match=r"training was False"):
        hl.run(given, args=(mlp(), x))
    both = hl.load(lambda model, x: model(x) - first(x), args=(first, x))
    with pytest.raises(hl.HloLabError, match="model is another object"):
        hl.run(both, args=(second, x))
    module, expected = hl.load(first, args=(x,)), first(-x)
    nn.init.zeros_(first[3].weight)
    close(hl.run(module, args=(-x,)).result, expected)


def test_a_step_runs_on_its_models_later_state_unless_gradients_would_add_up():
    def step(model, optimizer, x, clear):
        if clear:
            optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    model, x = nn.Linear(3, 2), torch.randn(4, 3)
    args = (model, torch.optim.SGD(model.parameters(), lr=0.1), x)
    cleared, added = (hl.load(step, args=(*args, clear)) for clear in (True, False))
    step(*args, True)
    outputs = by_path(cleared, args=(*args, True))
    with pytest.raises(hl.HloLabError, match=r"model.weight.grad was None"):
        hl.run(added, args=(*args, False))
    step(*args, True)
    close(outputs["model.weight"], model.weight)


@DEVICES
def test_an_argument_that_is_changed_in_place_is_an_output(device):
    def f(a, b):
        a[0] += 1
        return a + b

    x = torch.zeros(2, device=device)
    module = hl.load(f, args=(x, torch.zeros(2)))
    close(by_path(module), {"": torch.tensor([1.0, 0]), "a": torch.tensor([1.0, 0])})
    close(hl.run(f, args=(x, x)).result, torch.tensor([2.0, 0]))
    with pytest.raises(hl.HloLabError, match="a shares memory with b"):
        hl.run(module, args=(x, x))
    with pytest.raises(hl.HloLabError, match="a shares memory with b"):
        hl.load(f, args=(x, x[:1]))
    assert x.tolist() == [0, 0]


class Counter:
    shared = torch.ones(2)

    def __init__(self):
        self.total, self.calls = torch.zeros(2), 0

    def add(self, x):
        self.total, self.calls = self.total + x, self.calls + 1
        return self.total * self.shared.add_(1)


def test_a_bound_method_changes_neither_its_object_nor_its_class():
    counter = Counter()
    outputs = by_path(hl.load(counter.add, args=(torch.ones(2),)))
    close([outputs[""], outputs["self.total"]], [torch.full((2,), 2.0), torch.ones(2)])
    assert (counter.total.tolist(), counter.calls, Counter.shared.tolist()) == ([0, 0], 0, [1, 1])


@pytest.mark.parametrize(
    "wrap",
    [
        torch_xla.compile,
        functools.partial(torch.compile, backend="openxla"),
        lambda model: torch_xla.compile(lambda input: model(input), full_graph=True),
        lambda model: torch.compile(lambda input: model(input)),
        lambda model: torch.no_grad()(model.forward),
        lambda model: torch.inference_mode()(model.forward),
        lambda model: functools.partial(lambda model, input: model(input), model),
    ],
)
def test_a_wrapper_is_seen_through(wrap):
    model, x = mlp().eval(), torch.randn(2, 3)
    module = hl.load(wrap(model), args=(x,))
    assert {"input", "model[0].weight"} <= set(module.ir.input_paths)
    assert not module.findings
    close(hl.run(module, args=(-x,)).result, model(-x))


def test_a_program_for_the_cpu_stays_in_one_graph():
    def f(x):
        out = torch.zeros(2, 3)
        out[0].copy_(x.to("cpu") + torch.arange(3, device="cpu"))
        out[1] = x.cpu().type(torch.LongTensor) * torch.from_numpy(np.ones(3, np.float32))
        out[out > 2] = -1
        return out.to(torch.device("cpu"))

    x = torch.tensor([0.5, 1.5, 2.5])
    close(hl.run(hl.load(f, args=(x * 0,)), args=(x,)).result, f(x))


def test_a_sync_does_not_cut_the_module():
    def f(x):
        y = x * 2
        torch_xla.sync()
        return y + 1

    module = hl.load(f, args=(torch.ones(2),))
    (note,) = module.findings
    assert (note.code, note.source.line) == ("load.sync", line_of(f, "sync()"))
    close(hl.run(module, args=(torch.zeros(2),)).result, torch.ones(2))


@pytest.mark.parametrize(
    "read",
    [
        lambda y: y.sum().item(),
        lambda y: 4.0 if y.sum() > 0 else 0.0,
        lambda y: sum(y.tolist()),
        lambda y: float(y.detach().cpu().numpy().sum()),
        lambda y: torch.arange(9.0)[y.sum().long()],
    ],
)
def test_a_value_that_is_read_is_reported_and_never_stale(read):
    def f(x, other):
        return other * read(x * 2) + x

    x = torch.ones(2)
    module = hl.load(f, args=(x, x))
    (warning,) = module.findings
    assert (warning.code, warning.source.line) == ("load.read", read.__code__.co_firstlineno)
    close(hl.run(module, args=(x, x)).result, f(x, x))
    with pytest.raises(hl.HloLabError, match=rf"x differs .*:{warning.source.line} "):
        hl.run(module, args=(-x, x))


def test_a_number_that_is_only_returned_is_an_output():
    def f(x):
        return x.sum().item(), {"max": x.max().item(), "x": x + 1}

    module, x = hl.load(f, args=(torch.ones(2),)), torch.tensor([1.0, 3])
    assert not module.findings
    close(hl.run(module, args=(x,)).result, (x.sum(), {"max": x.max(), "x": x + 1}))
    as_array = hl.load(lambda x: (x * 2).cpu().numpy(), args=(x,))
    close(hl.run(as_array, args=(-x,)).result, -2 * x)
    for used in (lambda x: (x, x.sum().item() + 1), lambda x: (x, -x.sum().item())):
        assert [finding.code for finding in hl.load(used, args=(x,)).findings] == ["load.read"]


@pytest.mark.parametrize(
    "f",
    [
        lambda x: F.embedding(x.max(0).indices, x),
        lambda x: x.index_add(0, x[0].argsort(), x),
        lambda x: torch.index_select(x, dim=0, index=x[0].topk(2)[1].long()),
        lambda x: torch.linalg.inv(x + 9 * torch.eye(3)),
        lambda x: torch.distributions.Normal(x, 1.0).log_prob(x * 2),
        lambda x: torch.func.vmap(torch.func.grad(lambda row: row.sin().sum()))(x),
    ],
)
def test_what_needs_no_value_runs_on_new_arguments(f):
    module, x = hl.load(f, args=(torch.ones(3, 3),)), torch.randn(3, 3)
    close(hl.run(module, args=(x,)).result, f(x))


def test_an_op_that_runs_on_the_cpu_is_refused_with_its_line():
    def f(x):
        return torch.unique(x * 2) + 1

    with pytest.raises(hl.HloLabError, match=rf":{line_of(f, 'unique')}, .* aten::_unique2"):
        hl.load(f, args=(torch.ones(3),))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x[x > 0] * 2,
        lambda x: x[x[:, 0] > 0],
        lambda x: torch.nonzero(x > 0),
        lambda x: torch.where(x > 0),
        lambda x: x.masked_select(x[0] > 0).sum(),
        lambda x: ((x[x > 0] - x.sin()[x > 0]) ** 2).mean(),
        lambda x: tuple(x[x > -1].sort(descending=True)),
        lambda x: (lambda y: y[y[:, 1] < 0.5].view(-1))(x[x[:, 0] > -1]),
        lambda x: F.mse_loss(x[x > 0], x.sin()[x > 0]),
        lambda x: x[torch.nonzero(x[:, 0] > 0).squeeze(1)][:, 1:].log_softmax(1).max(0).values,
        lambda x: torch.autograd.grad(x[x > 0].sqrt().mean(), x),
        lambda x: torch.autograd.grad(F.cross_entropy(x[x[:, 0] > 0], x.argmin(1)[x[:, 0] > 0]), x),
    ],
)
def test_a_dynamic_result_has_its_real_size(f):
    torch.manual_seed(1)
    module = hl.load(f, args=(torch.ones(4, 3, requires_grad=True),))
    x = torch.randn(4, 3, requires_grad=True)
    for on in ("cpu", "reference"):
        close(hl.run(module, args=(x,), on=on).result, f(x))
    findings = [*hl.check(module), *hl.trace(module, args=(x,)).findings]
    assert {finding.severity for finding in findings} <= {"note"}


def test_an_op_that_would_take_the_bound_for_the_size_is_refused():
    with pytest.raises(hl.HloLabError, match="no correct roll"):
        hl.load(lambda x: x[x > 0].roll(1), args=(torch.ones(3),))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x / len(x[x > 0]),
        lambda x: x / x[x > 0].shape[0],
        lambda x: x * 2 if x[x > 0].numel() else x,
        lambda x: x * int(x[x > 0].size(0)),
    ],
)
def test_a_dynamic_size_that_is_read_is_never_stale(f):
    x = torch.tensor([1.0, -1, 2])
    module = hl.load(f, args=(x,))
    close(hl.run(module).result, f(x))
    with pytest.raises(hl.HloLabError, match="x differs"):
        hl.run(module, args=(-x,))


def test_dropout_draws_what_torch_xla_would_and_leaves_the_generators():
    def draws(between):
        torch.manual_seed(3), torch_xla.manual_seed(3)
        first = torch.rand(2, device="xla")
        result = between(torch.ones(64, device="xla"))
        second = torch.rand(2, device="xla")
        torch_xla.sync()
        return result, torch.cat([first, second, torch.rand(2, device="xla")]).cpu(), torch.rand(2)

    module, *after = draws(lambda x: hl.load(nn.Dropout(), args=(x,)))
    assert all(map(torch.equal, after, draws(lambda x: None)[1:]))
    assert "rng_seed" in module.ir.input_paths
    close(hl.run(module).result, draws(nn.Dropout())[0])


def test_nothing_is_left_behind_even_by_a_program_that_fails():
    def settings():
        flags = native._get_ir_debug(), native._get_xla_all_numbers_special_scalars()
        return flags, dict(os.environ), native._xla_step_marker, torch.get_default_device()

    def fails(x):
        hidden = model(x)
        return hidden + torch.ones(7)

    model, ran = mlp(), []
    torch_xla.sync()
    before, pending = settings(), torch.ones(2, 3, device="xla") * 3
    xla_model.add_step_closure(ran.append, (1,))
    hl.load(torch_xla.compile(model), args=(pending,))
    with pytest.raises(hl.HloLabError, match=f":{line_of(fails, 'ones(7)')}") as kept:
        hl.load(fails, args=(pending,))
    assert (settings(), ran, model[0].weight.is_cpu) == (before, [], True)
    assert native._check_tensor_need_materialization([pending]) == [True]
    pending.cpu()
    metrics.clear_all()
    torch_xla.sync(wait=True)
    assert kept
    assert metrics.metric_data("ExecuteTime") is None


def test_lazy_tensors_keep_their_graph_and_name_the_callers_weights():
    model, x = mlp().eval().to("xla"), torch.randn(2, 3).to("xla")
    y = model(x)
    module = hl.load({"y": y, "sum": [y.sum()]})
    assert {"x", "model[0].weight", "model[1].running_var"} <= set(module.ir.input_paths)
    result = hl.run(module).result
    close(hl.run(y).result, result["y"])
    close(result, {"y": y, "sum": [y.sum()]})
    with pytest.raises(hl.HloLabError, match="already computed"):
        hl.load(x)
    with pytest.raises(hl.HloLabError, match="is on cpu"):
        hl.load(torch.ones(2))


def test_an_exported_program_has_its_examples_its_state_and_its_lines():
    model, x = Net(), torch.randn(2, 1, 12, 12)
    model.dropout.eval()
    batch = {"x": {0: torch.export.Dim("batch")}}
    exported = torch.export.export(copy.deepcopy(model), (x,), dynamic_shapes=batch)
    module = hl.load(exported)
    outputs = by_path(module)
    close([outputs[""], outputs["model.norm.running_mean"]], [model(x), model.norm.running_mean])
    assert not exported.state_dict["norm.running_mean"].any()
    lines = {x.source.line for x in module.instructions if x.opcode == "dot"}
    assert lines == {line_of(Net, "fc1(x)"), line_of(Net, "fc2(x)")}
    more = torch.randn(3, 1, 12, 12)
    close(hl.run(exported, args=(more,)).result, model(more))


class Mixed(nn.Linear):
    def forward(self, batch, scale, unused, y):
        logits = super().forward(batch["x"]) * scale + torch.arange(2)
        return {"logits": logits, "rest": (y.max(), [y + batch["more"][1]])}


def test_a_program_that_torch_xla_has_saved_or_converted(tmp_path):
    def arguments():
        batch = {"x": torch.randn(4, 3), "more": [torch.ones(1), torch.randn(2)]}
        return batch, 3, torch.ones(5), torch.randn(2)

    model, args = Mixed(3, 2), arguments()
    converted = stablehlo.exported_program_to_stablehlo(torch.export.export(model, arguments()))
    converted.save(tmp_path)
    for source in (tmp_path, converted):
        close(hl.run(source, args=args).result, model(*args))
    with pytest.raises(hl.HloLabError, match="already compiled"):
        hl.load(lambda *args: converted(*args), args=args)


def test_an_exported_program_with_a_dynamic_size_and_keywords():
    class Positive(nn.Module):
        def forward(self, x, *, scale):
            return x[x > 0] * scale

    x, scale = torch.tensor([1.0, -1, 2]), torch.tensor(3.0)
    module = hl.load(torch.export.export(Positive(), (x,), {"scale": scale}))
    close(hl.run(module, args=(-x,), kwargs={"scale": -scale}).result, torch.tensor([-3.0]))


def test_torch_xlas_own_gru_which_is_a_scan():
    model, x = nn.GRU(3, 4), torch.randn(3, 1, 3)
    module = hl.load(model, args=(x,))
    close(hl.run(module, args=(-x,)).result, nn.GRU._orig.forward(model, -x))


def test_a_generator_is_drawn_from_and_left_as_it_was():
    def f(x):
        return x + torch.randn(2, generator=generator)

    generator = torch.Generator().manual_seed(0)
    close(hl.run(f, args=(torch.ones(2),)).result, f(torch.ones(2)))


def test_equal_looking_reads_have_their_own_values():
    def f(a, b):
        return a * (a + 2).item() * (b + 2).item() * (a + 3).item() * (a + 3.5).item()

    args = torch.tensor(1.0), torch.tensor(5.0)
    close(hl.run(f, args=args).result, f(*args))


def test_torchscript_is_refused():
    with pytest.raises(hl.HloLabError, match="m is TorchScript"):
        hl.load(lambda m, x: m(x), args=(torch.jit.script(nn.Linear(2, 2)), torch.ones(2)))


def test_autocast_for_the_cpu_is_kept():
    def f(x):
        with torch.autocast("cpu", torch.bfloat16):
            return F.linear(x, x)

    assert hl.run(f, args=(torch.ones(2, 2),)).result.dtype.name == "bfloat16"


@DEVICES
def test_a_tensor_of_any_kind_is_an_input(device):
    def echo(element_type, tensor):
        text = f"HloModule m\nENTRY e {{ ROOT x = {element_type}[2,2] parameter(0) }}"
        return hl.run(text, [tensor], on="reference").outputs[0].tolist()

    x = torch.tensor([[1.0, 2], [3, 4]], device=device, requires_grad=True)
    assert echo("f32", (x * 1).T) == [[1, 3], [2, 4]]
    assert echo("f32", list(x)) == echo("bf16", x.bfloat16()) == x.tolist()
    assert echo("f8e4m3fn", x.cpu().to(torch.float8_e4m3fn)) == x.tolist()
    assert echo("c64", (x.cpu() * 1j).conj()) == [[-1j, -2j], [-3j, -4j]]


def test_a_sharded_model_keeps_its_shardings():
    code = """
import numpy as np, torch, torch_xla.runtime, hlo_lab as hl
from torch_xla.distributed import spmd
torch_xla.runtime.use_spmd()
model, x = torch.nn.Linear(4, 4), torch.randn(2, 4)
expected = model(x).detach().numpy()
spmd.mark_sharding(model.to("xla").weight, spmd.Mesh([0, 1], (2, 1)), (0, 1))
module = hl.load(model, args=(x.to("xla"),))
np.testing.assert_allclose(hl.run(module).result, expected, atol=1e-6)
print(module.ir.entry.parameters[module.ir.input_paths.index("model.weight")].attributes["sharding"])
"""
    assert "devices=[2,1]" in python(code, env={**os.environ, "CPU_NUM_DEVICES": "2"})


def test_a_jax_function_takes_tensors_too():
    import jax
    import jax.numpy as jnp

    for f in (lambda x: jnp.sin(x), jax.jit(lambda x: jnp.sin(x))):
        x = torch.ones(2, requires_grad=True)
        close(hl.run(f, args=(x,)).result, x.sin())
