"""Runs one step: `python -m gpu_check.child MODULE STEP PLATFORM`."""

import faulthandler
import importlib
import signal
import sys

from gpu_check.registry import STEPS, Skip

SKIPPED = 77
"""The exit status of a step that raised `Skip`."""

if __name__ == "__main__":
    module, name, on = sys.argv[1:]
    # The log of a step that crashes, or is stopped, ends with where it was.
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)
    importlib.import_module(module)
    try:
        STEPS[name].function(on)
    except Skip as reason:
        print(reason)
        sys.exit(SKIPPED)
