"""Values on the host: NumPy arrays for HLO shapes. Shared by every backend."""
