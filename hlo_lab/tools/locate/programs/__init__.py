"""`hl.locate` for two programs: the first value that they have in common and that differs."""
