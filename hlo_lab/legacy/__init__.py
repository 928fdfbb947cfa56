"""Scaffolding for the results that do not yet describe themselves as blocks."""
