"""Turns what users have into modules."""
