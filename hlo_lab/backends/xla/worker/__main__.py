"""Starts the worker: `python .../worker/__main__.py PLATFORM PARENT_PID`.

Any Python 3 can run this file, so that an environment which is too old is told so.
"""

import re
import sys
from importlib import util
from pathlib import Path

OLDEST_JAX = "0.4.34"


def _release(version: str) -> "list[int]":
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _require_jax() -> None:
    """Reads the version without an import, which may fail in an old environment."""
    for package in ("jax", "jaxlib"):
        spec = util.find_spec(package)
        if not (spec and spec.origin):
            sys.exit(f"{sys.executable} has no {package}. Install jax {OLDEST_JAX} or later there.")
        file = Path(spec.origin).with_name("version.py")
        found = file.is_file() and re.search(r"""_version_* = ["']([\d.]+)""", file.read_text())
        if found and _release(found[1]) < _release(OLDEST_JAX):
            sys.exit(
                f"{sys.executable} has {package} {found[1]}, which hlo-lab cannot run on; "
                f"the oldest is {OLDEST_JAX}."
            )


if __name__ == "__main__":
    # This script is the package of its own folder. Putting the folder's parent on sys.path could
    # hide the other environment's packages behind this one's.
    __package__, __path__ = __name__, [str(Path(__file__).parent)]
    sys.path[:] = [x for x in sys.path if Path(x).resolve() != Path(__file__).resolve().parent]
    _require_jax()

    from .serve import main

    main(sys.argv[1], int(sys.argv[2]))
