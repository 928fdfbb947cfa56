"""What counts as dead code. The effects are those of XLA's `HloInstruction::HasSideEffect`."""

import pytest

import hlo_lab as hl
from support import SUM, entry

SENDS_OUT = """noisy {
 p = f32[4] parameter(0)
 t = token[] after-all()
 out = token[] outfeed(p, t)
 ROOT q = f32[4] abs(p)
}
"""


def dead(*lines):
    text = entry(
        "x = f32[4] parameter(0)", *lines, "ROOT r = f32[4] abs(x)", before=SUM + SENDS_OUT
    )
    found = hl.check(text)
    assert [finding for finding in found if finding.severity == "error"] == []
    return [finding.instruction for finding in found if finding.code == "dead.code"]


@pytest.mark.parametrize(
    "lines",
    [
        ["s = f32[4] all-reduce-start(x), to_apply=sum", "d = f32[4] all-reduce-done(s)"],
        ["y = f32[4]{0} all-reduce(x), constrain_layout=true, to_apply=sum"],
        ["y = f32[4] collective-broadcast(x), replica_groups={}"],
        ["y = f32[4] call(x), to_apply=noisy"],
        [
            "s = ((f32[4]), f32[4], s32[]) call-start(x), to_apply=noisy",
            "u = ((f32[4]), f32[4], s32[]) call-update(s)",
            "d = f32[4] call-done(u)",
        ],
    ],
    ids=lambda lines: lines[0].partition("(x)")[0].split()[-1],
)
def test_an_effect_is_live(lines):
    assert dead(*lines) == []


def test_a_plain_collective_is_not():
    assert dead("y = f32[4] all-reduce(x), to_apply=sum") == ["y"]
