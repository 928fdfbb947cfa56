"""What is known about each opcode."""
