"""The despecializer: rewrites what a compiler leaves in a module to HLO that any backend takes."""
