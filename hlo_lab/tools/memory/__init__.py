"""Who holds the memory: from a buffer assignment, an out-of-memory report or a module."""
