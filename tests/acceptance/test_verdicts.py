"""Healthy programs that the noise measure was not tuned on raise no alarm. `-s` shows the counts."""

from collections import Counter

import pytest

from support.healthy import healthy_cases, traced
from support.healthy_held_out import PROGRAMS, SEEDS

pytestmark = [pytest.mark.acceptance, pytest.mark.timeout(1800)]


def test_no_healthy_program_raises_an_alarm():
    counts, alarms = Counter(), {}
    for name, program in PROGRAMS.items():
        for case in healthy_cases(name, program, traced(name, program), SEEDS):
            comparison = case.compare()
            counts[comparison.verdict] += 1
            if comparison.is_alarm:
                alarms[case.name] = comparison.verdict
    print(f"\n{len(PROGRAMS)} programs on {SEEDS} seeds: {dict(counts)}")
    assert not alarms
    assert counts.total() >= 60 * 5
