"""Scheduled kernels to DaCe graphs. This is the only folder that imports DaCe when it runs.

builder.py makes a graph with a library node (node.py) for each kernel. generation.py runs DaCe's generator,
which calls back into expansion.py for each node, and that has `compiler/codegen` write the kernel's loops.
A graph that DaCe runs may take the expansion in pure/ instead.
"""

import dace.library

from stencilgen.sdfg.freezing import freeze_origin_domain_sdfg
from stencilgen.sdfg.node import IN_PREFIX, LIBRARY, OUT_PREFIX, StencilKernel, library_settings

__all__ = ["IN_PREFIX", "OUT_PREFIX", "StencilKernel", "freeze_origin_domain_sdfg"]

default_implementation: str | None = None
"""How nodes expand, unless they say so themselves. None leaves it to DaCe's configuration."""

dace.library.register_library(__name__, LIBRARY)
library_settings()
