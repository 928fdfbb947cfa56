"""`hl.load`: reads one module."""
