"""The StableHLO project's test cases, with their published results, through `hl.run`."""

import base64
import json
import lzma

import numpy as np
import pytest

import hlo_lab as hl
from support import shared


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
    with lzma.open(shared("conformance.jsonl.xz")) as lines:
        cases = [case for case in map(json.loads, lines) if case["xla_cpu"] == "agrees"]
    assert len(cases) == 1885
    wrong = []
    for case in cases:
        pairs = zip(hl.run(case["hlo"]).outputs, case["expected"], strict=True)
        if not all(agrees(*pair) for pair in pairs):
            wrong.append(case["name"])
    assert wrong == []
