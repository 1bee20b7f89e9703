"""The derivatives of the functions that plans call in NumPy, SciPy and CuPy.

A *rule* takes a `Call` and then the function's own arguments, and gives the `Jacobian` by the varied one.
Its signature leaves out what it does not handle, so a call with such an argument is refused.
"""
