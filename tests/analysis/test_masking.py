"""Padding that is surely masked is no warning. The truth is whether its filling changes a result."""

import numpy as np
import pytest

import hlo_lab as hl
from support import SUM, entry

START = """
x = f32[4] parameter(0)
n = s32[] parameter(1)
other = s32[] parameter(2)
d = f32[<=4] set-dimension-size(x, n), dimensions={0}
size = s32[] get-dimension-size(d), dimensions={0}
i0 = s32[] constant(0)
i1 = s32[] constant(1)
i2 = s32[] constant(2)
i4 = s32[] constant(4)
zero = f32[] constant(0)
zeros = f32[4] broadcast(zero), dimensions={}
whole = f32[4] set-dimension-size(d, i4), dimensions={0}
at = s32[4] iota(), iota_dimension=0
sizes = s32[4] broadcast(size), dimensions={}
real = pred[4] compare(at, sizes), direction=LT
"""
CALLEES = f"""{SUM}
where {{
  p = pred[4] parameter(0)
  a = f32[4] parameter(1)
  none = f32[4] constant({{0, 0, 0, 0}})
  ROOT chosen = f32[4] select(p, a, none)
}}
third {{ ROOT one = f32[1] slice(f32[<=4] parameter(0)), slice={{[2:3]}} }}
nothing {{
  unused = f32[<=4] parameter(0)
  ROOT none = f32[1] constant({{0}})
}}
goes_on {{
  state = (s32[], s32[], f32[4], f32[1]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  limit = s32[] get-tuple-element(state), index=1
  ROOT more = pred[] compare(i, limit), direction=LT
}}
adds {{
  before = (s32[], s32[], f32[4], f32[1]) parameter(0)
  j = s32[] get-tuple-element(before), index=0
  end = s32[] get-tuple-element(before), index=1
  data = f32[4] get-tuple-element(before), index=2
  total = f32[1] get-tuple-element(before), index=3
  term = f32[1] dynamic-slice(data, j), dynamic_slice_sizes={{1}}
  next = s32[] add(j, s32[] constant(1))
  ROOT after = (s32[], s32[], f32[4], f32[1]) tuple(next, end, data, f32[1] add(total, term))
}}
"""
SELECT = "r = f32[4] select(m, whole, zeros)"
ELSE = "r = f32[4] select(m, zeros, whole)"
CUT = "r = f32[<=4] set-dimension-size(y, {}), dimensions={{0}}".format
MASK = "y = f32[4] {}; r = f32[4] select(real, y, zeros)".format
COMPARED = "m = pred[4] compare({}), direction={}; {}".format
LIMITED = (
    "k = s32[] {}; ks = s32[4] broadcast(k), dimensions={{}}; " + COMPARED("at, ks", "{}", SELECT)
).format
SQUARE = (
    "y = f32[4,4] broadcast(whole), dimensions={{0}}; z = f32[4,4] broadcast(zero), dimensions={{}};"
    "m = pred[4,4] broadcast(real), dimensions={{{}}}; r = f32[4,4] select(m, y, z)"
).format
GUARDED = "p = pred[] compare(size, i2), direction={}; {}".format
THIRD = "y = f32[1] slice(d), slice={[2:3]}; r = f32[1] select(p, y, f32[1] constant({0}))"
BRANCH = "r = f32[1] conditional(p, d, d), true_computation=third, false_computation=nothing"
LOOP = (
    "s = (s32[], s32[], f32[4], f32[1]) tuple(i0, {}, whole, f32[1] constant({{0}}));"
    "w = (s32[], s32[], f32[4], f32[1]) while(s), condition=goes_on, body=adds;"
    "r = f32[1] get-tuple-element(w), index=3"
).format
TAIL = (  # As TensorFlow lowers `x[1:]`.
    "longer = f32[8] pad(whole, zero), padding=0_4; less = s32[] subtract(size, i1);"
    "y = f32[4] dynamic-slice(longer, i1), dynamic_slice_sizes={4};"
)
SUMS = "reduce-window(whole, zero), window={{size=4 pad={}}}, to_apply=sum".format
SPLIT = (
    "y = f32[2,2] reshape(whole); p = pred[2,2] reshape(real); z = f32[2,2] reshape(zeros);"
    "m = pred[2,2] transpose(p), dimensions={{{}}}; r = f32[2,2] select(m, y, z)"
).format
FLIPPED = "y = f32[4] reverse(whole), dimensions={0};"
EITHER = "p = pred[4] compare(x, zeros), direction=GT; m = pred[4] {}".format

MASKED = {
    "select": "r = f32[4] select(real, whole, zeros)",
    "mirrored": COMPARED("sizes, at", "GT", SELECT),
    "else": COMPARED("at, sizes", "GE", ELSE),
    "not": f"m = pred[4] not(real); {ELSE}",
    "and": EITHER(f"and(p, real); {SELECT}"),
    "or": EITHER(f"or(p, pred[4] not(real)); {ELSE}"),
    "the size that was set": LIMITED("copy(n)", "LT"),
    "the last index": LIMITED("subtract(size, i1)", "LE"),
    "a lesser size": LIMITED("minimum(size, other)", "LT"),
    "in floats": COMPARED("f32[4] convert(at), f32[4] convert(sizes)", "LT", SELECT),
    "a constant range": COMPARED("s32[4] constant({0,1,2,3}), sizes", "LT", SELECT),
    "through numbers": COMPARED("f32[4] convert(real), zeros", "NE", SELECT),
    "a shape": "v = s32[2] concatenate(s32[1] reshape(i2), s32[1] reshape(size)), dimensions={0};"
    "e = s32[1] slice(v), slice={[1:2]};" + LIMITED("reshape(e)", "LT"),
    "a call": "r = f32[4] call(real, whole), to_apply=where",
    "arithmetic first": MASK("exponential(whole)"),
    "a sum after": "y = f32[4] select(real, whole, zeros);"
    "r = f32[] reduce(y, zero), dimensions={0}, to_apply=sum",
    "rows": SQUARE(0),
    "split alike": SPLIT("0,1"),
    "a prefix sum": MASK(SUMS("3_0")),
    "reversed alike": FLIPPED + "m = pred[4] reverse(real), dimensions={0};"
    "r = f32[4] select(m, y, zeros)",
    "cut back": "y = f32[4] negate(whole);" + CUT("size"),
    "a tail": TAIL + CUT("less"),
    "a clamped size": "rest = f32[<=3] slice(d), slice={[1:4]}; i3 = s32[] constant(3);"
    "y = f32[3] set-dimension-size(rest, i3), dimensions={0};"
    "k = s32[] clamp(i0, s32[] subtract(size, i1), i3);"
    "r = f32[<=3] set-dimension-size(y, k), dimensions={0}",
    "beside a dynamic one": "r = f32[<=4] add(d, whole)",
    "declared static": "r = f32[4] select(real, d, zeros)",
    "a product of integers": "r = s32[4] multiply(s32[4] convert(whole), s32[4] convert(real))",
    "a guard": GUARDED("GT", THIRD),
    "a branch": GUARDED("GT", BRANCH),
    "a loop to the size": LOOP("size"),
}
LEAKING = {
    "one too many": COMPARED("at, sizes", "LE", SELECT),
    "the wrong direction": COMPARED("at, sizes", "GE", SELECT),
    "the wrong side": "r = f32[4] select(real, zeros, whole)",
    "or": EITHER(f"or(p, real); {SELECT}"),
    "not both": EITHER(f"and(p, pred[4] not(real)); {ELSE}"),
    "another size": LIMITED("copy(other)", "LT"),
    "a greater size": LIMITED("maximum(size, other)", "LT"),
    "a size that wraps": LIMITED("subtract(s32[] subtract(size, s32[] constant(2147483647)), i4)", "LT"),
    "the wrong axis": SQUARE(1),
    "split and transposed": SPLIT("1,0"),
    "a product of floats": "r = f32[4] multiply(whole, f32[4] convert(real))",
    "a sum first": "t = f32[] reduce(whole, zero), dimensions={0}, to_apply=sum;"
    + MASK("broadcast(t), dimensions={}"),
    "a suffix sum": MASK(SUMS("0_3")),
    "reversed": FLIPPED + "r = f32[4] select(real, y, zeros)",
    "cut to another size": "y = f32[4] negate(whole);" + CUT("other"),
    "too long a tail": TAIL + CUT("size"),
    "a second use": "y = f32[4] select(real, whole, zeros); r = f32[4] add(y, whole)",
    "in the mask": COMPARED("whole, zeros", "GT", "r = f32[4] select(m, x, zeros)"),
    "a weak guard": GUARDED("GE", THIRD),
    "a weak branch": GUARDED("GE", BRANCH),
    "a loop to the bound": LOOP("i4"),
}  # fmt: skip


def verdicts(lines):
    """Whether the padding can change the result, and whether a check and a trace warn of it."""
    module = hl.load(entry(*START.split("\n"), *lines.split(";"), before=CALLEES))
    found = hl.check(module)
    assert [x.message for x in found if x.severity == "error"] == []
    leaks = traced = False
    for n in (1, 2, 3):
        inputs = [[1, -2, 3, 4], n, 3]
        a, b = (hl.trace(module, inputs, padding=fill) for fill in (7, np.nan))
        leaks |= not np.array_equal(a.outputs[0], b.outputs[0])
        traced |= any(x.code == "trace.padding" and x.severity == "warning" for x in a.findings)
    return leaks, any(x.code.startswith("padding.") for x in found), traced


@pytest.mark.parametrize("name", MASKED)
def test_masked_padding_is_no_warning(name):
    assert verdicts(MASKED[name]) == (False, False, False)


@pytest.mark.parametrize("name", LEAKING)
def test_padding_that_gets_past_its_mask_is_one(name):
    assert verdicts(LEAKING[name]) == (True, True, True)
