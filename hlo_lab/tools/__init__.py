"""A folder for each verb, with its function (`api.py`), its result, its report and its command.

A tool may use another that is lower in the order that `pyproject.toml` states.
"""
