"""How far the right answers of one program can be apart: rounding, and what XLA leaves open."""
