"""Runs modules through PJRT, in worker processes."""
