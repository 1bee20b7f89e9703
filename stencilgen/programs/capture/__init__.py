"""Turns a program's Python into IR, by evaluating its syntax tree on tracers (values.py).

segments.py     the entry: captures as many statements as it can
statements.py   with loops.py, expressions.py and calls.py, walks the tree. joins.py merges paths
regions.py      with blocks.py and raising.py, says what may happen within `try` and `with`
stencils.py     with scalars.py, arrays.py and elementwise.py, adds steps to the trace (trace.py)
indexing.py     with subscripts.py, index_ranges.py and selections.py, takes NumPy's keys and masks
library.py      finds the handler of a function, in statistics.py, shapes.py, neighbours.py and their kin
reading.py      turns an array into an array expression, for all of those
heap.py         with attributes.py, reads Python's objects through the guards (guards.py)
output.py       with random_numbers.py, has Python append, print and draw in the middle of a plan
exits.py        with pauses.py, callbacks.py and timing.py, says what a plan must hand to Python
"""
