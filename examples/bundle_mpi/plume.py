"""A program on a grid, for a host with MPI: stencilgen compile plume.py --out plume --ranks 2"""

import numpy as np

import stencilgen
from stencilgen import boundaries, gtscript
from stencilgen.gtscript import IJ, PARALLEL, Field, computation, interval


@gtscript.stencil(strict=True)
def _spread(q: Field[float], source: Field[IJ, float], out: Field[float], dt: float):
    with computation(PARALLEL), interval(...):
        out = q + dt * (source + q[1, 0, 0] + q[-1, 0, 0] + q[0, 1, 0] + q[0, -1, 0] - 4.0 * q)  # noqa: F841


class Plume:
    def __init__(self):
        grid = stencilgen.Grid((20, 15, 4), halo=1, periodic=(False, True), strict=True)
        i, j = np.ogrid[:20, :15]
        self.source = grid.scatter(1.0 / (1 + (i - 5) ** 2 + (j - 7) ** 2))
        self.q, self.spare = grid.zeros(), grid.zeros()
        self.time, self.dt = 0.0, 0.1

    @stencilgen.program
    def advance(self, steps=1):
        """Spreads a tracer from a chimney, and returns its mass and its peak."""
        for _ in range(steps):
            boundaries.zero_gradient(self.q, 1)
            _spread(self.q, self.source, self.spare, self.dt)
            self.q, self.spare = self.spare, self.q
            self.time += self.dt
        return self.q.sum(), self.q.max()


advance = Plume().advance
