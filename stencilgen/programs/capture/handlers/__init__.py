"""Captures calls of NumPy's and Python's functions. Each function has a handler, which takes tracers.

library.py         the entry: finds the handler in the tables that end the other files
ufuncs.py          with formulas.py, elementwise functions
statistics.py      sums, extremes, norms and dot products
neighbours.py      `roll`, `pad`, `diff` and `gradient`. filters.py builds SciPy's convolutions on them
library_calls.py   FFTs, solvers and all else that a plan has the library itself compute
"""
