"""Live objects of a framework, such as a JAX function."""
