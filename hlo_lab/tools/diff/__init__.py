"""`hl.diff`: what differs between two modules."""
