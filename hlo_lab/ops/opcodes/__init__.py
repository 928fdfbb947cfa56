"""One definition for each opcode, with related ones in one file."""
