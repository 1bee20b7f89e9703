"""Lets editors resolve `from stencilgen.__gtscript__ import ...` in a stencil's body."""

from stencilgen.gtscript import *  # noqa: F403
