"""The examples of all ops, damaged at random. The check has to keep the kernels safe, and XLA has
to agree with it."""

import random
import re

import numpy as np
import pytest

import hlo_lab as hl
from hlo_lab.ops.table import OPCODES

TEXTS = [
    example.module_text()
    for _, definition in sorted(OPCODES.items())
    for example in definition.examples
    if example.devices == 1 and not definition.no_kernel
]
NUMBERS = ["0", "1", "2", "3", "5", "-1", "0,1", "1,0", "2,2", "", "<=2", "9223372036854775807"]
TYPES = ["pred", "s4", "u8", "s32", "u64", "f16", "bf16", "f32", "f64", "c64", "token"]
TYPE = r"\b(?:pred|[suf]\d+|bf16|c\d+)(?=\[)"


def mutant(rng):
    text = rng.choice(TEXTS)
    for _ in range(rng.choice([1, 1, 2, 3])):
        pattern, choices = rng.choice(
            [
                (r"(?<=[\[{,=:_x])\d+(?=[\]},:_x\s])", NUMBERS),
                (r"(?<=[\[{])(?=[\]}])", NUMBERS),
                (TYPE, TYPES),
                (r"\[[\d,]*\]", ["[]", "[0]", "[1]", "[2,2]"]),
                (r"(?<=[(,] )\w+(?=[,)])|(?<=\()[a-z]\w*(?=[,)])", re.findall(r"(\w+) = ", text)),
                (r", \w+(?=\))", [""]),
                (r", \w+=(?:\{[^{}]*\}|\w+)", [""]),
            ]
        )
        if found := list(re.finditer(pattern, text)):
            part, new = rng.choice(found), rng.choice(choices)
            if rng.random() < 0.5 and pattern == TYPE:
                text = re.sub(rf"\b{part[0]}(?=\[)", new, text)
            else:
                text = text[: part.start()] + new + text[part.end() :]
    return text


def valid_mutants(seed, tries):
    rng = random.Random(seed)
    for text in dict.fromkeys(mutant(rng) for _ in range(tries)):
        try:
            module = hl.load(text)
        except hl.HloLabError:
            continue
        if not any(finding.severity == "error" for finding in hl.check(module)):
            yield module


@pytest.mark.parametrize("tries", [2000, pytest.param(60_000, marks=pytest.mark.acceptance)])
def test_what_passes_the_check_has_its_declared_shape_on_the_reference(tries):
    ran = 0
    for module in valid_mutants(0, tries):
        try:
            trace = hl.trace(module, on=hl.Reference(max_steps=1000, max_bytes=2**24))
        except hl.BackendError as error:
            assert "run.kernel" not in str(error), module.to_text()  # noqa: PT017
            continue
        except hl.HloLabError:
            continue
        for value, shape in zip(trace.outputs, module.entry.root.shape.leaves(), strict=True):
            if not module.ir.is_dynamic:
                assert np.shape(value) == shape.dimensions, module.to_text()
        ran += 1
    assert ran > tries / 40


@pytest.mark.parametrize("tries", [500, pytest.param(30_000, marks=pytest.mark.acceptance)])
def test_valid_or_not_each_has_a_cost_and_can_be_explained(tries):
    rng, counted = random.Random(1), 0
    for text in dict.fromkeys(mutant(rng) for _ in range(tries)):
        try:
            module = hl.load(text)
        except hl.HloLabError:
            continue
        found = hl.cost(module)
        assert min(found.flops, found.bytes_accessed) >= 0, text
        assert repr(hl.explain(module, f"{module.entry.name}/{module.entry.root.name}")), text
        counted += not found.unknown
    assert counted > tries / 40
