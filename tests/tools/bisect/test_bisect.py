"""On XLA itself."""

import json
from dataclasses import dataclass

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.protocol import XlaBackend
from hlo_lab.cli import main
from support import NEGATE, entry, shared
from support.planting import against_faulty, needs_xla_with, planted

X = np.float32([0.1, 1.1, 3.3, 1000.1])
FUSED = entry(
    "x = f32[4] parameter(0)",
    "y = f32[4] parameter(1)",
    "m = f32[4] multiply(x, x)",
    "ROOT d = f32[4] subtract(m, y)",
)
PUBLISHED = {
    "numerics/fused_multiply_add.hlo": ("fma", [X, X * X], "fusion", None),
    "numerics/round_by_adding.hlo": ("reassociation", [[0.3, 1.5, 2.7, -4.2]], "algsimp", None),
    "pastes/backend_mismatch.md": (
        "fma",
        [[1.000244140625, 2], [1.00048828125, 1], [2.98023224e-08, 0]],
        "fusion",
        "atan2",
    ),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_published_differences(name):
    liberty, inputs, responsible, amplifier = PUBLISHED[name]
    needs_xla_with(liberty)
    module = hl.load(shared(name))
    found = hl.bisect(hl.compare(module, inputs))
    assert (found.passes, found.equal) == ([responsible], True)
    assert module[found.location.instruction].opcode == "subtract"
    assert (found.location.amplifier and module[found.location.amplifier].opcode) == amplifier
    assert {change.name for change in found.changes} == {responsible}
    assert any(
        line.lstrip().startswith("- ") and " subtract(" in line for line in repr(found).splitlines()
    )


@pytest.mark.parametrize("order", [1, -1])
def test_xla_against_xla(order):
    needs_xla_with("fma")
    on = ["cpu", hl.Xla(disable_passes=["algsimp", "fusion"])][::order]
    found = hl.bisect(hl.compare(FUSED, [X, X * X], on=on))
    assert (found.passes, found.backend, found.location.instruction) == (["fusion"], "cpu", "d")


def test_two_causes_need_two_passes():
    text = entry(
        "x = f32[4] parameter(0)",
        "y = f32[4] parameter(1)",
        "z = f32[4] parameter(2)",
        "m = f32[4] multiply(x, x)",
        "d = f32[4] subtract(m, y)",
        "c = f32[] constant(12582912)",
        "big = f32[4] broadcast(c), dimensions={}",
        "up = f32[4] add(z, big)",
        "r = f32[4] subtract(up, big)",
        "ROOT both = (f32[4], f32[4]) tuple(d, r)",
    )
    needs_xla_with("fma", "reassociation")
    found = hl.compare(text, [X, X * X, X])
    assert sorted(hl.bisect(found).passes) == ["algsimp", "fusion"]


def test_a_pass_is_named_though_another_cause_remains():
    text = entry(
        "x = f32[4] parameter(0)",
        "y = f32[4] parameter(1)",
        "tiny = f32[] parameter(2)",
        "m = f32[4] multiply(x, x)",
        "d = f32[4] subtract(m, y)",
        "huge = f32[] constant(1e38)",
        "flushed = f32[] multiply(tiny, huge)",
        "ROOT both = (f32[4], f32[]) tuple(d, flushed)",
    )
    needs_xla_with("fma")
    found = hl.bisect(hl.compare(text, [X, X * X, 5e-39]))
    assert (found.passes, found.equal) == (["fusion"], False)
    assert "one of the differences" in repr(found)


def test_no_pass_is_named_for_an_option():
    needs_xla_with("fast-max")
    text = entry(
        "x = f32[2] parameter(0)", "y = f32[2] parameter(1)", "ROOT m = f32[2] maximum(x, y)"
    )
    on = [hl.Xla(options={"xla_cpu_enable_fast_min_max": flag}) for flag in (False, True)]
    found = hl.bisect(hl.compare(text, [[1, np.nan], [np.nan, 1]], on=on))
    assert (found.passes, found.location.instruction) == ([], "m")
    assert "no pass explains" in repr(found)


def test_a_try_that_fails_tells_nothing():
    @dataclass(frozen=True, eq=False)
    class Fragile(XlaBackend):
        def run(self, module, inputs):
            if "fusion" in self.xla.disable_passes:
                raise hl.BackendError("aborted (SIGABRT)", stage="compile", signal="SIGABRT")
            return super().run(module, inputs)

    needs_xla_with("fma")
    found = hl.bisect(against_faulty(FUSED, [X, X * X], Fragile(hl.Xla(), RunOptions())))
    assert found.passes == []
    assert "failed" in set(found.to_frame()["outcome"])
    assert "XLA failed without fusion" in repr(found)


def test_a_saved_run_without_values_still_gives_the_pass(tmp_path):
    needs_xla_with("fma")
    path = hl.run(FUSED, [X, X * X], on="reference").save(tmp_path / "far.run")
    found = hl.bisect(hl.compare(FUSED, on=[path, "cpu"]))
    assert (found.passes, found.location) == (["fusion"], None)


def test_a_difference_and_a_budget_that_is_spent_at_once():
    needs_xla_with("fma")
    found = hl.bisect(hl.compare(FUSED, [X, X * X]), budget=1e-9)
    assert (found.ending, found.passes) == ("out of time", [])
    assert "best so far" in repr(found)
    assert "no pass explains" not in repr(found)


def test_without_xla_there_are_no_passes():
    with pytest.raises(hl.HloLabError, match="no passes to disable"):
        hl.bisect(against_faulty(*planted(10, "alone")))


@pytest.mark.parametrize(
    ("verb", "key", "value"),
    [
        ("locate", "instruction", "d"),
        ("bisect", "passes", ["fusion"]),
        ("reduce", "instructions", 4),
    ],
)
def test_commands(tmp_path, capsys, verb, key, value):
    needs_xla_with("fma")
    (tmp_path / "m.hlo").write_text(FUSED)
    output = tmp_path / ("repro" if verb == "reduce" else "page.html")
    command = [
        verb,
        str(tmp_path / "m.hlo"),
        "--inputs",
        json.dumps([X.tolist(), (X * X).tolist()]),
    ]
    assert main([*command, "--json", "-o", str(output)]) == 1
    assert json.loads(capsys.readouterr().out)[key] == value
    assert output.exists()
    (tmp_path / "same.hlo").write_text(NEGATE)
    assert main([verb, str(tmp_path / "same.hlo")]) == 0
    assert main([verb, str(tmp_path / "absent.hlo")]) == 2
