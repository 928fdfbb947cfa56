"""`hl.locate`: fault localisation, which finds where one backend first differs from another."""
