"""The results of `hl.graph` and `hl.explore`, and what all widgets share."""
