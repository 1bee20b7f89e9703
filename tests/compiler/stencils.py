# ruff: noqa: F821, F841
"""A stencil that becomes several kernels."""

from stencilgen.gtscript import IJ, Field

F3 = Field[float]


def relaxed(source: F3, w: F3, out: F3, edge: F3):
    """The old values beside the walls cross to the second kernel, and so does a sum of each column."""
    with computation(FORWARD), interval(0, 1):
        total: Field[IJ, float] = 0.0
    with computation(FORWARD), interval(...):
        total = total + w
    with computation(PARALLEL), interval(...):
        beside = 0.0
        with horizontal(region[I[0], :]):
            beside = out[1, 0, 0]
        with horizontal(region[:, J[-1]]):
            beside = out[0, -1, 0]
    with computation(FORWARD):
        with interval(0, 1):
            out = source + beside
        with interval(1, None):
            out = source + beside + w * out[0, 0, -1]
    with computation(PARALLEL), interval(...):
        edge = out / total
