"""Each old form must parse in today's jaxlib after the upgrade, and give what NumPy gives."""

import numpy as np
import pytest

import hlo_lab as hl
from support import EXAMPLE_LOG, SUM, entry, xla_text

V = np.float32([3, -1, 2, 2])
M = np.float32([[1, 2, 3], [4, 5, 6]])
GIVEN = ("v = f32[4] parameter(0)", "m = f32[2,3] parameter(1)", "w = f32[4] constant({2,2,2,2})")
COMPARISONS = {
    "equal-to": np.equal,
    "not-equal-to": np.not_equal,
    "greater-than": np.greater,
    "greater-than-or-equal-to": np.greater_equal,
    "less-than": np.less,
    "less-than-or-equal-to": np.less_equal,
}
CASES = [
    *(("comparison-opcode", [f"r = pred[4] {op}(v, w)"], f(V, 2)) for op, f in COMPARISONS.items()),
    ("comparison-type", ["r = pred[4] compare(v, w), direction=LT, type=UNSIGNED"], V < 2),
    *(
        (
            "comparison-type",
            ["i = s32[4] convert(v)", "j = s32[4] convert(w)", f"r = pred[4] compare(i, j), direction=LT, type={kind}"],
            V < 2,
        )
        for kind in ("UNSIGNED", "TOTALORDER")
    ),
    ("index-vector", ["i = s64[2] constant({1, 1})", "r = f32[1,2] dynamic-slice(m, i), dynamic_slice_sizes={1,2}"], M[1:, 1:]),
    ("index-vector", ["i = s32[1] constant({9})", "u = f32[1] constant({7})", "r = f32[4] dynamic-update-slice(v, u, i)"], [3, -1, 2, 7]),
    ("shape-in-literal", ["r = f32[2,2]{1,0} constant(f32[2,2] { {1, 2}, {3, 4} })"], [[1, 2], [3, 4]]),
    ("shape-in-literal", ["r = (f32[], s32[1,1]) constant((f32[], s32[1,1]) ( 5, s32[1,1] {{6}} ))"], 5),
    ("renamed-opcode", ["r = f32[4] cross-replica-sum(v), replica_groups={{0}}, to_apply=sum"], V),
    (
        "gather-attributes",
        ["i = s32[2] constant({1, 0})", "r = f32[2,3] gather(m, i), output_window_dims={1}, elided_window_dims={0}, gather_dims_to_operand_dims={0}, index_vector_dim=1, window_bounds={1,3}"],
        M[[1, 0]],
    ),
    ("dot-dimensions", ["r = f32[] dot(v, w)"], 2 * V.sum()),
    ("dot-dimensions", ["t = f32[3,2] transpose(m), dimensions={1,0}", "r = f32[2,2] dot(m, t)"], M @ M.T),
    ("iota-dimension", ["r = s32[3] iota()"], [0, 1, 2]),
    ("sort-comparator", ["r = f32[4] sort(v), dimensions={0}"], np.sort(V)),
    ("sort-comparator", ["i = s32[4] iota(), iota_dimension=0", "r = (f32[4], s32[4]) sort(v, i)"], np.sort(V)),
    ("unsigned-size", ["r = u32[] get-dimension-size(m), dimensions={1}"], 3),
    ("retired-metadata", ['r = f32[4] abs(v), metadata={op_name="a" preserve_layout=true}'], abs(V)),
]  # fmt: skip


@pytest.mark.parametrize(("rule", "lines", "expected"), CASES, ids=[case[0] for case in CASES])
def test_rule(rule, lines, expected):
    old = hl.load(entry(*GIVEN, *lines, before=SUM))
    result = hl.upgrade(old)
    (change,) = result.changes
    assert (change.rule, change.instruction, change.line) == (rule, "r", old["r"].line)
    assert change.reason.endswith(".")
    assert "ENTRY" in xla_text(result.module.to_text())
    assert hl.upgrade(result.module).changes == ()

    run = hl.run(old, [V, M])
    np.testing.assert_array_equal(run.outputs[0], expected)
    assert any(change.reason in note for note in run.notes)


@pytest.mark.parametrize(
    "lines",
    [
        ["r = pred[4] compare(v, w), direction=LT, type=TOTALORDER"],
        ["u = u32[4] convert(v)", "r = pred[4] compare(u, u), direction=LT, type=UNSIGNED"],
        ["r = f32[4,4] dot(v, w)"],
        ["i = s32[] constant(1)", "r = f32[1] dynamic-slice(v, i), dynamic_slice_sizes={1}"],
        ['r = f32[4] abs(v), metadata={op_name="preserve_layout=true"}'],
        ["r = pred[4] compare(missing, w), direction=LT, type=UNSIGNED"],
    ],
)
def test_what_is_current_or_unknown_is_left_alone(lines):
    m = hl.load(entry(*GIVEN, *lines))
    result = hl.upgrade(m)
    assert result.changes == ()
    assert result.module == m


def test_helpers_take_names_that_are_free():
    m = hl.load(
        entry(
            "v = f32[4] parameter(0)",
            "r.slice = s32[1] constant({2})",
            "r = f32[1] dynamic-slice(v, r.slice), dynamic_slice_sizes={1}",
        )
    )
    assert hl.run(m, [[5, 6, 7, 8]]).outputs[0] == 7


def test_the_report():
    result = hl.upgrade(EXAMPLE_LOG)
    assert "SyncTensorsGraph.40: 1 change" in repr(result)
    assert "compare.4 (line 32)" in repr(result)
    assert "type=UNSIGNED" in result.changes[0].before
    assert "type=UNSIGNED" not in result.changes[0].after


def test_a_module_of_2017():
    m = hl.load("""HloModule cluster_1[_XlaNumArgs=1].v9_module:

ENTRY cluster_1[_XlaNumArgs=1].v9 (arg0: f32[2]) -> f32[5] {
  %arg0 = f32[2]{0} parameter(0)
  %fusion = f32[2]{0} fusion:kLoop(f32[2]{0} %arg0), calls=fused
    fused (p: f32[2]) -> f32[2] {
      %p = f32[2]{0} parameter(0)
      %negate = f32[2]{0} negate(f32[2]{0} %p) # metadata=op_type: "Neg" source_file: "a.py" source_line: 3
    }
  %call = f32[] call(), calls=seven[T=float].v2
  %pad = f32[5]{0} pad(f32[2]{0} %fusion, f32[] %call), padding=dimensions { edge_padding_low: 2 interior_padding: 1 }
}

seven[T=float].v2 () -> f32[] {
  %constant = f32[] constant(7)
}
""")
    assert (m.findings, str(m["negate"].source), hl.load(m.to_text())) == ((), "a.py:3", m)
    assert hl.run(m, [[1, 2]]).outputs[0].tolist() == [7, 7, -1, 7, -2]
    upgraded = hl.upgrade(m)
    assert {change.rule for change in upgraded.changes} == {
        "legal-name",
        "callee-first",
        "calls-attribute",
    }
    assert "kind=kLoop" in xla_text(upgraded.module.to_text())


def test_the_first_sum_across_replicas():
    old = entry(
        "x = f32[] parameter(0)", "r = f32[] cross-replica-sum(x), replica_group_ids={0,1,0,1}"
    )
    assert [change.rule for change in hl.upgrade(old).changes] == ["implied-sum", "renamed-opcode"]
    assert "replica_groups={{0,2},{1,3}}" in xla_text(hl.upgrade(old).module.to_text())
    run = hl.run(old, [hl.PerDevice([1, 2, 10, 20])], on="reference")
    assert run.per_device == [[11], [22], [11], [22]]
