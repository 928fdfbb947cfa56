"""`hl.scan`: all that a log or a folder holds, and what went wrong."""
