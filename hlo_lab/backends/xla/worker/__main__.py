"""Starts the worker: `python -P .../worker/__main__.py PLATFORM PARENT_PID`."""

import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    # The folder is loaded as a package of its own. Putting its parent on sys.path could hide
    # the other environment's packages behind this one's.
    init = Path(__file__).with_name("__init__.py")
    spec = importlib.util.spec_from_file_location("hlo_lab_worker", init)
    assert spec
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)

    from hlo_lab_worker.serve import main  # type: ignore[import-not-found]

    main(sys.argv[1], int(sys.argv[2]))
