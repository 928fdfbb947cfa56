"""Widgets and magics: state and events only."""
