"""`hl.bisect`: the compiler pass behind a difference or a crash."""
