"""The source of the GPU bundle."""

import workloads

from stencilgen import gtscript
from tests.bundles.kernels import frozen, mixed, smooth  # noqa: F401

# Its columns need more than the default of shared memory at 60 levels, and device memory at 200.
columns = gtscript.stencil("numpy", workloads.pressure_gradient, strict=True)
