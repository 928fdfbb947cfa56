"""What the device computes with its libraries, against the reference on the optimised module.

The programs are those of tests/ops/custom_calls/test_on_gpu.py.
"""

import sys
import traceback
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from gpu_check.registry import step
from gpu_check.runner import CHECKOUT

sys.path.append(str(CHECKOUT / "tests/support/recordings"))

import programs
from on_gpu import recorded
from replay import assert_as_recorded

ONLY_FOR_A_GPU = ("svd_polar",)


def _fault(program: tuple, records: dict[str, object]) -> str | None:
    try:
        name, record = recorded(program)
        records[name] = record
        assert_as_recorded(record)
    except Exception:
        print(f"--- {program[0]}\n{traceback.format_exc()}")
        return program[0]
    return None


@step(
    programs.products,
    programs.convolutions,
    programs.rankings,
    programs.factorisations,
    seconds=240,
)
def library(on: str, family: Iterable[tuple]) -> None:
    chosen = [x for x in family if on == "gpu" or not x[0].startswith(ONLY_FOR_A_GPU)]
    records: dict[str, object] = {}
    with ThreadPoolExecutor(4) as pool:
        faults = list(filter(None, pool.map(lambda program: _fault(program, records), chosen)))
    programs.save(records, "records.json.xz")
    assert not faults, f"{len(faults)} of {len(chosen)} programs failed: {', '.join(faults)}"
