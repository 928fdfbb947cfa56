"""The StableHLO project's test cases, with their published results, on XLA and on the reference."""

import base64
import json
import lzma

import numpy as np
import pytest

import hlo_lab as hl
from support import shared

DISAGREEMENTS = {
    "interpret/bitcast_convert.2": "the module declares 8 preds, and the published result has 64",
    "interpret/reduce_precision.1": "with no mantissa bits XLA keeps a NaN, and StableHLO gives inf",
}


def all_cases():
    with lzma.open(shared("conformance.jsonl.xz")) as lines:
        return list(map(json.loads, lines))


def agrees(output, expected):
    data = np.frombuffer(base64.b64decode(expected["base64"]), expected["stored_as"])
    wanted, found = data.reshape(expected["dims"]), output.astype(data.dtype)
    if found.shape != wanted.shape:
        return False
    if tolerance := expected["tolerance"]:
        return np.allclose(found, wanted, tolerance, tolerance, equal_nan=True)
    return np.array_equal(found, wanted, equal_nan=data.dtype.kind in "fc")


@pytest.mark.acceptance
@pytest.mark.timeout(1800)
def test_we_agree_wherever_xla_does():
    cases = [case for case in all_cases() if case["xla_cpu"] == "agrees"]
    assert len(cases) == 1885
    wrong = []
    for case in cases:
        pairs = zip(hl.run(case["hlo"]).outputs, case["expected"], strict=True)
        if not all(agrees(*pair) for pair in pairs):
            wrong.append(case["name"])
    assert wrong == []


def test_the_reference_gives_the_published_results():
    cases, wrong = all_cases(), set()
    for case in cases:
        pairs = zip(hl.run(case["hlo"], on="reference").outputs, case["expected"], strict=True)
        if not all(agrees(*pair) for pair in pairs):
            wrong.add(case["name"])
    assert len(cases) == 1895
    assert wrong == set(DISAGREEMENTS)


def test_no_case_has_an_error():
    found = (finding for case in all_cases() for finding in hl.check(case["hlo"]))
    assert [finding.headline for finding in found if finding.severity == "error"] == []
