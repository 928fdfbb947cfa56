"""`hl.reduce`: shrinks a failure to a small case, and writes that out for a bug report."""
