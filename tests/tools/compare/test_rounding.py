"""`Comparison.rounding`: it agrees with the verdict, and says which side is more accurate."""

import numpy as np
import pytest

import hlo_lab as hl
from support import entry
from support.disagreements import ELIDED, giving, product, to_bf16


def against(text, compute, **options):
    run = hl.run(text, on="reference", constants="random")
    return hl.compare(text, on=["reference", giving(run, compute(*run.inputs))], **options)


def in_order(a, b):
    return np.cumsum(a[:, :, None] * b, axis=1)[:, -1]


def test_a_wrong_product_is_not_excused():
    found = against(product(), lambda a, b: a[:, 1:] @ b[1:])
    assert (found.verdict, found.rounding.verdict) == ("mismatch", "no")
    assert found.rounding.nearest == "reference"


def test_the_distances_are_those_of_numpy():
    found = against(product(), lambda a, b: a[:, 1:] @ b[1:])
    a, b = map(np.float64, found.inputs)
    ours, theirs = (side.run.outputs[0] for side in found.sides)
    frame = found.rounding.to_frame()
    assert list(frame["backend"]) == ["reference", "saved elsewhere"]
    assert list(frame["float64"]) == pytest.approx([abs(x - a @ b).max() for x in (ours, theirs)])
    assert list(frame["the declared types"]) == pytest.approx([0, abs(theirs - ours).max()])


def test_a_product_of_the_highest_precision_is_not_excused():
    text = product(", operand_precision={highest,highest}")
    assert against(text, lambda a, b: to_bf16(a) @ to_bf16(b)).rounding.verdict == "no"


def test_under_a_given_tolerance_it_answers_by_the_noise():
    strict = against(product(), in_order, rtol=0, atol=0)
    assert "ask for .rounding" in repr(strict)
    assert (strict.verdict, strict.rounding.verdict) == ("mismatch", "yes")
    assert "Rounding explains it" in repr(strict)
    assert "ask for .rounding" not in repr(strict)
    lax = against(product(), lambda a, b: a @ b * np.float32(1.01), rtol=0.1)
    assert (lax.verdict, lax.rounding.verdict) == ("equal", "no")


def test_with_no_difference_there_is_nothing_to_explain():
    found = against(product(), in_order)
    assert (found.verdict, found.rounding.verdict) == ("equal", "unknown")
    assert found.rounding.nearest is None
    assert "float64" in found.rounding.to_frame()


def test_a_huge_element_does_not_excuse_a_small_one():
    text = entry("x = f32[3] parameter(0)", "ROOT y = f32[3] sqrt(x)")
    run = hl.run(text, [[3e38, 4, 9]], on="reference")
    wrong = run.outputs[0] + np.float32([0, 1, 0])
    assert hl.compare(text, on=["reference", giving(run, wrong)]).rounding.verdict == "no"


def test_invented_constants_are_widened_too():
    found = against(ELIDED, lambda x: x)
    assert found.rounding.verdict == "no"
    assert found.rounding.to_frame()["float64"][0] < 1e-6


def test_what_the_reference_cannot_run_is_unknown():
    text = entry(
        "x = f32[2] parameter(0)", 'ROOT y = f32[2] custom-call(x), custom_call_target="gone"'
    )
    hl.register_custom_call("gone", lambda x: x)
    found = against(text, lambda x: x + 1)
    hl.register_custom_call("gone", None)
    assert (found.verdict, found.rounding.verdict) == ("unknown", "unknown")
    assert "gone" in repr(found.rounding)
