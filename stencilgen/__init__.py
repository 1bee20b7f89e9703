"""A compiler for GTScript stencils, through DaCe, to CPUs and GPUs."""

from stencilgen import gtscript, storage
from stencilgen.compat import replace_gt4py
from stencilgen.modes import Device, Mode
from stencilgen.stencil import FrozenStencil, StencilObject
from stencilgen.version import __version__

__all__ = [
    "Device",
    "FrozenStencil",
    "Mode",
    "StencilObject",
    "__version__",
    "gtscript",
    "replace_gt4py",
    "storage",
]
