"""Random legal stencils, and a check of any backend against the interpreter. See `__main__` for long runs."""
