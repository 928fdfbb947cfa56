"""A dynamic module at size k equals its static equivalent, on the reference and on XLA with both strategies."""

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.backends.xla.program import lower, prepare
from support.static_equivalents import force_lowering
from support.static_steps import STEPS, generate


def agree(program, on):
    dynamic, static = program.texts()
    expected = hl.run(static, program.inputs, on="reference").outputs
    for found, wanted in zip(hl.run(dynamic, program.inputs, on=on).outputs, expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True, err_msg=dynamic)


def agree_everywhere(program, monkeypatch):
    agree(program, "reference")
    agree(program, "cpu")
    force_lowering(monkeypatch)
    agree(program, "cpu")
    text = lower(prepare(hl.load(program.texts()[0]).ir, True, None), {}).text
    assert "<=" not in text
    assert "dimension-size(" not in text
    assert not [finding for finding in hl.check(text) if finding.severity == "error"]


@pytest.mark.parametrize("name", STEPS)
def test_each_step_on_the_reference(name):
    for seed in range(4):
        agree(generate(seed, (name,), length=2), "reference")


@pytest.mark.parametrize("name", STEPS)
def test_each_step(name, monkeypatch):
    agree_everywhere(generate(7, (name,), length=1), monkeypatch)


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.acceptance) for n in range(3, 200))]
)
def test_chains(seed, monkeypatch):
    agree_everywhere(generate(seed, length=1 + (seed + 2) % 6), monkeypatch)
