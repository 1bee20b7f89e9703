"""The tangent and the adjoint of a captured program, which are steps like any others."""
