"""Logs: cleaning them, and finding their incidents and metrics."""
