"""A NaN or an infinity is followed from an output back to where it was made."""

import gc

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.reference.nans import ledger
from hlo_lab.ops.table import OPCODES, TARGETS
from hlo_lab.values.dtypes import dtype_of
from support import SUM, entry

X = "x = f32[4] parameter(0)"
ZERO = "z = f32[] constant(0)"
# With MIXED, element 0 of `both` is the NaN of `log`, and element 5 that of `root`.
MIXED = [[-1, 1, 1, 1], [1, -4, 1, 1]]
BOTH = (
    *(X, "y = f32[4] parameter(1)", ZERO, "log = f32[4] log(x)", "root = f32[4] sqrt(y)"),
    "both = f32[8] concatenate(log, root), dimensions={0}",
    "rows = f32[2,4] reshape(both)",
)
SECOND = "second { a = f32[] parameter(0) ROOT b = f32[] parameter(1) }\n"
SCATTER = (
    "update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, "
    "index_vector_dim=1"
)


def codes(trace):
    return [(finding.code, finding.instruction, finding.severity) for finding in trace.findings]


@pytest.mark.parametrize(
    "lines",
    [
        ["r = f32[4] slice(both), slice={[4:8]}"],
        ["v = f32[8] reverse(both), dimensions={0}", "r = f32[3] slice(v), slice={[0:3]}"],
        ["b = f32[4,2]{0,1} bitcast(both)", "r = f32[4,1] slice(b), slice={[0:4],[1:2]}"],
        ["i = s32[] constant(5)", "r = f32[1] dynamic-slice(both, i), dynamic_slice_sizes={1}"],
        ["p = pred[8] constant({0,1,1,1,1,1,1,1})", "o = f32[8] broadcast(z), dimensions={}", "r = f32[8] select(p, both, o)"],
        ["s = f32[2] reduce(rows, z), dimensions={1}, to_apply=sum", "r = f32[1] slice(s), slice={[1:2]}"],
        ["s = f32[2] dot(rows, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}", "r = f32[1] slice(s), slice={[1:2]}"],
        ["s = f32[7] reduce-window(both, z), window={size=2}, to_apply=sum", "r = f32[6] slice(s), slice={[1:7]}"],
        ["c = f32[1,1,8] reshape(both)", "k = f32[1,1,4] reshape(x)", "s = f32[1,1,5] convolution(c, k), window={size=4}, dim_labels=bf0_oi0->bf0", "r = f32[1,1,4] slice(s), slice={[0:1],[0:1],[1:5]}"],
        ["k = s32[1] constant({0})", "u = f32[1] constant({7})", f"r = f32[8] scatter(both, k, u), {SCATTER}, to_apply=second"],
        ["k = s32[8] constant({9,0,0,0,0,0,0,0})", f"r = f32[4] scatter(x, k, both), {SCATTER}, to_apply=sum"],
        ["s = ((f32[8]), f32[4], s32[]) slice-start(both), slice={[4:8]}", "r = f32[4] slice-done(s)"],
        ["n = s32[] constant(6)", "d = f32[<=8] set-dimension-size(both, n), dimensions={0}", "e = f32[<=8] add(d, both)", "r = f32[1] slice(e), slice={[5:6]}"],
    ],
    ids=lambda lines: " ".join(x.split("(")[0].split()[-1] for x in lines),
)  # fmt: skip
def test_one_array_holds_a_discarded_nan_and_a_real_one(lines):
    trace = hl.trace(entry(*BOTH, *lines, before=SUM + SECOND), MIXED, budget=0)
    nans = [x for x in codes(trace) if x[0] == "trace.nan"]
    assert nans == [("trace.nan", "root", "warning"), ("trace.nan", "log", "note")]
    assert "sqrt(-4), where y[1] = -4" in trace.first_nan.message
    assert trace.first_nan.message.endswith("It reaches output 0")


def test_the_element_that_is_shown_is_one_that_reaches_the_output():
    text = entry(X, "a = f32[4] log(x)", "r = f32[2] slice(a), slice={[2:4]}")
    assert "at [3]: log(-3)" in hl.trace(text, [[-1, 1, 1, -3]]).first_nan.message


def test_a_nan_behind_another_is_not_said_to_reach_no_output():
    text = entry(*BOTH, "r = f32[] reduce(both, z), dimensions={0}, to_apply=sum", before=SUM)
    first, second = hl.trace(text, MIXED).findings
    assert (first.instruction, second.instruction) == ("log", "root")
    assert "reaches output 0 too" in second.message


def test_each_output_has_its_own_cause():
    trace = hl.trace(entry(*BOTH, "r = (f32[4], f32[4], f32[4]) tuple(root, x, log)"), MIXED)
    assert [(x.instruction, x.message[-8:]) for x in trace.findings] == [
        ("log", "output 2"),
        ("root", "output 0"),
    ]


def test_a_nan_from_an_infinity_leads_on_to_it():
    lines = "a = f32[4] log(x)", "b = f32[4] add(a, x)", "c = f32[4] subtract(b, b)"
    trace = hl.trace(entry(X, *lines), [[1, 0, 2, 3]])
    assert (trace.first_nan.instruction, trace.first_inf.instruction) == ("c", "a")
    text = str(trace)
    assert text.index("1. a makes -inf: log(0)") < text.index(
        "2. c makes NaN: subtract(-inf, -inf)"
    )
    assert text.index("Try: ") < text.index("output 0:")


def test_an_infinity_that_vanishes_is_a_note():
    trace = hl.trace(entry(X, "a = f32[4] log(x)", "b = f32[4] exponential(a)"), [[1, 0, 2, 3]])
    assert (trace.first_inf, codes(trace)) == (None, [("trace.inf", "a", "note")])


def test_many_notes_fold_into_few():
    logs = [f"a{n} = f32[4] log(x)" for n in range(100)]
    trace = hl.trace(entry(X, *logs, "r = f32[4] sqrt(x)"), [[1, -1, 2, 3]])
    assert trace.first_nan.instruction == "r"
    assert len(trace.findings) <= 5
    assert [x.severity for x in trace.findings].count("warning") == 1


MASKED = (
    X,
    "c = f32[] constant(-inf)",
    "m = f32[4] broadcast(c), dimensions={}",
    "r = f32[4] add(x, m)",
)


def test_a_mask_is_no_alarm_until_it_is_summed():
    assert not hl.trace(entry(*MASKED), [[1, 2, 3, 4]]).findings
    total = "s = f32[] reduce(r, z), dimensions={0}, to_apply=sum"
    assert hl.trace(entry(*MASKED, ZERO, total, before=SUM), [[1, 2, 3, 4]]).first_inf


def test_a_nan_in_an_input():
    trace = hl.trace(entry(*MASKED), [[1, np.nan, 2, 3]])
    assert codes(trace) == [("trace.input", "x", "warning")]
    assert trace.first_nan is trace.findings[0]
    unused = hl.trace(entry(X, "r = f32[1] slice(x), slice={[0:1]}"), [[1, np.nan, 2, 3]])
    assert (unused.first_nan, codes(unused)) == (None, [("trace.input", "x", "note")])


@pytest.mark.parametrize(("choice", "culprit"), [([1, 1, 1, 1], None), ([1, 0, 1, 1], "r")])
def test_a_constant_nan_counts_where_it_is_chosen(choice, culprit):
    fill = "c = f32[] constant(nan)", "m = f32[4] broadcast(c), dimensions={}"
    text = entry(X, "p = pred[4] parameter(1)", *fill, "r = f32[4] select(p, x, m)")
    assert getattr(hl.trace(text, [[1, 2, 3, 4], choice]).first_nan, "instruction", None) == culprit


def test_a_constant_nan_that_is_returned():
    assert hl.trace(entry("c = f32[] constant(nan)")).first_nan.instruction == "c"


@pytest.mark.parametrize(
    "line",
    ["f16[4] convert(x)", "f32[] dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}"],
)
def test_an_overflow(line):
    found = hl.trace(entry(X, f"r = {line}"), [[1, 1e30, 2, 3]]).first_inf
    assert (found.instruction, f"overflows {line[:3]}" in found.message) == ("r", True)


@pytest.mark.parametrize(
    ("lines", "is_alarm"),
    [
        (["r = s32[4] convert(a)"], True),
        (["r = pred[4] compare(a, x), direction=LT"], True),
        (["r = pred[4] compare(a, a), direction=NE"], False),
        (["r = pred[4] is-finite(a)"], False),
        (["p = pred[4] compare(a, x), direction=LT", "r = f32[4] select(p, a, x)"], False),
        (
            [
                "p = pred[4] compare(a, x), direction=LT",
                "q = pred[4] is-finite(a)",
                "r = pred[4] and(p, q)",
            ],
            False,
        ),
        (
            [
                "p = pred[4] compare(a, x), direction=LT",
                "q = pred[4] is-finite(a)",
                "r = pred[4] or(p, q)",
            ],
            True,
        ),
        (["i = s32[4] convert(a)", "r = s32[1] slice(i), slice={[0:1]}"], False),
    ],
)
def test_a_nan_that_only_decides(lines, is_alarm):
    trace = hl.trace(entry(X, "a = f32[4] log(x)", *lines), [[1, -1, 2, 3]])
    assert codes(trace) == [("trace.nan", "a", "warning" if is_alarm else "note")]
    assert ("decides output 0" in trace.findings[0].message) == is_alarm


def countdown(condition):
    """Takes the log of a falling number in each iteration: -1 in iteration n + 2."""
    state = "(f32[], f32[], s32[])"
    parts = f"s = {state} parameter(0) v = f32[] get-tuple-element(s), index=0 last = f32[] get-tuple-element(s), index=1"
    return entry(
        "n = f32[] parameter(0)",
        ZERO,
        "none = s32[] constant(0)",
        f"start = {state} tuple(n, z, none)",
        f"loop = {state} while(start), condition=more, body=body",
        "last = f32[] get-tuple-element(loop), index=1",
        "steps = s32[] get-tuple-element(loop), index=2",
        "r = (f32[], s32[]) tuple(last, steps)",
        before=f"""more {{ {parts} end = f32[] constant(-2) ROOT go = pred[] {condition} }}
        body {{ {parts} i = s32[] get-tuple-element(s), index=2 one = s32[] constant(1)
          j = s32[] add(i, one) down = f32[] constant(-1) next = f32[] add(v, down)
          inf = f32[] divide(down, last) junk = f32[] subtract(inf, inf) root = f32[] sqrt(v)
          kept = f32[] multiply(root, last) ROOT t = {state} tuple(next, kept, j) }}
        """,
    )


def test_a_long_loop_forgets_what_it_discards(monkeypatch):
    monkeypatch.setattr(ledger, "_FIRST_SWEEP", 5000)
    sizes, sweep = [], ledger.Ledger.sweep
    monkeypatch.setattr(ledger.Ledger, "sweep", lambda x: sizes.append(x.origins.size) or sweep(x))
    trace = hl.trace(countdown("compare(v, end), direction=GT"), [100], budget=0)
    assert trace.first_nan.instruction == "root"
    assert "sqrt(-1), where next = -1 (in iteration 102 of 102 of loop)" in trace.first_nan.message
    assert max(sizes) < 20_000


def test_a_nan_that_ends_a_loop():
    text = countdown("compare(last, end), direction=GT").replace(
        "tuple(last, steps)", "tuple(z, steps)"
    )
    assert "decides output 1, through go" in hl.trace(text, [2]).first_nan.message


def test_a_nan_that_keeps_a_loop_going():
    text = countdown("compare(last, end), direction=NE")
    with pytest.raises(hl.BackendError) as caught:
        hl.trace(text, [2], on=hl.Reference(max_steps=300))
    assert "The run failed later" in caught.value.trace.first_nan.message
    assert str(caught.value.trace.first_nan) in "".join(caught.value.__notes__)


def test_the_values_that_are_kept_keep_no_marks(monkeypatch):
    live, sweep = [], ledger.Ledger.sweep
    monkeypatch.setattr(ledger.Ledger, "sweep", lambda x: live.append(len(x.entries)) or sweep(x))
    chain = [f"a{n + 1} = f32[4] add(a{n}, x)" for n in range(50)]
    gc.disable()
    try:
        trace = hl.trace(entry(X, "a0 = f32[4] log(x)", *chain), [[1, -1, 2, 3]])
    finally:
        gc.enable()
    assert np.isnan(trace["a25"][1])
    assert max(live) <= 3


@pytest.mark.parametrize(
    ("line", "device"),
    [
        ("f32[2] all-reduce(s), replica_groups={{0,1,2}}, to_apply=sum", 0),
        ("f32[2] collective-permute(s), source_target_pairs={{2,1},{1,0}}", 2),
        ("f32[6] all-gather(s), dimensions={0}, replica_groups={{2,1,0}}", 2),
    ],
)
def test_a_nan_from_another_device(line, device):
    lines = "x = f32[2] parameter(0)", "s = f32[2] log(x)", f"c = {line}"
    text = entry(*lines, "r = f32[1] slice(c), slice={[0:1]}", before=SUM)
    inputs = hl.PerDevice([[-1, 1], [1, -2], [-3, 1]])
    (found,) = hl.trace(text, [inputs], on=hl.Reference(devices=3)).findings
    assert f"log(-{device + 1})" in found.message
    assert f"on device {device}" in found.message


def test_a_sum_across_devices_can_overflow():
    lines = (
        "x = f32[] parameter(0)",
        "r = f32[] all-reduce(x), replica_groups={{0,1}}, to_apply=sum",
    )
    assert hl.trace(entry(*lines, before=SUM), [3e38]).first_inf.instruction == "r"


def test_a_nan_made_inside_a_scan():
    before = """step { a = f32[] parameter(0) carry = f32[] parameter(1) l = f32[] log(a)
      sum = f32[] add(l, carry) ROOT both = (f32[], f32[]) tuple(sum, sum) }
    """
    scan = "r = (f32[4], f32[]) scan(x, z), dimensions={0}, num_carries=1, to_apply=step"
    (found,) = hl.trace(entry(X, ZERO, scan, before=before), [[1, 2, -1, 3]]).findings
    assert (found.instruction, "in iteration 3 of 4" in found.message) == ("l", True)
    (found,) = hl.trace(entry(X, ZERO, scan, before=before), [[1, 2, np.nan, 3]]).findings
    assert found.instruction == "x"


@pytest.mark.acceptance
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_input_is_followed_through_every_op(bad):
    definitions = dict.fromkeys([*OPCODES.values(), *TARGETS.values()])
    followed = 0
    for example in (x for definition in definitions for x in definition.examples):
        module = hl.load(example.module_text())
        kinds = [getattr(x.shape, "element_type", "") for x in module.ir.entry.parameters]
        for number in (n for n, kind in enumerate(kinds) if kind in ("f32", "bf16", "c64")):
            rows = [example.inputs(device) for device in range(example.devices)]
            spoilt = np.array(rows[-1][number], dtype_of(kinds[number]))
            spoilt.flat[-1:] = bad
            rows[-1][number] = spoilt
            inputs = [hl.PerDevice(x) if x[1:] else x[0] for x in zip(*rows, strict=True)]
            try:
                run = hl.run(module, inputs, on=hl.Reference(max_steps=100))
            except hl.BackendError:
                continue
            found = hl.trace(module, inputs).first_nan
            outputs = [x for row in run.per_device for x in row if x is not None]
            if any((x != x).any() for x in outputs):
                followed += 1
                assert found, example.text
                assert "timeout" not in found.message, example.text
                assert (found.code == "trace.input") == np.isnan(bad), example.text
    assert followed > (30 if np.isnan(bad) else 10)
