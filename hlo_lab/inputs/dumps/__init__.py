"""Folders that XLA dumped to."""
