"""`hl.profile` and `hl.load_profile`: the time that each op takes."""
