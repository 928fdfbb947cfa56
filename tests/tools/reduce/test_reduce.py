import itertools
import time

import numpy as np
import pytest

import hlo_lab as hl
from support import ENDLESS, NEGATE, SUM, entry
from support.planting import (
    HOUSINGS,
    MARK,
    REFERENCE,
    Faulty,
    against_faulty,
    needs_xla_with,
    planted,
)


def opcodes(module):
    return [instruction.opcode for instruction in module.instructions]


@pytest.mark.parametrize(
    ("housing", "fault"), list(zip(HOUSINGS, itertools.cycle(["fused", "nan", "alone"])))
)
def test_a_mismatch_shrinks_to_its_cause(housing, fault):
    small = hl.reduce(against_faulty(*planted(40, fault, housing=housing, surroundings="layers")))
    assert len(small.module.instructions) == {"fused": 5, "nan": 6, "alone": 2}[fault]
    assert "culprit" in small.module
    assert all(array.size == 1 for array in small.inputs)
    again = against_faulty(small.module, small.inputs)
    assert not again.equal
    assert bool(again.cells[0].error.nan_mismatches) == (fault == "nan")
    assert small.ending == "finished"


def test_a_long_way_to_the_amplifier_is_cut_short():
    lines = ["x = f32[4] parameter(0)", "y = f32[4] parameter(1)", "v0 = f32[4] tanh(x)"]
    lines += [f"v{n + 1} = f32[4] negate(v{n})" for n in range(60)]
    lines += ["d = f32[4] subtract(v60, y)", "ROOT s = f32[4] sign(d)"]
    x = np.float32([0.3, 0.5, 0.7, 0.9])
    small = hl.reduce(against_faulty(entry(*lines), [x, np.tanh(x.astype(float)).astype("f4")]))
    assert sorted(opcodes(small.module)) == ["parameter", "parameter", "sign", "subtract", "tanh"]


def test_a_fault_that_needs_its_loop_keeps_it():
    class OnlyInLoops(Faulty):
        def run(self, module, inputs):
            if any(MARK % "alone" in x.attributes.text for x in module.entry.instructions):
                return REFERENCE.run(module, inputs)
            return super().run(module, inputs)

    module, inputs = planted(12, "alone", housing="loop")
    comparison = against_faulty(module, inputs, OnlyInLoops())
    found = hl.locate(comparison)
    assert found.instruction == "loop"
    assert "vanishes when iteration 1 is compiled outside it" in repr(found)
    small = hl.reduce(comparison).module
    assert "while" in opcodes(small)
    assert "culprit" in small
    assert len(small.instructions) <= 20


def test_a_predicate_on_the_module():
    module, _ = planted(200, "alone", surroundings="layers", housing="call")
    seen = []

    def has_dot_of_sum(candidate):
        seen.append(candidate)
        return any(
            x.opcode == "dot" and candidate[x.operands[0]].opcode == "add"
            for x in candidate.instructions
        )

    small = hl.reduce(module, has_dot_of_sum)
    assert sorted(set(opcodes(small.module))) == ["add", "dot", "parameter"]
    assert len(small.module.instructions) <= 5
    assert small.tries < 60
    assert not any(x.severity == "error" for module in seen for x in hl.check(module))


def test_a_predicate_on_the_inputs_too():
    text = entry(
        "x = f32[64] parameter(0)",
        "a = f32[64] add(x, x)",
        "l = f32[64] log(a)",
        "ROOT n = f32[64] negate(l)",
    )
    x = np.ones(64, "f4")
    x[41] = -1

    def makes_nan(module, inputs):
        return hl.trace(module, inputs).first_nan

    small = hl.reduce((text, makes_nan), inputs=[x])
    assert opcodes(small.module) == ["parameter", "log"]
    assert small.inputs[0].tolist() == [-2]
    assert np.isnan(hl.run(small.module, on="reference").outputs[0]).all()


def test_an_invalid_module_shrinks_by_its_finding():
    text = entry(
        "x = f32[2] parameter(0)",
        "a = f32[2] abs(x)",
        "bad = f32[3] concatenate(a, a), dimensions={0}",
        "ROOT n = f32[3] negate(bad)",
    )
    small = hl.reduce(text, lambda m: any(x.code == "shape.concatenate" for x in hl.check(m)))
    assert opcodes(small.module) == ["parameter", "concatenate"]


UNKNOWN = entry(
    "x = f32[4] parameter(0)",
    "a = f32[4] abs(x)",
    'first = f32[4] custom-call(a), custom_call_target="nobody_has_this"',
    "b = f32[4] negate(first)",
    'ROOT second = f32[4] custom-call(b), custom_call_target="nor_this"',
)


@pytest.mark.parametrize("on", ["reference", "cpu"])
def test_an_error_shrinks_to_the_same_error(on):
    with pytest.raises(hl.BackendError) as caught:
        hl.run(UNKNOWN, on=on)
    small = hl.reduce(caught.value)
    assert opcodes(small.module) == ["parameter", "custom-call"]
    with pytest.raises(hl.BackendError) as again:
        hl.run(small.module, on=on)
    assert again.value.instruction == caught.value.instruction
    assert caught.value.instruction in small.failure


def test_a_comparison_with_a_failed_backend_shrinks_that_failure():
    small = hl.reduce(
        hl.compare(ENDLESS, on=[hl.Reference(max_steps=50), hl.Reference(max_steps=60)]), budget=1.5
    )
    assert "while" in opcodes(small.module)
    assert "run.limit" in small.failure


def test_the_best_so_far_survives_an_interrupt():
    module, _ = planted(100, "alone")
    calls = itertools.count()

    def has_culprit(candidate):
        if next(calls) == 4:
            raise KeyboardInterrupt
        return candidate["culprit"].opcode == "negate"

    small = hl.reduce(module, has_culprit)
    assert small.ending == "interrupted"
    assert 2 < len(small.module.instructions) < len(module.instructions)
    assert "culprit" in small.module
    assert "interrupted" in repr(small)


def test_the_budget_holds():
    def slow(candidate):
        time.sleep(0.1)
        return candidate["culprit"].opcode == "negate"

    small = hl.reduce(planted(100, "alone")[0], slow, budget=0.3)
    assert (small.ending, small.tries <= 3) == ("out of time", True)
    assert hl.reduce(against_faulty(*planted(20, "alone")), budget=1e-9).ending == "out of time"


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((NEGATE,), {}, "a module and a function"),
        ((NEGATE, lambda m: False), {}, "false of flip itself"),
        ((NEGATE, lambda: True), {}, r"takes \(module\) or"),
        ((NEGATE, lambda m: True), {"budget": 0}, "positive number"),
        ((hl.BackendError("lost"),), {}, "does not have its module"),
        ((hl.BackendError("lost"), lambda m: True), {}, "go with a module"),
    ],
)
def test_bad_arguments(arguments, options, words):
    with pytest.raises(hl.HloLabError, match=words):
        hl.reduce(*arguments, **options)


def test_an_index_beyond_a_tuple_is_left_as_it_is():
    lines = (
        "x = f32[] parameter(0)",
        "t = (f32[]) tuple(x)",
        "g = f32[] get-tuple-element(t), index=3",
    )
    text = entry(*lines, "y = f32[] call(g, g), to_apply=sum", before=SUM)
    small = hl.reduce(text, lambda m: any("index=3" in x.to_text() for x in m.instructions))
    assert small.module.entry.root.attributes["index"] == "3"


def test_a_backend_that_is_absent_does_not_hide_a_mismatch():
    needs_xla_with("fast-max")
    text = entry("x = f32[2] parameter(0)", "y = f32[2] parameter(1)", "z = f32[2] maximum(x, y)")
    fast = hl.Xla(options={"xla_cpu_enable_fast_min_max": True})
    sides = [hl.Xla(python="/no/such/python"), "reference", fast]
    comparison = hl.compare(text, [[1, np.nan], [np.nan, 1]], on=sides)
    assert hl.reduce(comparison).module.entry.root.opcode == "maximum"
