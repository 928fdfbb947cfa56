"""The verbs: they take what users pass, and call the layers below."""
