"""The `%%hlo` cell magic."""
