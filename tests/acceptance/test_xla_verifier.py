"""`hl.check` against the verdicts of XLA's own tests, which are read from a clone of XLA."""

import json

import pytest

import hlo_lab as hl
from support import python
from support.xla_cases import xla_cases

pytestmark = pytest.mark.acceptance

PARSE = """
import json, sys
import jax
from jaxlib import _hlo

refused = {}
for name, text in json.load(sys.stdin).items():
    try:
        _hlo.hlo_module_from_text(text)
    except Exception as error:
        refused[name] = str(error)
print(json.dumps(refused))
"""


@pytest.fixture(scope="module")
def cases():
    return {f"{row['file']}: {row['test']}, {row['digest']}": row for row in xla_cases()}


def first_errors(cases, expected):
    """For each module with that verdict, its first error or None."""
    return {
        name: next((found for found in hl.check(case["hlo"]) if found.severity == "error"), None)
        for name, case in cases.items()
        if case["expect"] == expected
    }


def refused_by_jaxlib(texts):
    return json.loads(python(PARSE, input=json.dumps(texts)))


def test_hardly_any_valid_module_gets_an_error(cases):
    verdicts = first_errors(cases, "valid")
    false_alarms = {name: error for name, error in verdicts.items() if error}
    print(f"{len(false_alarms)} of {len(verdicts)} valid modules get an error: {false_alarms}")
    assert len(verdicts) > 2000
    assert len(false_alarms) <= 0.003 * len(verdicts)


def test_nearly_every_invalid_module_gets_an_error(cases):
    verdicts = first_errors(cases, "invalid")
    missed = [name for name, error in verdicts.items() if not error]
    print(f"{len(missed)} of {len(verdicts)} invalid modules are missed: {missed}")
    assert len(verdicts) > 50
    assert len(missed) <= 0.1 * len(verdicts)


def test_jaxlib_parses_what_each_module_prints(cases):
    """A newer jaxlib may have dropped something that an original uses."""
    originals = {name: case["hlo"] for name, case in cases.items()}
    outdated = refused_by_jaxlib(originals)
    refused = refused_by_jaxlib({name: hl.load(text).to_text() for name, text in originals.items()})
    print(f"of {len(cases)}, jaxlib refuses {len(outdated)} originals and {len(refused)} printed")
    assert len(outdated) <= 0.01 * len(cases)
    assert {name: why for name, why in refused.items() if name not in outdated} == {}
