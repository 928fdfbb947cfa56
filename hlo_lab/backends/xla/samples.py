"""Moved to result.py."""

from hlo_lab.backends.result import Plan, Sample  # noqa: F401
