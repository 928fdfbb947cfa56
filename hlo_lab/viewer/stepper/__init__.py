"""A trace, one step at a time."""
