"""Whatever can run a module: XLA through PJRT, the reference interpreter, or a saved run."""
