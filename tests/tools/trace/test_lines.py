"""A trace, a check and a cost in the names and lines of the user's program."""

import inspect
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.ad_checkpoint import checkpoint_name

import hlo_lab as hl
from hlo_lab.report.text import to_json
from tests.support import shared

X = np.array([3, -1, 2], np.float32)


def line_of(function, code):
    rows, first = inspect.getsourcelines(function)
    return f"test_lines.py:{first + next(n for n, row in enumerate(rows) if code in row)}"


def last(values):
    return list(values.values())[-1].tolist()


def doubled(x):
    return x * 2


def net(x):
    up = jnp.sort(x)
    down = jnp.sort(-x)
    with jax.named_scope("head"), jax.named_scope("inner"):
        mixed = checkpoint_name(up * down, "mixed")

    twice = doubled(mixed)
    return {"y": twice}


@pytest.fixture(scope="module")
def trace():
    return hl.trace(net, args=(X,))


def test_a_shared_helper_gives_each_line_its_own_values(trace):
    for code, expected in (("up =", [-1, 2, 3]), ("down =", [-3, -2, 1])):
        values = trace.at(line_of(net, code))
        sorts = [x.tolist() for name, x in values.items() if trace.module[name].opcode == "sort"]
        assert (sorts, last(values)) == ([expected], expected)


def test_each_form_of_a_place(trace):
    root = trace.module.entry.root
    for place in (root.source, str(root.source), "trace/" + line_of(doubled, "* 2")):
        assert last(trace.at(place)) == [6, -8, 6]
    assert last(trace.at(line_of(net, "twice ="))) == [6, -8, 6]
    for place in ("head", "head/inner", "mixed"):
        assert last(trace.at(place)) == [3, -4, 3]
    assert "custom-call" not in trace.module.to_text()


def test_a_scope_under_a_gradient():
    trace = hl.trace(jax.value_and_grad(lambda x: net(x)["y"].sum()), args=(X,))
    assert [3, -4, 3] in [x.tolist() for x in trace.at("head/inner").values()]
    assert [x.tolist() for x in trace.at("mixed").values()] == [[3, -4, 3]]


def test_a_miss_names_what_is_near(trace):
    for place, words in (
        (
            line_of(net, "named_scope"),
            f"nearest.*{line_of(net, 'down =')}, {line_of(net, 'mixed =')}",
        ),
        ("lines.py:3", "Its lines are in .*test_lines.py"),
        ("haed", "Did you mean head"),
        (42, "takes a line"),
    ):
        with pytest.raises(hl.HloLabError, match=words):
            trace.at(place)


def test_inputs_and_outputs_have_their_paths(trace):
    assert trace.result["y"].tolist() == [6, -8, 6]
    assert "result['y']" in str(trace)
    assert trace.to_frame().path.dropna().tolist() == ["x", "result['y']"]
    (finding,) = hl.trace(lambda p: p["w"] + 1, args=({"w": X * np.nan},)).findings
    assert "p['w']" in finding.message
    assert finding.source.file == __file__


def loss(x):
    safe = jnp.linalg.norm(x + 1)
    unsafe = jnp.linalg.norm(x)
    return safe + unsafe


def test_a_finding_leads_with_the_line_of_the_call_at_fault(tmp_path):
    trace = hl.trace(jax.grad(loss), args=(0 * X,))
    found, place, code = trace.first_nan, line_of(loss, "unsafe ="), "unsafe = jnp.linalg.norm(x)"
    assert str(found).startswith(f"{found.source}: warning[trace.nan]")
    assert str(found.source).endswith(place)
    assert "backward pass" in found.message
    assert "backward pass" not in trace.first_inf.message
    forms = (
        str(trace),
        trace.save(tmp_path / "t.html").read_text(),
        json.dumps(to_json(trace._blocks())),
        trace.findings.to_frame().to_csv(),
    )
    assert all(place in form and code in form for form in forms)


def test_the_cost_of_a_shared_helper_is_shared_out():
    flops = hl.cost(loss, args=(X,)).by("source").flops
    safe, unsafe = (
        flops[flops.index.str.endswith(line_of(loss, x), na=False)].item()
        for x in (" safe =", "unsafe =")
    )
    assert (safe, unsafe) == (unsafe + 3, 5)


def test_a_diff_and_an_explanation_name_the_line():
    before, after = hl.load(doubled, args=(X,)), hl.load(lambda x: x, args=(X,))
    place = line_of(doubled, "* 2")
    assert place in str(hl.diff(before, after))
    assert place in str(hl.explain(before.entry.root))


def test_a_healthy_program_has_no_findings():
    assert not hl.check(lambda x: jax.lax.fori_loop(0, 3, lambda _, v: v * 2, x), args=(X,))


@pytest.mark.parametrize(
    "case", ["tf/cases/where.hlo", "tf/cases/eigh.optimized_hlo", "torch/cases/svd.hlo"]
)
def test_what_a_framework_does_on_purpose_is_no_warning(case):
    path = shared(f"frameworks/{case}")
    module, arrays = hl.load(path), np.load(path.with_suffix(".npz"))
    trace = hl.trace(module, [arrays[f"in{n}"] for n in range(len(module.entry.parameters))])
    assert [x for x in trace.findings if x.severity != "note"] == []


@pytest.mark.acceptance
def test_a_solve_reports_only_the_users_own_indices():
    diffrax = pytest.importorskip("diffrax")

    def solve(rates, index):
        term = diffrax.ODETerm(lambda t, y, _: -rates[index] * y)
        saveat = diffrax.SaveAt(ts=jnp.array([0.5, 1.0]))
        solver = diffrax.Euler()
        return diffrax.diffeqsolve(term, solver, 0, 1, 0.5, 1.0, saveat=saveat, max_steps=4).ys[-1]

    m = hl.load(jax.grad(solve), args=(jnp.ones(2), jnp.int32(1)))
    assert not [x for x in hl.trace(m).findings if x.severity != "note"]
    found = hl.trace(m, args=(jnp.ones(2), jnp.int32(2))).findings
    (place,) = {str(x.source) for x in found if x.code.startswith("index.")}
    assert place.endswith(line_of(solve, "term ="))


def test_only_an_index_of_the_users_is_reported():
    def f(x):
        kept = jnp.nonzero(x > 0, size=2), jnp.unique(x, size=3)
        return kept, jnp.cumsum(jax.ops.segment_sum(x, jnp.array([0, 1, 5]), 2))

    (found,) = hl.trace(f, args=(X,)).findings
    assert "segment_sum" in found.quote


def test_the_parts_of_a_compiled_cumulative_sum_have_its_line():
    def f(x):
        total = jnp.cumsum(x * 3, 1)
        return total.at[jnp.arange(64)].add(x)

    text = jax.jit(f).lower(np.ones((64, 64), np.float32)).compile().as_text()
    parts = [x for x in hl.load(text).instructions if x.name.startswith(("reduce-", "reduce_w"))]
    assert {x.source.line for x in parts} == {f.__code__.co_firstlineno + 1}


def test_a_copy_of_an_argument_has_a_line_too():
    compiled = jax.jit(lambda x, kept: (net(x), kept)).lower(X, X).compile()
    module = hl.load(compiled)
    copies = [x for x in module.entry.instructions if x.opcode == "copy"]
    assert {x.source.file for x in copies} == {__file__}
    assert module.to_frame().path.dropna().tolist() == ["x", "kept"]


def test_a_diff_gives_the_arguments_only_to_a_program():
    assert hl.diff(hl.load(doubled, args=(X,)).to_text(), doubled, args=(X,)).equal


def test_a_runs_error_leads_with_its_line():
    @jax.jit
    def climb(x):
        return jax.lax.while_loop(lambda v: v > 0, jnp.abs, x)

    def f(x):
        return climb(-x) + climb(x)

    with pytest.raises(hl.BackendError, match="while_loop") as caught:
        hl.run(f, args=(X[0],), on=hl.Reference(max_steps=100))
    assert str(caught.value).startswith(f"{caught.value.source}: error[run.limit]")
