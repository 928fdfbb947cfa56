"""`hl.passes`: what each compiler pass changed."""
