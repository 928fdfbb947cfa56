"""Opcodes, instructions, shapes and shardings in plain words, with pictures as data."""
