"""Keeps Python's cycle collector out of work that makes many objects and no cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pauses the collector, whose repeated searches of new objects would double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # This moves the new objects to the oldest generation unsearched. It would also undo a
        # program's own `gc.freeze()`, which holds far more than the few that Python puts there.
        if gc.get_count()[0] > 10_000 and gc.get_freeze_count() < 1000:
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
