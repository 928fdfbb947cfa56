"""Moved to saved_runs.py."""

from hlo_lab.backends.saved_runs import DISTURBED, with_values  # noqa: F401
