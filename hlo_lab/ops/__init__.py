"""The table of ops: one definition for each opcode and custom-call, with its traits.

`op.py` says what a definition consists of. `opcodes/` and `custom_calls/` hold the definitions,
`table.py` looks them up, and `traits.py` gives their traits as sets of opcodes.
"""
