"""Faults in programs that the noise measure was not tuned on are found. `-s` shows the counts."""

from collections import Counter, defaultdict

import pytest

from support.healthy import traced
from support.healthy_held_out import FAULTS, PROGRAMS
from support.mutations import faulty_cases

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
            for group in case.fault.groups:
                counts[group][comparison.verdict] += 1
            if comparison.verdict != "mismatch":
                aside = "" if case.fault.changes_an_output else " (it changes no output)"
                print(f"{case.name} is {comparison.verdict}{aside}. {case.fault}")
    for group, verdicts in sorted(counts.items()):
        print(
            f"{group:22} {verdicts['mismatch'] / verdicts.total():6.1%} of {verdicts.total():3}",
            dict(verdicts),
        )
    faults = counts["changes an output"]
    assert not alarms
    assert faults.total() >= 300
    assert faults["mismatch"] >= 0.95 * faults.total()
