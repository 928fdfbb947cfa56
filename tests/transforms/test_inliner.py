"""Inlining keeps what a module computes. The expected values are worked out in Python."""

import pytest

import hlo_lab as hl
from hlo_lab.module import Module
from hlo_lab.transforms import inliner
from hlo_lab.transforms.inliner import CallSite, Origin
from support import SUM, entry

CALLEES = f"""{SUM}
double {{ a = f32[] parameter(0) ROOT twice = f32[] call(a, a), to_apply=sum }}
flip {{ a = f32[] parameter(0) ROOT minus = f32[] negate(a) }}
small {{
  a = f32[] parameter(0)
  most = f32[] constant(100)
  ROOT less = pred[] compare(a, most), direction=LT
}}
"""


def start(*lines):
    module = hl.load(entry("x = f32[] parameter(0)", *lines, before=CALLEES)).ir
    return module, inliner.own_origins(module)


def result(inlined, *inputs):
    module = Module(inlined.module)
    assert not [finding for finding in hl.check(module) if finding.severity == "error"]
    return hl.run(module, list(inputs), on="reference").outputs[0]


def test_nested_calls_keep_the_way_back():
    inlined = inliner.inline_calls(
        *start("y = f32[] call(x), to_apply=double", "z = f32[] call(y), to_apply=double")
    )
    assert [x.opcode for x in inlined.module.entry.instructions] == ["parameter", "add", "add"]
    assert result(inlined, 3) == 12
    within = CallSite("e", "z"), CallSite("double", "twice")
    assert inlined.origins[inlined.result] == Origin("sum", "c", within)


def test_a_control_dependency_follows_the_call():
    lines = "y = f32[] call(x), to_apply=flip", "z = f32[] abs(x), control-predecessors={y}"
    inlined = inliner.inline_call(*start(*lines), "y")
    assert inlined.module["z"].control_predecessors == ["minus"]
    assert result(inlined, -3) == 3


@pytest.mark.parametrize(("number", "expected"), [(0, 6), (1, -3), (-1, -3), (7, -3)])
def test_a_branch_out_of_range_is_the_last(number, expected):
    choice = "y = f32[] conditional(i, x, x), branch_computations={double, flip}"
    inlined = inliner.inline_branch(*start("i = s32[] constant(0)", choice), "y", number)
    assert result(inlined, 3) == expected


@pytest.mark.parametrize("limit", [0, 2, 6, 50])
@pytest.mark.parametrize("inlines_one", [False, True])
def test_a_split_loop_ends_as_the_whole_does(limit, inlines_one):
    module, origins = start("y = f32[] while(x), condition=small, body=double")
    loop = inliner.split_loop(module, origins, "y", limit + 1 if inlines_one else None)
    assert result(loop.inlined, 3, limit) == 3 * 2**6
