"""A size that is out of range, or that differs from its neighbour's, is an error wherever it is."""

import pytest

import hlo_lab as hl
from support import SUM, entry
from support.static_equivalents import force_lowering

STATE = "(f32[<=5], f32[<=5], s32[])"
UNPACK = f"""s = {STATE} parameter(0)
  x = f32[<=5] get-tuple-element(s), index=0
  y = f32[<=5] get-tuple-element(s), index=1
  n = s32[] get-tuple-element(s), index=2"""
WORK = """sized = f32[<=5] set-dimension-size(f32[5] constant({1, 1, 1, 1, 1}), n), dimensions={0}
  both = f32[<=5] add(x, y)
  all = f32[<=10] concatenate(both, sized), dimensions={0}
  total = f32[] reduce(all, f32[] constant(0)), dimensions={0}, to_apply=sum"""
WORKER = f"work {{ {UNPACK}\n {WORK} }}\n"
# It never ends, unless the fault ends it.
IN_BODY = f"""always {{ t = {STATE} parameter(0) ROOT yes = pred[] constant(true) }}
body {{ {UNPACK}\n {WORK}\n ROOT next = {STATE} tuple(both, y, n) }}\n"""
IN_CONDITION = f"""test {{ {UNPACK}\n {WORK}\n ROOT go = pred[] compare(total, total), direction=EQ }}
same {{ ROOT t = {STATE} parameter(0) }}\n"""
GIVEN = f"s = {STATE} parameter(0)"
PLACES = {
    "entry": entry(UNPACK, WORK, before=SUM),
    "call": entry(GIVEN, "r = f32[] call(s), to_apply=work", before=SUM + WORKER),
    "branch": entry(
        GIVEN,
        "p = pred[] constant(true)",
        "r = f32[] conditional(p, s, s), true_computation=work, false_computation=work",
        before=SUM + WORKER,
    ),
    "body": entry(
        GIVEN, f"r = {STATE} while(s), condition=always, body=body", before=SUM + IN_BODY
    ),
    "condition": entry(
        GIVEN, f"r = {STATE} while(s), condition=test, body=same", before=SUM + IN_CONDITION
    ),
}


@pytest.fixture(params=["own", "lowered"])
def strategy(request, monkeypatch):
    if request.param == "lowered":
        force_lowering(monkeypatch)


@pytest.mark.parametrize("place", PLACES)
def test_wrong_sizes(place, strategy):
    m = hl.load(PLACES[place])

    def fault(x, y, n):
        with pytest.raises(hl.BackendError, match=r"run\.size") as caught:
            hl.run(m, [([1] * x, [1] * y, n)], timeout=30)
        return caught.value.instruction, str(caught.value)

    for n in (-1, 6, 2**31 - 1):
        name, message = fault(2, 2, n)
        assert name == "sized"
        assert f"sets dimension 0 to size {n}, outside 0 to 5" in message
    for x, y in [(2, 3), (3, 2), (5, 2), (2, 5)]:
        name, message = fault(x, y, 1)
        assert name == "both"
        assert f"x has {x} and y has {y}" in message


@pytest.mark.parametrize(
    "reshape", ["reshape(x)", "dynamic-reshape(x, s32[] constant(3), s32[] constant(2))"]
)
def test_a_reshape_that_does_not_come_out_even(reshape):
    m = entry("x = f32[<=6] parameter(0)", f"r = f32[<=3,2] {reshape}")
    with pytest.raises(hl.BackendError, match="r cannot arrange 5 real elements"):
        hl.run(m, [[1] * 5])
