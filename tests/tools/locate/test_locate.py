import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.saved_runs import with_values
from hlo_lab.tools.locate import cuts
from hlo_lab.tools.locate.cuts import boundary
from hlo_lab.tools.run.result import Run
from support import NEGATE, SUM, entry
from support.planting import MARK, SURROUNDINGS, Faulty, against_faulty, planted

ALONE = MARK % "alone"
FUSED = MARK % "fused"


def located(text, inputs):
    return hl.locate(against_faulty(text, inputs))


@pytest.mark.parametrize("at", [0, 0.4, 1])
@pytest.mark.parametrize("surroundings", SURROUNDINGS)
def test_the_fault_is_named_among_rounding_noise(surroundings, at):
    found = located(*planted(60, "alone", at=at, surroundings=surroundings))
    assert (found.instruction, found.together_with, found.within) == ("culprit", (), ())
    assert found.compiles == 3
    assert "by itself" in repr(found)


@pytest.mark.parametrize(
    ("housing", "within"),
    [
        ("call", [("call", None)]),
        ("fusion", [("fusion", None)]),
        ("branch", [("branch", None)]),
        ("loop", [("loop", 1)]),
        ("loops", [("loops", 1), ("loop", 1)]),
    ],
)
def test_it_descends(housing, within):
    found = located(*planted(30, "fused", housing=housing))
    assert (found.instruction, found.together_with) == ("culprit", ("product",))
    assert list(found.within) == within


@pytest.mark.parametrize("fault", ["fused", "shared"])
def test_a_fault_that_exposure_hides_takes_a_logarithmic_number_of_compiles(fault):
    counts = []
    for size in (32, 256):
        comparison = against_faulty(*planted(size, fault, at=0.3))
        compiled = comparison.sides[1].backend.compiled
        compiled.clear()
        found = hl.locate(comparison)
        assert found.instruction == "culprit"
        assert "cuts were searched" in repr(found)
        assert found.compiles == len(compiled) <= 3 * math.log2(size) + 6
        counts.append(found.compiles)
    assert counts[1] - counts[0] <= 8


def test_cuts_are_searched_where_all_the_values_would_not_fit(monkeypatch):
    monkeypatch.setattr(cuts, "_MOST_EXPOSED_BYTES", 100)
    assert located(*planted(40, "alone")).instruction == "culprit"


def test_a_nan_that_only_one_side_makes():
    made = located(*planted(40, "poison"))
    assert (made.instruction, made.amplifier) == ("culprit", None)
    assert made.errors["culprit"].error.nan_mismatches == 64
    grown = located(*planted(40, "nan"))
    assert (grown.instruction, grown.amplifier) == ("culprit", "amplifier")
    assert "turns it into a NaN" in repr(grown)


def test_an_amplifier_of_ordinary_rounding_is_not_the_creator():
    text = entry(
        "x = f32[4] parameter(0)",
        "y = f32[4] parameter(1)",
        "t = f32[4] tanh(x)",
        "n = f32[4] negate(t)",
        "d = f32[4] add(n, y)",
        "s = f32[4] sign(d)",
        "ROOT r = f32[4] add(s, x)",
    )
    x = np.float32([0.3, 0.5, 0.7, 0.9])
    found = located(text, [x, np.tanh(x.astype(float)).astype("f4")])
    assert (found.instruction, found.amplifier) == ("t", "s")
    assert "ordinary rounding" in repr(found)
    roles = found.to_frame().set_index("instruction")["role"]
    assert list(roles) == [
        "creates",
        "within tolerance",
        "within tolerance",
        "amplifies",
        "differs",
    ]


def test_an_op_that_amplifies_rounding_and_also_errs_is_the_creator():
    text = entry(
        "x = f32[4] parameter(0)",
        "y = f32[4] parameter(1)",
        "e = f32[4] exponential(x)",
        "m = f32[4] multiply(e, e)",
        f"ROOT d = f32[4] subtract(m, y), {FUSED}",
    )
    x = np.float32([6.1, 6.3, 6.7, 6.9])
    found = located(text, [x, np.exp(x.astype(float)).astype("f4") ** 2])
    assert (found.instruction, found.together_with) == ("d", ("m",))


def test_the_first_fault_that_matters_is_named():
    text = entry(
        "x = f32[2] parameter(0)",
        f"masked = f32[2] negate(x), {ALONE}",
        f"dead = f32[2] negate(x), {ALONE}",
        "never = pred[2] compare(x, x), direction=NE",
        "kept = f32[2] select(never, masked, x)",
        f"first = f32[2] negate(kept), {ALONE}",
        f"second = f32[2] abs(x), {ALONE}",
        "ROOT both = (f32[2], f32[2], f32[2]) tuple(x, second, first)",
    )
    assert located(text, [[1, 2]]).instruction == "first"


def counting_loop(body, condition="go = pred[] compare(i, n), direction=LT", iterations=1000):
    state = "(f32[], f32[])"
    before = f"""
more {{
  s = {state} parameter(0)
  i = f32[] get-tuple-element(s), index=0
  n = f32[] constant({iterations})
  {condition}
}}
step {{
  s = {state} parameter(0)
  i = f32[] get-tuple-element(s), index=0
  h = f32[] get-tuple-element(s), index=1
  one = f32[] constant(1)
  next = f32[] add(i, one)
  {body}
  ROOT t = {state} tuple(next, new)
}}
"""
    return entry(
        "x = f32[] parameter(0)",
        "zero = f32[] constant(0)",
        f"start = {state} tuple(zero, x)",
        f"w = {state} while(start), condition=more, body=step",
        "ROOT r = f32[] get-tuple-element(w), index=1",
        before=before,
    )


def chaos(start, times):
    """Each step about trebles an error, and rounds a little itself."""
    lines, last = [], start
    for n in range(times):
        lines += [
            f"{start}.s{n} = f32[] sine({last})",
            f"{start}.m{n} = f32[] multiply({start}.s{n}, gain)",
        ]
        last = f"{start}.m{n}"
    return lines, last


def test_a_fault_is_named_though_rounding_before_it_would_spoil_the_outputs_too():
    (early, before), (late, _) = chaos("x", 2), chaos("bad", 40)
    lines = ["x = f32[] parameter(0)", "gain = f32[] constant(7)", *early]
    found = located(entry(*lines, f"bad = f32[] negate({before}), {ALONE}", *late), [0.1])
    assert found.instruction == "bad"
    assert "spoils the outputs too" in repr(found)
    assert (
        located(entry(*lines, f"bad = f32[] negate({before})", *late), [0.1]).instruction == "x.s0"
    )


def test_and_so_in_a_loop():
    body = f"""gain = f32[] constant(7)
  wave = f32[] sine(h)
  big = f32[] multiply(wave, gain)
  bad = f32[] abs(i), {ALONE}
  new = f32[] add(big, bad)"""
    found = located(counting_loop(body, iterations=40), [0.3])
    assert (found.instruction, list(found.within)) == ("bad", [("w", 2)])
    assert "Rounding from wave on spoils the outputs too" in repr(found)


def test_the_iteration_is_found_with_one_compile():
    body = f"""late = f32[] constant(136)
  over = f32[] subtract(i, late)
  nothing = f32[] constant(0)
  wrong = f32[] maximum(over, nothing), {ALONE}
  new = f32[] add(h, wrong)"""
    found = located(counting_loop(body, iterations=140), [0])
    assert (found.instruction, list(found.within)) == ("wrong", [("w", 138)])
    assert found.compiles <= 7


def test_a_loop_that_forgets_says_where_its_state_first_differs():
    found = located(counting_loop(f"new = f32[] negate(next), {ALONE}", iterations=9), [0])
    assert (found.instruction, list(found.within)) == ("new", [("w", 9)])
    assert "w differs from iteration 1 on" in repr(found)


def test_a_fault_in_a_condition():
    condition = f"far = f32[] abs(i), {ALONE}\n  ROOT go = pred[] compare(far, n), direction=LT"
    found = located(counting_loop("new = f32[] add(h, one)", condition, iterations=10), [0])
    assert (found.instruction, list(found.within)) == ("far", [("w", 9)])


def test_a_name_that_repeats_is_qualified_and_the_right_call_is_named():
    text = entry(
        "x = f32[] parameter(0)",
        "zero = f32[] subtract(x, x)",
        "harmless = f32[] call(zero), to_apply=f",
        "y = f32[] add(harmless, x)",
        "ROOT harmful = f32[] call(y), to_apply=f",
        before=f"f {{\n x = f32[] parameter(0)\n ROOT y = f32[] negate(x), {ALONE}\n}}\n",
    )
    found = located(text, [3])
    assert (found.instruction, list(found.within)) == ("f/y", [("harmful", None)])


def test_real_sizes_cross_a_cut():
    text = entry(
        "x = f32[<=6] parameter(0)",
        "a = f32[6] abs(x)",
        f"n = f32[6] negate(a), {ALONE}",
        "zero = f32[] constant(0)",
        "ROOT r = f32[] reduce(n, zero), dimensions={0}, to_apply=sum",
        before=SUM,
    )
    found = located(text, [[1, 2, 3]])
    assert (found.instruction, found.errors["n"].error.elements) == ("n", 3)


def test_a_fault_on_one_device_of_two():
    text = entry(
        "x = f32[2] parameter(0)",
        f"n = f32[2] negate(x), {ALONE}",
        "all = f32[2] all-reduce(n), replica_groups={{0,1}}, to_apply=sum",
        "ROOT r = f32[2] add(all, x)",
        before=SUM,
    )
    assert located(text, [hl.PerDevice([[0, 0], [1, 2]])]).instruction == "n"


def saved_against_reference(tmp_path, module, inputs, values):
    """The run is the faulty backend's, as if it came from another machine."""
    backend = Faulty()
    run = Run.of(backend.run(module.ir, inputs))
    run = replace(run, ir_module=module.ir, _with_values=partial(with_values, backend.run))
    return hl.compare(
        module, inputs, on=["reference", run.save(tmp_path / "far.run", values=values)]
    )


@pytest.mark.parametrize(
    ("housing", "named"), [("entry", "culprit"), ("loop", "loop"), ("call", "call")]
)
def test_a_saved_run_as_one_side(tmp_path, housing, named):
    found = hl.locate(
        saved_against_reference(tmp_path, *planted(40, "alone", housing=housing), True)
    )
    assert (found.instruction, found.compiles, found.together_with) == (named, 0, None)
    assert ("no values from inside" in repr(found)) == (housing != "entry")


def test_a_saved_run_with_few_values_gives_a_range(tmp_path):
    module, inputs = planted(40, "alone")
    (after,) = (
        x.name for x in module.instructions if x.opcode == "add" and "culprit" in x.operands
    )
    found = hl.locate(
        saved_against_reference(tmp_path, module, inputs, [module["culprit"].operands[0], after])
    )
    assert found.instruction == after
    assert "may also be in 4 earlier instructions: culprit" in repr(found)


@pytest.mark.parametrize(
    ("values", "words"), [(False, "outputs only"), (True, "changed what XLA fused")]
)
def test_a_saved_run_that_cannot_tell(tmp_path, values, words):
    with pytest.raises(hl.HloLabError, match=words):
        hl.locate(saved_against_reference(tmp_path, *planted(20, "fused"), values))


def test_a_notebook_shows_the_graph_with_the_error_painted(monkeypatch):
    pytest.importorskip("anywidget")
    shown = []
    monkeypatch.setattr("IPython.display.display", lambda output, **_: shown.append(output))
    located(*planted(20, "alone", housing="loop"))._ipython_display_()
    words, graph = shown
    assert "culprit" in words["text/html"]
    assert graph.widget.selected == "culprit"
    assert "error ÷ tolerance" in graph.to_svg()


def test_what_has_no_answer_says_why():
    with pytest.raises(hl.HloLabError, match="agree on flip"):
        located(NEGATE, [[1, 2]])
    with pytest.raises(hl.HloLabError, match=r"result of hl\.compare, not a str"):
        hl.locate(NEGATE)
    short = hl.compare(
        counting_loop("new = f32[] abs(h)"), on=["reference", hl.Reference(max_steps=9)]
    )
    with pytest.raises(hl.HloLabError, match=r"failed\. hl\.reduce"):
        hl.locate(short)


def test_a_search_steps_around_cuts_that_will_not_run():
    def shows(n):
        return None if n % 5 == 0 else n >= 63

    assert boundary(range(101), shows) == (62, 63)
    assert boundary(range(101), lambda n: None if n in (62, 63) else n >= 63) == (61, 64)
    assert boundary(range(101), lambda n: None) == (0, 100)


@pytest.mark.parametrize("verb", [hl.locate, hl.bisect, hl.reduce])
def test_unlike_numbers_of_devices_are_no_difference_to_follow(verb):
    comparison = hl.compare(NEGATE, on=["cpu", hl.Xla(devices=2)])
    with pytest.raises(hl.HloLabError, match="2 devices against 1"):
        verb(comparison)
