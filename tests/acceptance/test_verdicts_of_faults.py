"""Faults in programs that the noise measure was not tuned on are found. `-s` shows the counts."""

from collections import Counter, defaultdict

import pytest

from support.healthy import traced
from support.healthy_held_out import FAULTS, PROGRAMS
from support.mutations import faulty_cases, is_same_in_float64

pytestmark = [pytest.mark.acceptance, pytest.mark.timeout(1800)]


def test_a_fault_that_changes_an_output_is_a_mismatch():
    counts, alarms = defaultdict(Counter), {}
    for name, program in PROGRAMS.items():
        for case in faulty_cases(name, traced(name, program), FAULTS):
            comparison = case.compare()
            if not case.fault:
                if comparison.is_alarm:
                    alarms[case.name] = comparison.verdict
                continue
            for group in ("all", *case.fault.groups):
                counts[group][comparison.verdict] += 1
            if comparison.verdict != "mismatch":
                same = " (the same in f64)" if is_same_in_float64(case) else ""
                print(f"{case.name} is {comparison.verdict}{same}. {case.fault}")
    for group, verdicts in sorted(counts.items()):
        print(
            f"{group:22} {verdicts['mismatch'] / verdicts.total():6.1%} of {verdicts.total():3}",
            dict(verdicts),
        )
    assert not alarms
    assert counts["all"].total() >= 300
    assert counts["all"]["mismatch"] >= 0.95 * counts["all"].total()
