"""The modules of XLA's own tests, which are read from a clone of XLA."""

import json
import os
import subprocess
import sys
from functools import cache

import pytest

from support import shared

CLONE = "HLO_LAB_XLA_CLONE"


@cache
def xla_cases():
    """Each has a file, a test, a digest, the verdict to expect, and its HLO."""
    if not (clone := os.environ.get(CLONE)):
        pytest.skip(f"{CLONE} does not name a git clone of XLA")
    index = shared("xla_tests.tsv")
    command = [sys.executable, index.parents[1] / "tools/xla_cases.py", clone, index]
    return [json.loads(line) for line in subprocess.check_output(command).splitlines()]
