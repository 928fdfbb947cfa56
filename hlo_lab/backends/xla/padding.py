"""Moved to xla/program.py."""

from hlo_lab.backends.xla.program import pad_inputs  # noqa: F401
