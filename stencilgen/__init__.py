"""A compiler for GTScript stencils, through DaCe, to CPUs and GPUs.

To read the code, start at `api/__init__.py`, which follows a stencil and a program to their kernels.
"""

import importlib
from typing import TYPE_CHECKING

from stencilgen import boundaries, gtscript, storage
from stencilgen.api.axis_names import name_axes
from stencilgen.api.stencil import FrozenStencil, StencilObject
from stencilgen.building.records import export_tuning, import_tuning
from stencilgen.compat import replace_gt4py
from stencilgen.compiler.analysis.geometry import geometry_cache

# Under a launcher, importing this makes a failed rank stop the others, even before its first grid.
from stencilgen.distributed import communicator as _communicator  # noqa: F401
from stencilgen.ir.modes import Device, Mode
from stencilgen.runtime.faults import synchronize
from stencilgen.tuning.session import Tuning
from stencilgen.version import __version__

if TYPE_CHECKING:
    from stencilgen.aot.building import compile
    from stencilgen.aot.loading import load
    from stencilgen.api.derivatives import differentiable, grad, jvp, value_and_grad, vjp
    from stencilgen.api.program import Program, callback, program, scratch
    from stencilgen.distributed.grid import Grid
    from stencilgen.distributed.grid_field import GridField
    from stencilgen.explain.profiles import profile
else:

    def __getattr__(name):
        """Imports bundles, grids, profiles and programs when asked, since many processes need none."""
        modules = {"compile": "aot.building", "load": "aot.loading", "profile": "explain.profiles"}
        modules |= dict.fromkeys(("Program", "callback", "program", "scratch"), "api.program")
        modules |= dict.fromkeys(
            ("differentiable", "grad", "jvp", "value_and_grad", "vjp"), "api.derivatives"
        )
        modules |= {"Grid": "distributed.grid", "GridField": "distributed.grid_field"}
        if name not in modules:
            raise AttributeError(f"module 'stencilgen' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"stencilgen.{modules[name]}"), name)
        return globals()[name]


__all__ = [
    "Device",
    "FrozenStencil",
    "Grid",
    "GridField",
    "Mode",
    "Program",
    "StencilObject",
    "Tuning",
    "__version__",
    "boundaries",
    "callback",
    "compile",
    "differentiable",
    "export_tuning",
    "geometry_cache",
    "grad",
    "gtscript",
    "import_tuning",
    "jvp",
    "load",
    "name_axes",
    "profile",
    "program",
    "replace_gt4py",
    "scratch",
    "storage",
    "synchronize",
    "value_and_grad",
    "vjp",
]
