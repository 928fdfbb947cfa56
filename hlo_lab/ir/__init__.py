"""The intermediate representation. Standard library only."""
