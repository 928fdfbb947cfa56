"""Charts that select in a graph."""
