import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.tools.compare.rounding import in_float64, widened_value
from support import entry
from support.disagreements import ELIDED, giving, product, to_bf16, to_tf32


def against(text, compute, **options):
    run = hl.run(text, on="reference", constants="random")
    return hl.compare(text, on=["reference", giving(run, compute(*run.inputs))], **options)


def wide(text, *inputs):
    inputs = hl.run(text, inputs, on="reference").inputs
    return hl.run(in_float64(hl.load(text).ir), widened_value(inputs), on="reference").outputs


@pytest.mark.parametrize(("name", "rounded"), [("bf16", to_bf16), ("TF32", to_tf32)])
def test_rounded_matmul_inputs_are_recognised_and_called_an_emulation(name, rounded):
    found = against(product(), lambda a, b: rounded(a) @ rounded(b))
    assert not found.equal
    assert (found.rounding.verdict, found.rounding.nearest) == ("yes", "reference")
    assert f"agrees with {name} matmul inputs (emulation)" in repr(found)
    assert "not a run on a TPU or a GPU" in repr(found)
    assert found.rounding.to_frame()[f"{name} matmul inputs (emulation)"][1] < 1e-5


def test_the_factors_of_a_scaled_product_may_be_rounded_too():
    text = entry(
        "a = f32[8,32] parameter(0)",
        "b = f32[32,8] parameter(1)",
        "one = f32[] constant(1)",
        "p = f32[8,1] broadcast(one), dimensions={}",
        "q = f32[1,8] broadcast(one), dimensions={}",
        "ROOT c = f32[8,8] scaled-dot(a, b, p, q), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
    )
    assert against(text, lambda a, b: to_bf16(a) @ to_bf16(b)).rounding.verdict == "yes"


def test_a_product_of_the_highest_precision_is_not_excused():
    text = product(", operand_precision={highest,highest}")
    assert against(text, lambda a, b: to_bf16(a) @ to_bf16(b)).rounding.verdict == "no"


def test_a_wrong_product_is_not_excused():
    assert against(product(), lambda a, b: a[:, 1:] @ b[1:]).rounding.verdict == "no"


def test_another_order_of_summing_may_explain_it():
    found = against(
        product(), lambda a, b: np.cumsum(a[:, :, None] * b, axis=1)[:, -1], rtol=0, atol=0
    )
    assert not found.equal
    assert found.rounding.verdict == "possibly"


def test_an_error_far_below_an_emulations_is_not_called_about_as_large():
    def a_tenth_of_tf32s_error(a, b):
        exact = a.astype(np.float64) @ b
        return exact + 0.1 * np.abs(to_tf32(a) @ to_tf32(b) - exact).max()

    found = against(
        product(), lambda a, b: a_tenth_of_tf32s_error(a, b).astype(np.float32), rtol=0, atol=0
    )
    assert "errs less than TF32 matmul inputs" in repr(found.rounding)


def test_a_huge_element_does_not_excuse_a_small_one():
    text = entry("x = f32[3] parameter(0)", "ROOT y = f32[3] sqrt(x)")
    run = hl.run(text, [[3e38, 4, 9]], on="reference")
    wrong = run.outputs[0] + np.float32([0, 1, 0])
    assert hl.compare(text, on=["reference", giving(run, wrong)]).rounding.verdict == "no"


def test_float64_keeps_a_constants_own_value():
    text = entry(
        "x = f32[] parameter(0)", "c = f32[] constant(0.1)", "ROOT y = f32[] multiply(x, c)"
    )
    assert wide(text, 3)[0] == 3 * float(np.float32(0.1))


def test_float64_leaves_bits_and_quantisation_alone():
    text = entry(
        "x = f32[] parameter(0)",
        "bits = u32[] bitcast-convert(x)",
        "back = f32[] bitcast-convert(bits)",
        "q = f8e5m2[] convert(x)",
        "h = bf16[] convert(x)",
        "ROOT t = (u32[], f32[], f8e5m2[], bf16[]) tuple(bits, back, q, h)",
    )
    x = np.float32(1.1)
    assert [float(x) for x in wide(text, x)] == [x.view(np.uint32), x, 1, x]


def test_invented_constants_are_widened_too():
    found = against(ELIDED, lambda x: x)
    assert found.rounding.verdict == "no"
    assert found.rounding.accounts[0].distances["float64"] < 1e-6


def test_a_display_does_not_wait_for_a_long_reference_run(monkeypatch):
    monkeypatch.setattr("hlo_lab.tools.compare.result._QUICK", hl.Reference(max_bytes=100))
    found = against(product(), lambda a, b: to_bf16(a) @ to_bf16(b))
    assert "ask for .rounding" in repr(found)
    assert found.rounding.verdict == "yes"
    assert "Rounding explains it" in repr(found)


def test_what_the_reference_cannot_run_is_unknown():
    text = entry(
        "x = f32[2] parameter(0)", 'ROOT y = f32[2] custom-call(x), custom_call_target="gone"'
    )
    hl.register_custom_call("gone", lambda x: x)
    found = against(text, lambda x: x + 1)
    hl.register_custom_call("gone", None)
    assert found.rounding.verdict == "unknown"
    assert "gone" in repr(found.rounding)
