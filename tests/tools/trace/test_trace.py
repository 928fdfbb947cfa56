import json

import numpy as np
import pytest

import hlo_lab as hl
from support import ENDLESS, SUM, entry, shared

X = "x = f32[4] parameter(0)"
D = "d = f32[<=4] parameter(0)"
COUNTING = """more {
  s = (s32[], f32[1000]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  end = s32[] constant(5)
  ROOT go = pred[] compare(i, end), direction=LT
}
fused { a = f32[1000] parameter(0) ROOT twice = f32[1000] add(a, a) }
body {
  t = (s32[], f32[1000]) parameter(0)
  i = s32[] get-tuple-element(t), index=0
  v = f32[1000] get-tuple-element(t), index=1
  one = s32[] constant(1)
  next = s32[] add(i, one)
  part = f32[997] dynamic-slice(v, i), dynamic_slice_sizes={997}
  w = f32[1000] fusion(v), kind=kLoop, calls=fused
  ROOT u = (s32[], f32[1000]) tuple(next, w)
}
"""
LOOP = entry(
    "x = f32[1000] parameter(0)",
    "zero = s32[] constant(0)",
    "start = (s32[], f32[1000]) tuple(zero, x)",
    "loop = (s32[], f32[1000]) while(start), condition=more, body=body",
    before=COUNTING,
)
ONES = [np.ones(1000, np.float32)]


def codes(trace):
    return [(finding.code, finding.instruction, finding.severity) for finding in trace.findings]


def test_values_inside_loops_and_fusions():
    trace = hl.trace(LOOP, ONES)
    assert [value[0] for value in trace.history("twice")] == [2, 4, 8, 16, 32]
    assert trace["twice"][0] == 32
    assert trace.history("more/i") == [0, 1, 2, 3, 4, 5]
    assert trace["loop"][0] == 5
    assert trace.runs("go") == 6
    assert set(trace) == set(hl.load(LOOP).to_frame().instruction)
    with pytest.raises(hl.HloLabError, match="Use one of: more/i, body/i"):
        trace["i"]


def test_a_clamp_in_one_iteration_of_a_loop():
    (found,) = hl.trace(LOOP, ONES).findings
    assert (found.code, found.instruction) == ("index.clamped", "part")
    assert "from 4 to 3 in dimension 0" in found.message
    assert found.message.endswith("(in run 5 of 5)")


def test_a_trace_is_safe_from_its_caller():
    data = np.ones(4, np.float32)
    trace = hl.trace(entry(X, "y = f32[2,2] reshape(x)"), [data])
    data[:] = 7
    trace.outputs[0][:] = 8
    assert trace["y"].tolist() == [[1, 1], [1, 1]]
    with pytest.raises(ValueError, match="read-only"):
        trace["x"][0] = 9


def test_earlier_iterations_become_summaries_first():
    trace = hl.trace(LOOP, ONES, budget=15_000)
    first, *_, last = trace.history("twice")
    assert (first.shape, first.min, first.max, first.mean) == ((1000,), 2, 2, 2)
    assert last.tolist() == [32] * 1000
    assert "trace.budget" in {finding.code for finding in trace.findings}
    kept = [x for name in trace for x in trace.history(name) if isinstance(x, np.ndarray)]
    assert sum({id(x.base): x.base.nbytes for x in kept}.values()) <= 15_000


def test_with_no_budget_the_outputs_and_findings_are_still_whole():
    trace = hl.trace(LOOP, ONES, budget=0)
    assert repr(trace["twice"]) == "<Summary of f32[1000]; 32 to 32, mean 32>"
    assert trace.outputs[1].tolist() == [32] * 1000
    assert trace.findings[0].code == "index.clamped"
    assert not trace.to_frame().kept.any()


def test_an_update_past_the_real_size():
    lines = "i = s32[] parameter(1)", "u = f32[1] constant({9})"
    text = entry(D, *lines, "r = f32[<=4] dynamic-update-slice(d, u, i)")
    assert codes(hl.trace(text, [[1, 2], 2])) == [("index.dropped", "r", "warning")]
    assert codes(hl.trace(text, [[1, 2], 1])) == []


@pytest.mark.parametrize("size", [-1, 5])
def test_a_size_outside_its_bound(size):
    text = entry(
        X, "n = s32[] parameter(1)", "d = f32[<=4] set-dimension-size(x, n), dimensions={0}"
    )
    with pytest.raises(hl.BackendError, match=f"d sets dimension 0 to size {size}, outside 0 to 4"):
        hl.trace(text, [[1, 2, 3, 4], size])


def test_indices_that_are_out_of_range():
    text = entry(
        X,
        "k = s32[4] parameter(1)",
        "g = f32[4] gather(x, k), offset_dims={}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1}",
        "s = f32[4] scatter(x, k, g), update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum",
        before=SUM,
    )
    trace = hl.trace(text, [[1, 2, 3, 4], [0, -1, 4, 3]])
    assert codes(trace) == [("index.clamped", "g", "warning"), ("index.dropped", "s", "warning")]
    assert "2 of 4 starts out of range: [-1] at position [1]" in trace.findings[0].message
    assert codes(hl.trace(text, [[1, 2, 3, 4], [0, 1, 2, 3]])) == []


READ = "i = s32[] parameter(1)", "r = f32[1] dynamic-slice(d, i), dynamic_slice_sizes={1}"


@pytest.mark.parametrize(("padding", "found"), [(None, 0), (7, 7), (np.nan, np.nan)])
def test_padding_that_reaches_an_output(padding, found):
    trace = hl.trace(entry(D, *READ, "y = f32[1] abs(r)"), [[1, 2], 2], padding=padding)
    np.testing.assert_equal(trace.outputs[0], [found])
    assert codes(trace)[-1:] == [("trace.padding", "r", "warning")]
    assert bool(trace.first_nan) == np.isnan(found)


def test_a_read_within_the_real_size_is_no_finding():
    assert codes(hl.trace(entry(D, *READ), [[1, 2], 1])) == []


def test_a_run_says_so_too():
    (note,) = hl.run(entry(D, *READ), [[1, 2], 2], on="reference").notes
    assert "r reads padding of d into 1 real element. Output 0 depends on it" in note


def test_padding_that_is_masked_again_is_a_note():
    text = entry(
        D,
        "four = s32[] constant(4)",
        "whole = f32[4] set-dimension-size(d, four), dimensions={0}",
        "p = pred[4] parameter(1)",
        "y = f32[4] parameter(2)",
        "r = f32[4] select(p, whole, y)",
    )
    for choice, severity in (([1, 1, 0, 0], "note"), ([1, 1, 1, 0], "warning")):
        trace = hl.trace(text, [[1, 2], choice, [0] * 4], padding="random")
        assert codes(trace) == [("trace.padding", "whole", severity)]


def test_the_padding_of_pad_to_static():
    padded = (
        'both = (f32[4], s32[]) custom-call(d), custom_call_target="PadToStatic"',
        "whole = f32[4] get-tuple-element(both), index=0",
    )
    trace = hl.trace(entry(D, *padded), [[1, 2]], padding=9)
    assert trace.outputs[0].tolist() == [1, 2, 9, 9]
    assert codes(trace) == [("trace.padding", "both", "warning")]
    cut = (
        "n = s32[] get-tuple-element(both), index=1",
        'r = f32[<=4] custom-call(whole, n), custom_call_target="SliceToDynamic"',
    )
    assert codes(hl.trace(entry(D, *padded, *cut), [[1, 2]])) == [("trace.padding", "both", "note")]


def test_padding_that_steers_a_branch():
    text = entry(
        "d = s32[<=4] parameter(0)",
        "last = s32[1] slice(d), slice={[3:4]}",
        "i = s32[] reshape(last)",
        "z = f32[] constant(1)",
        "r = f32[] conditional(i, z, z), branch_computations={same, same}",
        before="same { ROOT a = f32[] parameter(0) }\n",
    )
    assert codes(hl.trace(text, [[1]])) == [("trace.padding", "last", "warning")]
    assert codes(hl.trace(text, [[1, 1, 1, 1]])) == []


def test_why_an_instruction_has_no_value():
    text = entry(
        X,
        "z = f32[] constant(0)",
        "total = f32[] reduce(x, z), dimensions={0}, to_apply=sum",
        "no = pred[] constant(false)",
        "r = f32[] conditional(no, z, total), true_computation=yes, false_computation=other",
        before=SUM + "yes { ROOT y = f32[] parameter(0) }\nother { ROOT o = f32[] parameter(0) }\n",
    )
    trace = hl.trace(text)
    assert "y" not in trace
    assert trace.history("y") == []
    for name, reason in (
        ("y", "yes did not run"),
        ("c", "total applies sum to single"),
        ("totl", "mean total"),
    ):
        with pytest.raises(hl.HloLabError, match=reason):
            trace[name]


def test_a_failure_keeps_the_values_before_it():
    with pytest.raises(hl.BackendError, match="loop was still running after 50 steps") as caught:
        hl.trace(ENDLESS, [0], on=hl.Reference(max_steps=50))
    assert caught.value.trace.history("next")[0] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padding": "junk"}, "padding= takes a number"),
        ({"budget": -1}, "budget= takes a number from 0"),
        ({"on": "cpu"}, "Only the reference"),
        ({"device": 1}, "on 1 device"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(hl.HloLabError, match=message):
        hl.trace(entry(X), **options)


def case(name, suffix):
    known = json.loads(shared(f"cases/{name}.json").read_text())
    return hl.load(shared(f"cases/{name}.{suffix}")), known["inputs"], known["outputs"]


def test_the_padding_in_a_crash_log():
    module, inputs, outputs = case("nms_crash_2020", "log")
    trace = hl.trace(module, inputs)
    assert [output.tolist() for output in trace.outputs] == outputs
    assert trace["gather.106"].shape == (4, 4)
    assert trace["minimum.279"] == 3
    assert codes(trace) == [("trace.padding", "dynamic-slice.216", "warning")]
    traces = (hl.trace(module, inputs, padding="random", seed=seed) for seed in range(400))
    assert any(trace.outputs[0].tolist() == [2, 0, 1, 3] for trace in traces)


def test_the_clamp_in_a_module_of_2018():
    module, inputs, outputs = case("lanczos_2018", "txt")
    trace = hl.trace(module, inputs)
    for found, wanted in zip(trace.outputs, outputs, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)
    (found,) = (x for x in trace.findings if x.instruction == "comp7_dynamic-update-slice4107")
    assert "from 5 to 4" in found.message
    assert found.message in repr(trace)
    assert set(trace) <= set(module.to_frame().instruction)


def test_a_failed_run_has_a_public_trace(tmp_path):
    with pytest.raises(hl.BackendError) as caught:
        hl.trace(entry(X, "a = f32[4] log(x)", "b = f32[4] teleport(a)"), [[1, 1, 1, -1]])
    trace = caught.value.trace
    assert trace.findings.to_frame().code.tolist() == ["trace.nan"]
    assert "<b>a</b>" in trace.save(tmp_path / "trace.html").read_text("utf-8")


def test_an_asynchronous_call_is_not_said_to_apply_its_callee_to_elements():
    before = (
        "inner {\n p = f32[4] parameter(0)\n ROOT n = f32[4] negate(p)\n}\n"
        "taken {\n ROOT t = f32[4] parameter(0)\n}\n"
        "skipped {\n s = f32[4] parameter(0)\n"
        " begun = ((f32[4]), f32[4], s32[]) call-start(s), to_apply=inner\n"
        " ROOT ended = f32[4] call-done(begun)\n}\n"
    )
    choice = "y = f32[4] conditional(pred[] constant(true), x, x), "
    text = entry(X, choice + "true_computation=taken, false_computation=skipped", before=before)
    with pytest.raises(hl.HloLabError, match="inner did not run with these inputs"):
        hl.trace(text)["n"]


def test_a_page_has_the_findings_above_the_outputs():
    trace = hl.trace(entry(X, "a = f32[4] log(x)"), [[1, 1, 1, -1]])
    page = trace._repr_mimebundle_()["text/html"]
    assert page.count("trace.nan") == 1
    assert page.index("trace.nan") < page.index("output 0")
