"""The NumPy interpreter. It shares no code with XLA."""
