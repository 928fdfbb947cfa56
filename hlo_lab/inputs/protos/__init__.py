"""XLA's protocol buffers, as bytes and as text."""
