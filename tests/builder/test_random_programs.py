"""Random built programs check clean, and give the same results on the reference and on XLA."""

import pytest

import hlo_lab as hl
from support.builder_moves import algebra, elementwise, structural
from support.builder_programs import Program, differences

MOVES = (*elementwise.MOVES * 2, *structural.MOVES, *algebra.MOVES)
QUICK, LONG = 2, 60


def on_xla(p, values):
    """jaxlib 0.10's compiler can crash on a program whose halves it compiles."""
    try:
        return hl.run(p.b.build(values), p.inputs).outputs
    except hl.BackendError as error:
        if (error.stage, error.signal) != ("compile", "SIGSEGV") or len(values) == 1:
            raise
    half = len(values) // 2
    return on_xla(p, values[:half]) + on_xla(p, values[half:])


@pytest.mark.parametrize(
    "seed",
    [*range(QUICK), *(pytest.param(n, marks=pytest.mark.acceptance) for n in range(QUICK, LONG))],
)
def test_a_random_program(seed):
    p = Program(seed)
    for move in p.shuffled(MOVES):
        move(p)
    module = p.b.build([result.value for result in p.results])
    assert [finding for finding in hl.check(module) if finding.severity == "error"] == []
    reference = hl.run(module, p.inputs, on="reference").outputs
    xla = on_xla(p, [result.value for result in p.results])
    wrong = [
        f"{result.value}: {found[where]} on the reference, {expected[where]} on XLA"
        for result, found, expected in zip(p.results, reference, xla, strict=True)
        if (where := differences(result, found, expected)).any()
    ]
    assert wrong == []
