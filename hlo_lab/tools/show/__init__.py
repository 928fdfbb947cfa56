"""The command `show`: a module's summary and its picture."""
