"""Derivatives, as transformations from IR to IR.

`rules.py` differentiates one operator, `stencils/` a stencil, and `programs/` a captured program. A *shadow*
is the array or number that holds a value's tangent, or its adjoint. A value is *active* if it depends on what
is varied and reaches what is measured. Only active values have shadows.
"""
