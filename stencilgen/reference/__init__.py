"""The backends that need no compiler: the interpreter, which is the specification, and NumPy."""
