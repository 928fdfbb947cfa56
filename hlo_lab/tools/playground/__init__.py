"""`hl.playground`: an editor that checks, draws and runs as you type."""
