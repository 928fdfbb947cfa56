"""`hl.cost`: FLOPs and bytes, without compiling."""
