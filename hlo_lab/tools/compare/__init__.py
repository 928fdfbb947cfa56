"""`hl.compare`: one module on several backends."""
