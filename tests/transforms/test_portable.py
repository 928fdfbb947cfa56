import numpy as np

import hlo_lab as hl
from support import SUM, entry


def test_a_complex_number_becomes_a_pred():
    text = entry("x = c64[<=4] parameter(0)", "r = pred[<=4] convert(x)")
    for on in ("cpu", "reference"):
        assert hl.run(text, [[0, 1j, 2]], on=on).outputs[0].tolist() == [False, True, True]


def test_a_constant_outside_the_entry_keeps_the_sign_of_a_nan():
    callee = "f { ROOT c = f32[2] constant({...}) }\n"
    text = entry("r = f32[2] call(), to_apply=f", before=callee)
    (found,) = hl.run(text, constants={"c": [np.nan, -np.nan]}).outputs
    assert np.signbit(found).tolist() == [False, True]


def test_a_composite_with_only_a_name():
    call = 'y = f32[] call(x, x), to_apply=sum, is_composite=true, frontend_attributes={composite.name="my.sum"}'
    assert hl.run(entry("x = f32[] parameter(0)", call, before=SUM), [2]).outputs == [4]


def test_a_name_that_is_a_type_in_a_control_dependency():
    lines = "x = f32[] parameter(0)", "s1 = f32[] negate(x)"
    text = entry(*lines, "y = f32[] add(s1, s1), control-predecessors={s1}")
    assert hl.run(text, [2]).outputs == [-4]
