"""`hl.memory`: how much memory a program needs, and which buffers hold it."""
