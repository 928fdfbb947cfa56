"""Steps that hold the verdict against the device's own rounding, on the tests' healthy programs."""

import sys
from collections import Counter
from functools import partial
from pathlib import Path

from gpu_check.registry import Skip, step

SEEDS, FAULTS = 5, 2
PARTS = 4
STAND_IN = 8
"""With the CPU standing in, one program in so many: the acceptance tests do the CPU in full."""


def _part(number: int):
    """The case that a step takes: which of the programs are its own."""
    case = partial(int, number)
    case.__name__ = str(number + 1)
    return case


@step(*map(_part, range(PARTS)), seconds=420)
def verdicts(on: str, part: int) -> None:
    """Healthy programs raise no alarm, and most planted faults do."""
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    try:
        from support import healthy, healthy_tuning, mutations
    except ModuleNotFoundError as error:
        raise Skip(f"it needs {error.name}") from None

    programs = list(healthy_tuning.PROGRAMS.items())[part::PARTS]
    of_healthy, of_faults, false_alarms = Counter(), Counter(), []
    for name, program in programs[:: STAND_IN if on == "cpu" else 1]:
        module = healthy.traced(name, program)
        runs = (healthy.run_on(name, program, module, seed, on) for seed in range(SEEDS))
        cases = [healthy.Case.of(f"{name} seed {n}", module, run) for n, run in enumerate(runs)]
        for case in (*cases, *mutations.faulty_cases(name, module, FAULTS, on)):
            comparison = case.compare()
            if case.fault is None:
                of_healthy[comparison.verdict] += 1
                if comparison.is_alarm:
                    false_alarms.append(case.name)
                    print(case.name, comparison)
            elif case.fault.changes_an_output:
                of_faults[comparison.verdict] += 1
                if comparison.verdict != "mismatch":
                    print("missed:", case.name, case.fault)
    print(f"healthy: {dict(of_healthy)}; faults: {dict(of_faults)}")
    assert not false_alarms, false_alarms
    assert of_faults["mismatch"] >= 0.75 * of_faults.total() > 0
