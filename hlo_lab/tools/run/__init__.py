"""`hl.run`, with `hl.load_run`, `hl.backends` and `hl.register_custom_call`."""
