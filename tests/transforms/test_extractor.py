import json

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.module import Module
from hlo_lab.transforms.extractor import extract_region, with_outputs
from support import EXAMPLE_INPUTS, EXAMPLE_LOG, SUM, entry, shared, xla_text

HEADER = ", is_scheduled=true, entry_computation_layout={(f32[2], f32[])->f32[]}"
TEXT = entry(
    "x = f32[2] parameter(0)",
    "z = f32[] parameter(1)",
    "a = f32[2] negate(x)",
    "b = f32[2] abs(x)",
    "d = f32[2] add(b, b), control-predecessors={a, b}",
    "ROOT r = f32[] reduce(d, z), dimensions={0}, to_apply=sum",
    before=SUM,
    header=HEADER,
)


def test_it_keeps_what_the_instruction_needs_and_all_parameters():
    part = hl.extract(TEXT, "d")
    assert [instruction.name for instruction in part.instructions] == ["x", "z", "b", "d"]
    assert hl.check(part) == []
    assert "control-predecessors={%b}" in xla_text(part.to_text())
    assert hl.run(part, [[1, -2], 0]).outputs[0].tolist() == [2, 4]


def test_an_instruction_of_a_callee_takes_the_callees_parameters():
    part = hl.extract(TEXT, "c")
    assert (part.entry.name, len(part.computations)) == ("sum", 1)
    assert hl.run(part, [3, 4]).outputs == [7]


def test_a_sound_part_of_a_broken_module_runs():
    text = entry(
        "x = f32[2] parameter(0)",
        "a = f32[2] negate(x)",
        "b = f32[2] abs(",
        "c = f32[2] add(a, gone)",
    )
    assert hl.run(hl.extract(text, "a"), [[1, 2]]).outputs[0].tolist() == [-1, -2]
    with pytest.raises(hl.HloLabError, match="depends on gone, which e does not define"):
        hl.extract(text, "c")
    with pytest.raises(hl.HloLabError, match="no instruction named 'q'"):
        hl.extract(text, "q")


def test_each_part_gives_the_traced_value():
    module = hl.load(EXAMPLE_LOG)
    trace = hl.trace(module, EXAMPLE_INPUTS)
    for instruction in module.entry.instructions:
        outputs = hl.run(hl.extract(module, instruction.name), EXAMPLE_INPUTS).outputs
        wanted = trace[instruction.name]
        for found, leaf in zip(
            outputs, wanted if isinstance(wanted, tuple) else [wanted], strict=True
        ):
            np.testing.assert_allclose(found, leaf, rtol=1e-6, strict=True)


def test_a_sort_in_a_crash_log():
    inputs = json.loads(shared("cases/nms_crash_2020.json").read_text())["inputs"]
    scores, order = hl.run(
        hl.extract(shared("cases/nms_crash_2020.log"), "sort.130"), inputs
    ).outputs
    assert order.tolist() == [2, 0, 1, 3, 4]  # It is declared static, and XLA keeps it so.
    np.testing.assert_allclose(scores, [0.95, 0.9, 0.5, 0.4])


def test_a_region_takes_its_border_as_parameters():
    region = Module(extract_region(hl.load(TEXT).ir, ["d", "r"], inputs={"b"}))
    assert [parameter.name for parameter in region.entry.parameters] == ["z", "b"]
    doubled, total = hl.run(region, [10, [1, -2]], on="reference").outputs
    assert (doubled.tolist(), total) == ([2, -4], 8)


def test_more_outputs_get_a_header_that_fits():
    exposed = Module(with_outputs(hl.load(TEXT).ir, ["r", "a"]))
    total, negated = hl.run(exposed, [[1, -2], 0]).outputs
    assert (total, negated.tolist()) == (6, [-1, 2])
    assert "entry_computation_layout" not in exposed.attributes
