"""On modules that others wrote, with generated inputs, a mismatch is always XLA's fault."""

import contextlib
import os
import random
from collections import Counter

import numpy as np
import pytest

import hlo_lab as hl
from support import shared
from support.xla_cases import xla_cases

pytestmark = [pytest.mark.acceptance, pytest.mark.timeout(3600)]

IS_WHOLE = bool(os.environ.get("HLO_LAB_WHOLE_SETS"))
# Many of XLA's tests have a loop that never ends, since they are only compiled.
PATIENT = hl.Reference(max_steps=100_000)


def scattered_sums(indices, terms, _):
    """The second result is a product with 0, so only the first is left."""
    sums = np.zeros(9, np.float32)
    np.add.at(sums, indices, terms)
    return [sums[:8]]


def infinite_quotients():
    """C's rule, which XLA's elemental emitter states too: only the infinite parts count."""
    signs = np.array([1j, 1, 1, 1 + 1j, 1j]) * (1 - 1j)
    with np.errstate(invalid="ignore"):
        return [(signs.view(float) * np.inf).view(complex)]


XLAS_FAULTS = {
    # A scatter of several arrays that are one value updates them all in a single buffer.
    "0cdd570d75": scattered_sums,
    "0d3f4b076d": lambda: [np.arange(73729)[::-1]] * 3,
    # (nan + inf i) / (1 + i) is NaN, though (inf + nan i) / (1 + i) is infinite.
    "0b126b59ad": infinite_quotients,
}
"""By digest, the right outputs, worked out without the reference."""


def is_small(module, most):
    sizes = [leaf.element_count for x in module.instructions for leaf in x.shape.leaves()]
    return max(sizes, default=0) <= most and sum(sizes) <= 16 * most


def alarms(modules, most, sample):
    """Prints how many modules get each verdict, and returns the mismatches and the unknowns."""
    names = [name for name, module in modules.items() if is_small(module, most)]
    verdicts = {}
    for name in names if IS_WHOLE else random.Random(0).sample(names, sample):
        verdicts[name] = "no reference"
        with contextlib.suppress(hl.HloLabError):
            hl.run(modules[name], on=PATIENT, constants="random")
            verdicts[name] = hl.compare(modules[name], constants="random").verdict
    counts = Counter(verdicts.values())
    print(f"{len(names)} of {len(modules)} modules are small: {dict(counts)}")
    assert counts["equal"] > len(verdicts) / 3
    return {name: found for name, found in verdicts.items() if found in ("mismatch", "unknown")}


@pytest.mark.parametrize("folder", ["corpus", "second_set/corpus", "frameworks"])
def test_real_modules(folder):
    modules = {}
    for path in sorted(shared(folder).rglob("*")):
        if path.is_file() and "xplane" not in path.name:
            with contextlib.suppress(hl.HloLabError):
                modules |= {(path, n): module for n, module in enumerate(hl.scan(path).modules)}
    assert alarms(modules, 2**22, sample=20) == {}


def test_the_valid_modules_of_xlas_tests():
    valid = (case for case in xla_cases() if case["expect"] == "valid")
    modules = {case["digest"]: hl.load(case["hlo"]) for case in valid}
    found = alarms(modules, 2**18, sample=300)
    assert {digest: x for digest, x in found.items() if digest not in XLAS_FAULTS} == {}


@pytest.mark.parametrize("digest", XLAS_FAULTS)
def test_the_reference_is_right_where_xla_is_not(digest):
    text = next(case["hlo"] for case in xla_cases() if case["digest"] == digest)
    run = hl.run(text, on="reference")
    for found, right in zip(run.outputs, XLAS_FAULTS[digest](*run.inputs), strict=True):
        np.testing.assert_allclose([found.real, found.imag], [right.real, right.imag], rtol=1e-6)
