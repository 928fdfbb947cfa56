"""`hl.graph` and `hl.explore`: a module, drawn."""
