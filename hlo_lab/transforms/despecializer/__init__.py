"""What a compiler leaves in a module, rewritten to HLO that any backend takes."""
