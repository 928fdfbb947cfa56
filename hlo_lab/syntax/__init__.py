"""HLO text to and from the IR. Knows the grammar, not what ops mean."""
