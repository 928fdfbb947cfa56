"""What the report says of each verdict."""

import re
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.reference.interpreter import Interpreter
from hlo_lab.tools.compare.summary import times
from support import NEGATE, entry
from support.disagreements import UNKNOWN_CALL, between, giving

ROOTS = entry("x = f32[4] parameter(0)", "ROOT y = f32[4] sqrt(x)")


def headline(comparison):
    return repr(comparison).split("\n")[0]


def altered(source, change, inputs=None, **options):
    """The reference against a saved run whose outputs `change` made from the right ones."""
    run = hl.run(source, inputs, on="reference")
    return hl.compare(run.module, on=["reference", giving(run, *change(*run.outputs))], **options)


def bands(price):
    return jnp.floor(price / 55)


def test_equal_is_no_alarm():
    found = altered(ROOTS, lambda y: [np.nextafter(y, 9)], [[2, 3, 5, 7]])
    assert headline(found).endswith(": equal, no alarm: saved elsewhere agrees with reference")
    assert not re.search("tolerance|NaN|ill-conditioned|Next", repr(found))


def test_a_rounding_names_its_amplifier_and_the_python_line():
    module = hl.load(bands, args=[np.float32([50, 55, 60])])
    found = altered(module, lambda _: [np.float32([0, 0, 1])])
    assert "rounding, no alarm: saved elsewhere differs from reference" in headline(found)
    line = bands.__code__.co_firstlineno + 1
    assert f"test_summary.py:{line}  return jnp.floor(price / 55)" in repr(found)
    assert found.amplifier.instruction in repr(found)
    assert not re.search("mismatch|Next", repr(found))
    assert found.rounding.verdict == "yes"
    assert found.to_frame()[["status", "verdict"]].values.tolist() == [["different", "rounding"]]


def test_an_unspecified_names_the_op():
    ends = ("a = f32[] constant(0)", "b = f32[] constant(1)")
    text = entry(*ends, "dice = f32[4] rng(a, b), distribution=rng_uniform")
    found = altered(text, lambda drawn: [drawn[::-1]])
    assert "unspecified, no alarm" in headline(found)
    assert "dice" in repr(found)
    errors = found.heat_maps().data[2]
    assert np.all((errors.z > -0.01) & (errors.z < 0))
    assert not errors.customdata[..., 6].any()
    assert found.rounding.verdict == "no"


def test_a_mismatch_says_how_far_beyond_the_noise_it_is_and_what_to_call():
    found = altered(ROOTS, lambda y: [y * np.float32(1.01)], [[2e-12, 3e-12, 5e-12, 7e-12]])
    said = re.search(r"mismatch: .* by ([\d,]+) times the rounding noise", headline(found))
    (ratio,) = found.to_frame()["error_over_noise"]
    assert float(said[1].replace(",", "")) == pytest.approx(ratio, rel=0.05)
    assert 1e3 < ratio < 0.01 * 2**24
    assert all(f"hl.{verb}" in repr(found) for verb in ("locate", "bisect", "reduce"))
    assert "no alarm" not in repr(found)


def test_an_unknown_says_why():
    hl.register_custom_call("nobodys", lambda x: x)
    run = hl.run(UNKNOWN_CALL, on="reference")
    hl.register_custom_call("nobodys", None)
    found = hl.compare(UNKNOWN_CALL, on=[run, giving(run, run.outputs[0] + 1)])
    assert ": unknown: " in headline(found)
    assert "nobodys" in repr(found)
    assert "nobodys" in found.to_frame()["reason"][0]
    assert "error / tolerance" in [x.text for x in found.heat_maps().layout.annotations]


def test_only_a_failure_of_xla_is_sent_to_bisect():
    assert "hl.bisect names the pass" in repr(hl.compare(UNKNOWN_CALL, check=False))
    assert "Next" not in repr(hl.compare(UNKNOWN_CALL, on=["reference", "reference"]))


def test_a_given_tolerance_is_named_in_place_of_the_noise():
    found = between(np.float32([100]), np.float32([101]), rtol=1e-3)
    assert headline(found).endswith("differs from reference beyond the given tolerance")
    assert "rtol=0.001, atol=0.0001" in repr(found)


def test_each_side_has_its_own_clause():
    run = hl.run(NEGATE, [[1, 2]], on="reference")
    wrong = replace(giving(run, np.float32([5, 5])), backend="wrong")
    found = hl.compare(NEGATE, on=["reference", giving(run, *run.outputs), wrong])
    assert re.search("mismatch: saved wrong differs .*; saved elsewhere agrees", headline(found))


def test_nans_on_both_sides_are_in_the_headline_if_most_outputs_have_them():
    def logs(*arrays):
        return [jnp.log(x) for x in arrays]

    good, bad, on = np.float32([1, 2]), np.float32([1, -1]), ["reference", "reference"]
    most, few = (hl.compare(logs, args=[good, x, bad], on=on) for x in (bad, good))
    assert headline(most).endswith("but 2 of 3 outputs have NaN on both sides")
    assert "NaN" not in headline(few)
    assert "NaN on both sides, which agrees and proves nothing: result[2]." in repr(few)
    assert list(few.to_frame()["nans"]) == [0, 0, 1]


def test_an_output_that_is_all_noise_is_said_to_prove_nothing():
    def chaos(x):
        for _ in range(60):
            x = 3.9 * x * (1 - x)
        return x

    module = hl.load(chaos, args=[np.linspace(0.1, 0.4, 16, dtype="f4")])
    found = altered(module, lambda x: [np.nextafter(x, 9)])
    assert headline(found).endswith("so ill-conditioned that agreement proves nothing")
    assert found.to_frame()["ill_conditioned"][0]


def test_hundreds_of_outputs_give_a_short_report_with_the_worst_first():
    def spoil(*outputs):
        spoilt = [y * np.float32(1.01) if n % 10 == 0 else y for n, y in enumerate(outputs)]
        spoilt[77] = outputs[77] * 2  # The smallest absolute error, and the most times the noise.
        return spoilt

    arrays = [np.float32([2, 3]) * (1e-20 if n == 77 else 1) for n in range(200)]
    found = altered(hl.load(lambda xs: [jnp.sqrt(x) for x in xs], args=[arrays]), spoil)
    lines = repr(found).split("\n")
    assert len(lines) < 25
    assert lines[1].endswith("200 outputs: 21 mismatch, 179 equal")
    assert "result[77] " in lines[2]
    assert found.heat_maps().layout.title.text.startswith("result[77] ")
    places, _, verdicts = found.table().data[0].cells.values
    assert (places[0], verdicts[0][:9], verdicts[-1]) == (
        "result[77] f32[2]",
        "mismatch:",
        "identical",
    )


def test_the_table_wraps_a_long_path():
    keys = {"k" * 30: {"m" * 30: {"n" * 30: {"<b>": np.float32([1, 2])}}}}
    found = altered(hl.load(lambda tree: tree, args=[keys]), lambda y: [y * 2])
    lines = found.table().data[0].cells.values[0][0].split("<br>")
    assert max(map(len, lines)) < 80
    assert "".join(lines).endswith(f"['{'n' * 30}']['&lt;b&gt;'] f32[2]")


@pytest.mark.parametrize("options", [{}, {"rtol": 1e-3}])
def test_a_display_makes_no_run_of_its_own(options, monkeypatch):
    found = altered(ROOTS, lambda y: [y * 2], [[2, 3, 5, 7]], **options)
    assert found.verdict == "mismatch"
    monkeypatch.setattr(Interpreter, "__init__", None)
    assert "4 of 4 differ" in repr(found)
    assert "4 of 4 differ" in found._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize(
    ("ratio", "words"),
    [(0.456, "0.46"), (1.01, "just over 1"), (9.99, "10"), (12345, "12,000"), (3e9, "3e+09")],
)
def test_a_ratio_has_two_digits(ratio, words):
    assert times(ratio) == f"{words} times"
