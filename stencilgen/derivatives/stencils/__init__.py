"""The tangent and the adjoint of a stencil, which are stencils."""
