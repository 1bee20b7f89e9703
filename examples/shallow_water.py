"""A rotating shallow-water model on a C grid. It runs alone, or on any number of ranks.

    mpirun -n 4 python shallow_water.py --picture height.png

A mound of water collapses into gravity waves, and leaves a vortex in geostrophic balance.
"""

import argparse
import hashlib

import numpy as np

import stencilgen
from stencilgen import boundaries, gtscript
from stencilgen.gtscript import PARALLEL, Field, I, J, computation, horizontal, interval, region

GRAVITY, DEPTH, CORIOLIS, WIDTH = 9.81, 100.0, 1e-4, 4e6


def continuity(h: Field[float], u: Field[float], v: Field[float], h_next: Field[float], step: float):
    with computation(PARALLEL), interval(...):
        flux_x = 0.5 * (h + h[-1, 0, 0]) * u
        flux_y = 0.5 * (h + h[0, -1, 0]) * v
        h_next = h - step * (flux_x[1, 0, 0] - flux_x + flux_y[0, 1, 0] - flux_y)  # noqa: F841


def push_east(h: Field[float], u: Field[float], v: Field[float], step: float, turn: float):
    from __externals__ import WALLS

    with computation(PARALLEL), interval(...):
        u += turn * 0.25 * (v + v[-1, 0, 0] + v[0, 1, 0] + v[-1, 1, 0]) - step * GRAVITY * (h - h[-1, 0, 0])
        if __INLINED(WALLS):  # noqa: F821
            with horizontal(region[I[0], :]):
                u = 0.0


def push_north(h: Field[float], u: Field[float], v: Field[float], step: float, turn: float):
    from __externals__ import WALLS

    with computation(PARALLEL), interval(...):
        v -= turn * 0.25 * (u + u[1, 0, 0] + u[0, -1, 0] + u[1, -1, 0]) + step * GRAVITY * (h - h[0, -1, 0])
        if __INLINED(WALLS):  # noqa: F821
            with horizontal(region[:, J[0]]):
                v = 0.0


class Basin:
    """Each level is a basin of its own. Beyond a wall the velocities keep their first value, which is 0."""

    def __init__(self, size, levels=1, walls=False, **options):
        self.grid = grid = stencilgen.Grid((size, size, levels), halo=1, periodic=not walls, **options)
        self.h, self.h_next, self.u, self.v = (grid.zeros() for _ in range(4))
        self.continuity, self.push_east, self.push_north = (
            gtscript.stencil(grid.backend, each, externals={"WALLS": walls}, strict=True)
            for each in (continuity, push_east, push_north)
        )
        self.dx, self.time = WIDTH / size, 0.0
        x, y = ((np.arange(size)[own] + 0.5) / size for own in grid.slices)
        radius2 = (x[:, None, None] - 0.4) ** 2 + (y[None, :, None] - 0.55) ** 2
        mound = DEPTH + 5.0 * np.maximum(0.0, 1.0 - 100.0 * radius2) ** 2
        self.h.local[...] = stencilgen.storage.from_array(mound, backend=grid.backend)

    @stencilgen.program
    def advance(self, steps):
        dt = 0.4 * self.dx / np.sqrt(GRAVITY * self.h.max())  # the largest depth on any rank
        step, turn = dt / self.dx, dt * CORIOLIS
        for _ in range(steps):
            boundaries.zero_gradient(self.h, 1)
            self.continuity(self.h, self.u, self.v, self.h_next, step)
            self.h, self.h_next = self.h_next, self.h
            self.push_east(self.h, self.u, self.v, step, turn)
            self.push_north(self.h, self.u, self.v, step, turn)
            self.time += dt


def draw(height, hours, path):
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(5, 4), layout="constrained")
    kilometres = (0, WIDTH / 1e3, 0, WIDTH / 1e3)
    image = axes.imshow(height.T - DEPTH, origin="lower", extent=kilometres, cmap="RdBu_r", vmin=-1, vmax=1)
    axes.set(xlabel="x, km", ylabel="y, km", title=f"The surface after {hours:.0f} hours")
    figure.colorbar(image, label="height, m", extend="max")
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--walls", action="store_true", help="in place of a periodic domain")
    parser.add_argument("--picture", help="a file to draw the surface in, which needs matplotlib")
    options = parser.parse_args()

    basin = Basin(options.size, walls=options.walls)
    volume = basin.h.sum()
    for _ in range(4):
        basin.advance(options.size // 3)
    drift = basin.h.sum() / volume - 1
    fields = [each.gather() for each in (basin.h, basin.u, basin.v)]
    if basin.grid.rank == 0:
        print(f"{basin.grid}: after {basin.time / 3600:.1f} hours the volume has changed by {drift:.0e}")
        print("fields:", hashlib.sha256(np.array(fields).tobytes()).hexdigest()[:16])
        if options.picture:
            draw(fields[0][:, :, 0], basin.time / 3600, options.picture)
