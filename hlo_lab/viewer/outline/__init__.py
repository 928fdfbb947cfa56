"""Divides a computation into nested groups, each small enough to be read."""
