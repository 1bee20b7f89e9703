"""Captures indexing. indexing.py is the entry, and subscripts.py has NumPy's rules for keys."""
