"""Draws a module: its outline, its graph, the explorer and their widgets."""
