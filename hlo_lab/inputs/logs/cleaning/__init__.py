"""Takes off what loggers, terminals and web pages put around text. Rows keep their lines."""
