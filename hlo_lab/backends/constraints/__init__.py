"""Finds what a module asks of its inputs, so that generated ones can suit their use."""
