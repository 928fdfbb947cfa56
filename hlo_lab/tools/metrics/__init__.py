"""`hl.metrics`: PyTorch/XLA's reports, a live recording, and why a program compiled again."""
