"""Profiles: from the files that profilers write to tables of events and ops."""
