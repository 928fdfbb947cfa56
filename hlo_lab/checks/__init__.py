"""Finds what is wrong with a module, without XLA."""
