"""`hl.check`: what is wrong or doubtful in a module."""
