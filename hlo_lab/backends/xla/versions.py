"""Moved to xla/dispatch.py."""

from hlo_lab.backends.xla.dispatch import describe  # noqa: F401
