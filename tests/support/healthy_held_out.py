"""Healthy programs that measure the verdict. Do not tune the noise measure on them.

A program that it was tuned on proves nothing: move it to `healthy_tuning.py`, and write a new one.
"""

from support import healthy_held_out_models, healthy_held_out_numerics

PROGRAMS = {**healthy_held_out_models.PROGRAMS, **healthy_held_out_numerics.PROGRAMS}
SEEDS = 5
FAULTS = 5
"""For each program."""
