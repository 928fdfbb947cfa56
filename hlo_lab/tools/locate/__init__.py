"""Finds the instruction and the pass at which two backends part."""
