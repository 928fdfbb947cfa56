import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.reference import store
from support import ENDLESS, EXAMPLE_INPUTS, EXAMPLE_LOG, entry, python
from support.looping import LOGS, LOGS_INPUTS

CONDITION = ["s", "i", "three", "go_on"]
BODY = ["state", "n", "v", "one", "next", "logs", "new"]
ORDER = ["x", "zero", "start", *(CONDITION + BODY) * 3, *CONDITION, "loop", "y"]
NESTED = """HloModule nested
double { a = s32[] parameter(0) ROOT b = s32[] add(a, a) }
seven { ROOT c = s32[] constant(7) }
small { p = s32[] parameter(0) limit = s32[] call(), to_apply=seven ROOT more = pred[] compare(p, limit), direction=LT }
grow { q = s32[] parameter(0) twice = s32[] call(q), to_apply=double ROOT again = s32[] call(twice), to_apply=double }
ENTRY e { x = s32[] parameter(0) ROOT loop = s32[] while(x), condition=small, body=grow }"""


@pytest.fixture(scope="module")
def stepper():
    return hl.trace(LOGS, LOGS_INPUTS).stepper()


def steps_of(name):
    return [step for step, label in enumerate(ORDER, 1) if label == name]


def press(stepper, go):
    stepper._controls._handle_custom_msg({"id": "", "go": go}, [])
    return stepper._controls.shown


def drawn(stepper):
    """The value on each node."""
    rows = ((box.node.key, row) for box, _ in stepper._session.drawing.boxes for row in box.rows)
    return {key: row.text for key, row in rows if row.kind == "value" and row.text.strip()}


def test_steps_come_in_the_order_of_the_run(stepper):
    walked = []
    for step in range(1, stepper.steps + 1):
        stepper.step = step
        walked.append(stepper.instruction)
        assert stepper._explorer.selected == stepper.instruction
    assert walked == ORDER


def test_each_iteration_has_its_own_values(stepper):
    expected = np.float32(LOGS_INPUTS[0])
    for iteration, stepper.step in enumerate(steps_of("logs"), 1):
        with np.errstate(invalid="ignore"):
            expected = np.log(expected)
        np.testing.assert_allclose(stepper.value, expected, rtol=1e-5)
        assert drawn(stepper)["next"] == f"= {iteration}"
        assert (
            stepper._controls.shown["where"]
            == f"main › loop: take_logs, iteration {iteration} of 3"
        )


def test_what_has_not_run_in_this_iteration_has_no_value(stepper):
    stepper.step = steps_of("n")[1]
    assert drawn(stepper) == {"x": "= [2 20 200]", "i": "= 1", "go_on": "= true", "n": "= 1"}
    assert set(stepper._controls.shown["waiting"]) == {*BODY[2:], "loop", "y"}
    stepper.step = 0
    assert (drawn(stepper), stepper.instruction) == ({}, "")


def test_boxes_stay_in_place(stepper):
    places = set()
    for stepper.step in (0, 5, 20, -1):
        places.add(tuple((x.width, x.height, at) for x, at in stepper._session.drawing.boxes))
    assert len(places) == 1


def test_over_and_out(stepper):
    stepper.step = ORDER.index("start") + 1
    assert press(stepper, "over")["step"] == steps_of("loop")[0]
    assert press(stepper, "back")["isInside"]
    stepper.step = steps_of("v")[0]
    assert press(stepper, "over")["step"] == steps_of("one")[0]
    assert press(stepper, "out")["step"] == steps_of("loop")[0]
    stepper.step = -1
    assert press(stepper, "next")["step"] == len(ORDER)


def test_a_jump_lands_on_the_iteration_that_made_the_nan(stepper):
    (stop,) = stepper._controls.stops
    assert (stop["title"], stop["step"]) == ("First NaN", steps_of("logs")[2])
    assert "makes NaN" in press(stepper, stop["step"])["said"][0][1]


def test_details_have_the_operands_and_the_result(stepper):
    stepper.step = steps_of("next")[1]
    grids = stepper._session.look_up({"details": "next"})["grids"]
    found = [(grid["caption"].partition(":")[0], grid["rows"]) for grid in grids]
    assert found == [("n", [["1"]]), ("one", [["1"]]), ("result", [["2"]])]
    assert "n + one" in stepper._controls.shown["does"]


@pytest.mark.parametrize("bad", [len(ORDER) + 1, -len(ORDER) - 1, 1.5, "3", None, True])
def test_a_bad_step_changes_nothing(stepper, bad):
    stepper.step = 2
    with pytest.raises(hl.HloLabError, match="step is a whole number from 0 to 42"):
        stepper.step = bad
    assert (stepper.step, stepper.instruction) == (2, "zero")


def test_step_can_be_observed(stepper):
    stepper.step, heard = 1, []
    stepper.observe(lambda change: heard.append((change.new, stepper.instruction)), "step")
    stepper.step = -1
    assert heard == [(len(ORDER), "y")]


def test_calls_within_a_loop():
    stepper = hl.trace(NESTED, [1]).stepper()
    sums = []
    for step in range(stepper.steps + 1):
        stepper.step = step
        if stepper.instruction == "b":
            sums.append((int(stepper.value), stepper._controls.shown["where"]))
        if stepper.instruction == "q":
            assert "b" not in drawn(stepper)  # It is of the iteration before.
    assert sums == [
        (
            2 ** (2 * iteration - 1 + n),
            f"e › loop: grow, iteration {iteration} of 2 › {call}: double",
        )
        for iteration in (1, 2)
        for n, call in enumerate(["twice", "again"])
    ]


def test_values_that_were_not_kept(monkeypatch):
    monkeypatch.setattr(store, "_LEAST_RECORDS", 16)
    stepper = hl.trace(LOGS, LOGS_INPUTS, budget=0).stepper()
    stepper.step = steps_of("next")[0]
    assert drawn(stepper)["next"] == "all 1"
    stepper.step = steps_of("next")[1]
    assert drawn(stepper)["next"] == stepper._controls.shown["gives"] == "not kept"
    with pytest.raises(hl.HloLabError, match="larger budget="):
        _ = stepper.value
    stepper.step = steps_of("next")[2]
    assert stepper.value.max == 3


def test_a_run_that_is_longer_than_its_record(monkeypatch):
    monkeypatch.setattr(store, "_MOST_IN_ORDER", 10)
    stepper = hl.trace(LOGS, LOGS_INPUTS).stepper()
    assert f"went on for {len(ORDER) - 10} steps" in press(stepper, -1)["said"][0][1]
    assert (stepper.instruction, stepper._controls.stops) == (ORDER[9], [])


def test_a_run_that_failed():
    with pytest.raises(hl.BackendError) as caught:
        hl.trace(ENDLESS, [1], on=hl.Reference(max_steps=50))
    shown = press(caught.value.trace.stepper(), -1)
    assert shown["said"] == [["error", "The run failed after this step."]]


def test_the_graph_follows_in_a_large_module():
    chain = [f"v{n + 1} = f32[] negate(v{n})" for n in range(400)]
    stepper = hl.trace(entry("v0 = f32[] parameter(0)", *chain), [3]).stepper()
    stepper.step = 334
    assert drawn(stepper)["v333"] == "= -3"
    assert "v334" not in drawn(stepper)


def test_it_reads_with_no_kernel():
    trace = hl.trace(EXAMPLE_LOG, EXAMPLE_INPUTS)
    page = trace.stepper()._repr_mimebundle_()["text/html"]
    assert all(name in page for name in trace)
    assert "[&lt;=" in page


def test_it_needs_no_widgets():
    said = python(
        "import sys; sys.modules.update(dict.fromkeys(['anywidget', 'ipywidgets', 'IPython']))\n"
        f"import hlo_lab as hl; s = hl.trace({LOGS!r}, {LOGS_INPUTS}).stepper(); s.step = 12; print(s)"
    )
    assert said.startswith("Step 12 of 42, in main › loop: take_logs, iteration 1 of 3")
    assert said.endswith("Gives 1")
