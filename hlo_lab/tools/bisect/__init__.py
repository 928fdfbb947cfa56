"""`hl.bisect`: the compiler pass behind a mismatch."""
