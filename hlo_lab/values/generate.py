"""Moved to backends/generate.py."""

from hlo_lab.backends.generate import QUICKLY_GENERATED, generate  # noqa: F401
