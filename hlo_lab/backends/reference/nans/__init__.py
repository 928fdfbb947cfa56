"""From a NaN or an infinity in an output to its cause."""
