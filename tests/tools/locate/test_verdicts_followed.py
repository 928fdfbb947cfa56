"""What `locate` and `reduce` follow under each verdict, and how `locate` ends early."""

import itertools
import json
import time
from dataclasses import dataclass

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.options import RunOptions
from hlo_lab.cli import main
from hlo_lab.tools.compare import result
from hlo_lab.values.tolerance import Tolerance
from support import entry
from support.disagreements import giving
from support.planting import MARK, REFERENCE, Faulty, against_faulty, planted

X = np.float32([0.3, 0.5, 0.7, 0.9])


def rounding_and_a_fault(mark, scale):
    """The first output amplifies rounding to 1, and the second is `scale` times -X."""
    text = entry(
        "x = f32[4] parameter(0)",
        "y = f32[4] parameter(1)",
        "small = f32[4] parameter(2)",
        "t = f32[4] tanh(x)",
        "d = f32[4] subtract(t, y)",
        "s = f32[4] sign(d)",
        f"bad = f32[4] negate(small), {MARK % mark}",
        "ROOT r = (f32[4], f32[4]) tuple(s, bad)",
    )
    return text, [X, np.tanh(X.astype(float)).astype("f4"), X * np.float32(scale)]


@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_a_mismatch_of_any_size_goes_before_rounding(scale):
    comparison = against_faulty(*rounding_and_a_fault("alone", scale))
    assert [cell.verdict for cell in comparison.cells] == ["rounding", "mismatch"]
    found = hl.locate(comparison)
    assert (found.instruction, found.together_with, found.verdict) == ("bad", (), "mismatch")
    assert "only rounding" not in repr(found)
    small = hl.reduce(comparison)
    assert [x.opcode for x in small.module.instructions] == ["parameter", "negate"]
    assert against_faulty(small.module, small.inputs).verdict == "mismatch"


def test_rounding_is_called_so_and_stays_visible():
    comparison = against_faulty(*rounding_and_a_fault("none", 1))
    found = hl.locate(comparison)
    assert (found.instruction, found.amplifier) == ("t", "s")
    assert "only rounding" in repr(found)
    small = hl.reduce(comparison)
    assert against_faulty(small.module, small.inputs).verdict == "rounding"
    assert "rounding explains" in small.failure


def test_the_side_with_the_worst_verdict_is_followed():
    class Rounds(Faulty):
        name = "rounds"

        def run(self, module, inputs):
            return super().run(hl.load(hl.Module(module).to_text().replace("alone", "")).ir, inputs)

    text, inputs = rounding_and_a_fault("alone", 1e-8)
    backends = [REFERENCE, Rounds(), Faulty()]
    comparison = result.compare(hl.load(text).ir, inputs, backends, Tolerance(), RunOptions())
    assert list(map(comparison.verdict_of, comparison.sides)) == ["equal", "rounding", "mismatch"]
    found = hl.locate(comparison)
    assert (found.backends[1], found.instruction) == ("faulty", "bad")


def test_what_is_unspecified_is_named_with_no_search():
    text = entry(
        "low = f32[] constant(0)",
        "high = f32[] constant(1)",
        "drawn = f32[4] rng(low, high), distribution=rng_uniform",
        "ROOT r = f32[4] negate(drawn)",
    )
    run = hl.run(text, on="reference")
    comparison = hl.compare(run.module, on=["reference", giving(run, -X)])
    found = hl.locate(comparison)
    assert (found.instruction, found.verdict, found.compiles) == ("drawn", "unspecified", 0)
    assert "no single answer" in repr(found)
    assert list(found.to_frame()["instruction"]) == ["drawn"]
    with pytest.raises(hl.HloLabError, match="no single answer"):
        hl.reduce(hl.compare(text, on=["reference", "cpu"]))


@dataclass
class Counting(Faulty):
    """It adds up the instructions that it is given to compile."""

    instructions: int = 0

    def run(self, module, inputs):
        before = len(self.compiled)
        run = super().run(module, inputs)
        self.instructions += len(module.instructions) * (len(self.compiled) - before)
        return run


@pytest.mark.parametrize(
    ("fault", "housing", "surroundings", "at"),
    [
        ("fused", "entry", "layers", 0.9),
        ("shared", "entry", "chain", 0.1),
        ("nan", "call", "streams", 0.5),
        ("alone", "loop", "layers", 0.7),
    ],
)
def test_a_long_module_is_compiled_about_once(fault, housing, surroundings, at):
    module, inputs = planted(400, fault, at=at, housing=housing, surroundings=surroundings)
    comparison = against_faulty(module, inputs, backend := Counting())
    backend.instructions = 0
    assert hl.locate(comparison).instruction == "culprit"
    assert backend.instructions < 2.5 * len(module.instructions)


@pytest.mark.parametrize("place", ["before", "inside", "after"])
def test_a_fault_in_or_beside_a_loop_that_is_most_of_the_module(place):
    def negate(name, operand):
        return f"{name} = f32[4] negate({operand})" + (
            f", {MARK % 'alone'}" if name == place else ""
        )

    state = "(s32[], f32[4])"
    head = f"s = {state} parameter(0)\ni = s32[] get-tuple-element(s), index=0\n"
    chain = "\n".join(negate(f"v{n + 1}", f"v{n}") for n in range(200))
    callees = f"""more {{ {head} n = s32[] constant(3)
        ROOT go = pred[] compare(i, n), direction=LT }}
    step {{ {head} v0 = f32[4] get-tuple-element(s), index=1
        {chain}
        {negate("inside", "v200")}
        one = s32[] constant(1)
        next = s32[] add(i, one)
        ROOT t = {state} tuple(next, inside) }}
    """
    text = entry(
        "x = f32[4] parameter(0)",
        negate("before", "x"),
        "zero = s32[] constant(0)",
        f"start = {state} tuple(zero, before)",
        f"w = {state} while(start), condition=more, body=step",
        "h = f32[4] get-tuple-element(w), index=1",
        negate("after", "h"),
        before=callees,
    )
    comparison = against_faulty(text, [X], backend := Counting())
    backend.instructions = 0
    assert hl.locate(comparison).instruction == place
    assert backend.instructions < 2 * len(comparison.module.instructions)


def test_a_fault_that_a_checkpoint_hides():
    module, inputs = planted(400, "alone", surroundings="layers")
    before = itertools.takewhile(lambda x: x.name != "culprit", module.instructions)
    *_, dot = (x.name for x in before if x.opcode == "dot")

    class FusesTheDot(Counting):
        def run(self, module, inputs):
            run, root = super().run(module, inputs), module.entry.root
            is_returned = root.opcode == "tuple" and dot in root.operands
            return REFERENCE.run(module, inputs) if is_returned else run

    comparison = against_faulty(module, inputs, backend := FusesTheDot())
    backend.instructions = 0
    assert hl.locate(comparison).instruction == "culprit"
    assert backend.instructions < 4 * len(module.instructions)


def test_a_slight_error_is_reduced_with_what_makes_it_visible():
    lines = [f"{name} = f32[4] parameter({n})" for n, name in enumerate(["x", "y", "gain"])]
    lines += ["m = f32[4] multiply(x, x)", f"d = f32[4] subtract(m, y), {MARK % 'fused'}"]
    lines += [
        "v0 = f32[4] multiply(d, gain)",
        *(f"v{n + 1} = f32[4] add(v{n}, x)" for n in range(200)),
    ]
    small = hl.reduce(against_faulty(entry(*lines), [X, X * X, [1e7] * 4]))
    assert [x.name for x in small.module.instructions if x.operands] == ["m", "d", "v0"]
    assert small.tries < 25


def test_an_interrupt_leaves_the_range_that_is_known(tmp_path):
    calls = itertools.count()

    class Interrupted(Faulty):
        def run(self, module, inputs):
            if next(calls) == 2:  # After the comparison's run, and that of the checkpoints.
                raise KeyboardInterrupt
            return super().run(module, inputs)

    found = hl.locate(against_faulty(*planted(200, "alone"), Interrupted()))
    assert (found.ending, found.instruction) == ("interrupted", found.suspects[-1])
    assert "culprit" in found.suspects
    assert 1 < len(found.suspects) < 50
    assert f"one of {len(found.suspects)} instructions" in repr(found)
    assert set(found.to_frame()["role"]) == {"suspect"}
    assert "best so far" in found.save(tmp_path / "page.html").read_text()


def test_the_budget_ends_a_search_that_hangs():
    class Slow(Faulty):
        def run(self, module, inputs):
            time.sleep(0.6 if self.compiled else 0)
            return super().run(module, inputs)

    comparison = against_faulty(*planted(10, "alone"), Slow())
    assert comparison.verdict == "mismatch"
    found = hl.locate(comparison, budget=0.1)
    assert found.ending == "out of time"
    assert "culprit" in found.suspects
    with pytest.raises(hl.HloLabError, match="positive number"):
        hl.locate(comparison, budget=0)


def test_the_command_takes_a_budget(tmp_path, capsys):
    run = hl.run(entry("x = f32[4] parameter(0)", "y = f32[4] abs(x)"), [X], on="reference")
    (tmp_path / "m.hlo").write_text(run.module.to_text())
    far = giving(run, 2 * X).save(tmp_path / "far.run")
    sides = ["--on", "reference", "--on", str(far)]
    assert main(["locate", str(tmp_path / "m.hlo"), *sides, "--budget", "1e-9", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["ending"] == "out of time"
