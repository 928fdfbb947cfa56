"""`hl.trace`: the value of every instruction."""
