import pytest

import hlo_lab as hl
from support import SUM, entry

X = "x = f32[4] parameter(0)"
T = "t = (f32[4]) tuple(x)"
LOOP = """stop { s = f32[4] parameter(0) ROOT no = pred[] constant(false) }
shrink { v = f32[4] parameter(0) ROOT less = f32[3] slice(v), slice={[0:3]} }
"""


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["r = f32[4] abs(y)"], "r uses y, which is not defined in e"),
        (["r = f32[4] abs(y)", "y = f32[4] abs(x)"], "r uses y, which is not defined before it"),
        (["r = f32[4] abs(y)", "y = f32[4] abs(z)", "z = f32[4] abs(r)"], "r depends on itself, through y, z"),
        (["r = f32[4] abs(x), control-predecessors={gone}"], "r runs after gone, which is not defined"),
        (["r = f32[4] abs(x)", "r = f32[4] abs(x)"], "r is defined twice"),
        (["r = f32[4] reverse(x), dimensions={}, dimensions={0}"], "r has an attribute twice"),
        (["r = f32[4] call(x), to_apply=gone"], "r calls gone, which is not defined in the module"),
        (["r = f32[4] call(x), to_apply=e"], "r makes e call itself"),
        (["r = f32[4] parameter(2)"], "r is parameter 2, but e has no parameter 1"),
        (["r = f32[4] parameter(0)"], "r and x are both parameter 0"),
        (["r = f33[4] convert(x)"], "unknown type f33"),
        (["r = f32[4]{1} abs(x)"], "must list each dimension once"),
        (["r = f32[4,4611686018427387904] broadcast(x), dimensions={0}"], "overflows"),
        (["r = f32[5] reshape(x)"], "of 4 elements, to f32[5], of 5"),
        (["r = f32[4] concatenate(), dimensions={0}"], "has 0 operands"),
        (["r = f32[4] get-tuple-element(x), index=0"], "needs a tuple"),
        ([T, "r = f32[4] get-tuple-element(t), index=1"], "a tuple of 1 element"),
        ([T, "r = f32[2,2] get-tuple-element(t), index=0"], "declared f32[2,2], but its operands give f32[4]"),
        (["r = (s32[4]) tuple(x)"], "declared (s32[4]), but its operands give (f32[4])"),
        (["r = s32[2,2] bitcast-convert(x)"], "but its operands give s32[4]"),
        (["r = f32[] call(x), to_apply=sum"], "passes 1 operand (f32[4]) to sum, which takes 2"),
        (["r = f32[4] while(x), condition=stop, body=shrink"], "needs shrink to return f32[4], not f32[3]"),
        (["p = pred[] constant(true)", "r = f32[3] conditional(p, x, x), true_computation=shrink, false_computation=stop"], "needs stop to return f32[3]"),
    ],
)  # fmt: skip
def test_a_fault_is_named_before_xla_sees_it(lines, message):
    with pytest.raises(hl.HloLabError) as caught:
        hl.run(entry(X, *lines, before=SUM + LOOP))
    assert not isinstance(caught.value, hl.BackendError)
    assert message in str(caught.value)


def test_all_faults_come_at_once():
    with pytest.raises(hl.HloLabError, match=r"(?s)<text>:4: .*<text>:5: "):
        hl.run(entry(X, "a = f32[5] reshape(x)", "b = f32[4] abs(nothing)"))
