"""A progress bar on standard error or in the cell, where tqdm is installed and the work is long."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_DELAY = 2.0


@contextmanager
def progress(
    what: str, total: int | None = None, unit: str = "run"
) -> Iterator[Callable[..., None]]:
    """Yields a function to call after each step, with a few words on the state if there are any."""
    try:
        from tqdm.auto import tqdm
    except ImportError:
        yield lambda state="": None
        return

    # None leaves it out of a log file.
    disable = False if "ipykernel" in sys.modules else None
    with tqdm(desc=what, total=total, unit=unit, delay=_DELAY, leave=False, disable=disable) as bar:

        def step(state: str = "") -> None:
            bar.set_postfix_str(state, refresh=False)
            bar.update()

        yield step
