"""Checks every verb that can use a GPU, and leaves the results in one folder."""

import argparse
import os
import signal
import sys
from pathlib import Path

import hlo_lab as hl
from gpu_check import library_steps, steps, verdict_steps  # noqa: F401 (they register their steps)
from gpu_check.registry import STEPS
from gpu_check.runner import run_steps


def main() -> int:
    parser = argparse.ArgumentParser("gpu_check", description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help="by default, all of them")
    parser.add_argument("--on", choices=["gpu", "cpu"], default="gpu", help="cpu is a stand-in")
    parser.add_argument("--out", type=Path, default=os.environ.get("OUT") or "build/gpu-check")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.steps if name not in STEPS]:
        parser.error(f"there is no step {unknown[0]!r}. There are: {', '.join(STEPS)}")
    chosen = [STEPS[name] for name in dict.fromkeys(arguments.steps or STEPS)]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return 0 if run_steps(chosen, arguments.on, arguments.out) else 1
    except hl.BackendError as error:
        print(f"{error}\nTo let the CPU stand in: make gpu-check ON=cpu", file=sys.stderr)
    except OSError as error:
        print(f"The check could not go on: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        print(f"Interrupted. What is done so far is in {arguments.out}.", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
