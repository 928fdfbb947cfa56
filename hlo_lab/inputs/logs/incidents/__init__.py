"""What went wrong, by the words of a log."""
