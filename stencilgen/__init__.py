"""A compiler for GTScript stencils, through DaCe, to CPUs and GPUs."""

from stencilgen import gtscript, storage
from stencilgen.compat import replace_gt4py
from stencilgen.modes import Device, Mode
from stencilgen.programs import Program, program, scratch
from stencilgen.stencil import FrozenStencil, StencilObject
from stencilgen.version import __version__

__all__ = [
    "Device",
    "FrozenStencil",
    "Mode",
    "Program",
    "StencilObject",
    "__version__",
    "gtscript",
    "program",
    "replace_gt4py",
    "scratch",
    "storage",
]
