"""Times `hl.diff` of a module and a renamed, reordered copy against jaxlib's parse of both.

Usage: diff.py [FILE ...], where each file is a module of HLO text to time as well.
"""

import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path

import jax
from jaxlib import _hlo
from steps import step_of
from timing import median_ratio

import hlo_lab as hl

MOST_TIME = 5
ROUNDS = 5

disguised = runpy.run_path(str(Path(__file__).parents[1] / "tests/support/disguises.py"))[
    "disguised"
]


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    result = work()
    elapsed = time.process_time() - start
    del result  # Freeing it is timed on neither side.
    return elapsed


def compare(label: str, text: str) -> bool:
    module = hl.load(text)
    copy = disguised(module)[0].to_text()

    def ratio(other: str, *, with_loading: bool) -> float:
        def ours() -> float:
            # A module that is loaded afresh has none of its indexes yet.
            pair = (text, other) if with_loading else (hl.load(text), hl.load(other))
            return cpu_seconds(lambda: hl.diff(*pair))

        def theirs() -> float:
            return cpu_seconds(lambda: list(map(_hlo.hlo_module_from_text, (text, other))))

        return median_ratio(ours, theirs, ROUNDS)

    alone, whole = ratio(copy, with_loading=False), ratio(copy, with_loading=True)
    edited = copy.replace(" add(", " subtract(", 100)
    is_equal = hl.diff(text, copy).equal
    print(
        f"{label}: {len(module.instructions):,} instructions, {'no' if is_equal else 'A'} change: "
        f"{alone:.2f} times jaxlib's parse of both, and {whole:.2f} with loading; "
        f"{ratio(edited, with_loading=False):.2f} with up to 100 edits"
    )
    return is_equal and whole <= MOST_TIME


def main() -> int:
    print(f"jax {jax.__version__}, Python {sys.version.split()[0]}")
    met = [compare(Path(file).name, Path(file).read_text()) for file in sys.argv[1:]]
    met += [compare(f"step, {form}", text) for form, text in step_of(30_000).items()]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
