"""Starts the worker: `python -P .../worker/__main__.py PLATFORM PARENT_PID`."""

import importlib
import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    # The folder is loaded as a package of its own. Putting its parent on sys.path could hide
    # the other environment's packages behind this one's.
    spec = importlib.util.spec_from_file_location("worker", Path(__file__).with_name("__init__.py"))
    assert spec
    sys.modules["worker"] = importlib.util.module_from_spec(spec)
    importlib.import_module("worker.serve").main(sys.argv[1], int(sys.argv[2]))
