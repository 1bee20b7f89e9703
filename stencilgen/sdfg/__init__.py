"""Scheduled kernels to DaCe graphs. This is the only folder that imports DaCe."""

from stencilgen.sdfg.freezing import freeze_origin_domain_sdfg
from stencilgen.sdfg.node import IN_PREFIX, OUT_PREFIX, StencilKernel

__all__ = ["IN_PREFIX", "OUT_PREFIX", "StencilKernel", "freeze_origin_domain_sdfg"]
