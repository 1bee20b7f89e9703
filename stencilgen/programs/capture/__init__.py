"""Turns a program's Python into IR, by evaluating its syntax tree on tracers (values.py).

segments.py     the entry: captures as many statements as it can
statements.py   with loops.py, expressions.py and calls.py, walks the tree. joins.py merges paths
regions.py      with blocks.py and raising.py, says what may happen within `try` and `with`
stencils.py     adds calls of stencils to the trace (trace.py), as callbacks.py and output.py do Python's
heap.py         with attributes.py, reads Python's objects through the guards (guards.py)
exits.py        with pauses.py and timing.py, says what a plan must hand to Python

The walk hands operations on numbers and arrays to these folders. Each builds on those below it.

handlers/       calls of NumPy's and Python's functions
keys/           what stands in square brackets
ndarrays/       arrays: views, copies, arithmetic and reductions
numbers/        arithmetic on single numbers
"""
