"""`hl.extract`: the part of a module that one instruction needs."""
