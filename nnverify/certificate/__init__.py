"""The proof file and its checker.

A checked proof rests on four modules here: `statement` says what is proved, `file` reads the steps, `check` follows
them, and `arithmetic` evaluates their bounds. `assemble` only writes, and nothing rests on it.
"""
