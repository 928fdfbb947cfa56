"""`hl.compare(f, against=g)`: brings two programs to the same inputs and the same outputs."""
