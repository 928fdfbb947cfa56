"""`hl.upgrade`: old HLO as today's."""
