"""Captures calls of `grad`, `jvp` and `vjp`: it traces the function, and puts derived steps in its place."""
