"""The operations on array tracers from which indexing and NumPy's functions are made.

arrays.py        new arrays, views, copies and assignments
reading.py       turns an array into an array expression (see programs/arrays)
elementwise.py   with reductions.py, computes on those. selections.py does so under a mask
creation.py      with shapes.py, makes arrays of numbers, and reshapes or joins them
complexes.py     holds a complex array as two real ones
"""
