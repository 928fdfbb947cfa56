"""Starts the worker: `python -P .../worker/__main__.py PLATFORM PARENT_PID`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # This script is the package of its own folder. Putting the folder's parent on sys.path could
    # hide the other environment's packages behind this one's.
    __package__, __path__ = __name__, [str(Path(__file__).parent)]

    from .serve import main

    main(sys.argv[1], int(sys.argv[2]))
