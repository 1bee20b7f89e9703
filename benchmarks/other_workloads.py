# ruff: noqa: F821, F841
"""Stencils of kinds that workloads.py lacks. `column_mixing` is meant for `--layout c`."""

import numpy as np
from dsl import gtscript
from workloads import F2, F3, Workload

S3 = gtscript.Field[np.float32]
HALO = 4


def shallow_water(h: S3, u: S3, v: S3, h_out: S3, u_out: S3, v_out: S3, step: np.float32):
    """In single precision: one step of the vector-invariant equations on a C grid, for each layer."""
    with computation(PARALLEL), interval(...):
        flux_x = 0.5 * (h + h[-1, 0, 0]) * u
        flux_y = 0.5 * (h + h[0, -1, 0]) * v
        depth = 0.25 * (h + h[-1, 0, 0] + h[0, -1, 0] + h[-1, -1, 0])
        vorticity = (v - v[-1, 0, 0] - u + u[0, -1, 0] + 0.1) / depth
        energy = 9.8 * h + 0.25 * (u * u + u[1, 0, 0] * u[1, 0, 0] + v * v + v[0, 1, 0] * v[0, 1, 0])
        across = 0.25 * (flux_y + flux_y[-1, 0, 0] + flux_y[0, 1, 0] + flux_y[-1, 1, 0])
        along = 0.25 * (flux_x + flux_x[1, 0, 0] + flux_x[0, -1, 0] + flux_x[1, -1, 0])
        h_out = h - step * (flux_x[1, 0, 0] - flux_x + flux_y[0, 1, 0] - flux_y)
        u_out = u + step * (0.5 * (vorticity + vorticity[0, 1, 0]) * across - energy + energy[-1, 0, 0])
        v_out = v - step * (0.5 * (vorticity + vorticity[1, 0, 0]) * along + energy - energy[0, -1, 0])


def wave(now: F3, before: F3, speed: F3, out: F3):
    """A wide stencil: the acoustic wave equation, to eighth order in all three directions."""
    with computation(PARALLEL):
        with interval(0, 4):
            out = now
        with interval(4, -4):
            first = now[1, 0, 0] + now[-1, 0, 0] + now[0, 1, 0] + now[0, -1, 0] + now[0, 0, 1] + now[0, 0, -1]
            second = (
                now[2, 0, 0] + now[-2, 0, 0] + now[0, 2, 0] + now[0, -2, 0] + now[0, 0, 2] + now[0, 0, -2]
            )
            third = now[3, 0, 0] + now[-3, 0, 0] + now[0, 3, 0] + now[0, -3, 0] + now[0, 0, 3] + now[0, 0, -3]
            fourth = (
                now[4, 0, 0] + now[-4, 0, 0] + now[0, 4, 0] + now[0, -4, 0] + now[0, 0, 4] + now[0, 0, -4]
            )
            curvature = 1.6 * first - 0.2 * second + 8.0 / 315.0 * third - fourth / 560.0 - 205.0 / 24.0 * now
            out = 2.0 * now - before + speed * speed * curvature
        with interval(-4, None):
            out = now


def tile_edges(q: F3, u: F3, v: F3, rarea: F2, out: F3):
    """Regions: fourth-order fluxes that turn one-sided at the edges of a tile, and its corners."""
    with computation(PARALLEL), interval(...):
        face_x = 0.5625 * (q + q[-1, 0, 0]) - 0.0625 * (q[1, 0, 0] + q[-2, 0, 0])
        with horizontal(region[I[0], :]):
            face_x = 1.5 * q - 0.5 * q[1, 0, 0]
        with horizontal(region[I[-1] + 1, :]):
            face_x = 1.5 * q[-1, 0, 0] - 0.5 * q[-2, 0, 0]
        face_y = 0.5625 * (q + q[0, -1, 0]) - 0.0625 * (q[0, 1, 0] + q[0, -2, 0])
        with horizontal(region[:, J[0]]):
            face_y = 1.5 * q - 0.5 * q[0, 1, 0]
        with horizontal(region[:, J[-1] + 1]):
            face_y = 1.5 * q[0, -1, 0] - 0.5 * q[0, -2, 0]
        flux_x = u * face_x
        flux_y = v * face_y
        out = q + rarea * (flux_x - flux_x[1, 0, 0] + flux_y - flux_y[0, 1, 0])
        with horizontal(region[I[0], J[0]], region[I[-1], J[0]], region[I[0], J[-1]], region[I[-1], J[-1]]):
            out = 0.5 * (out + q)


@gtscript.function
def spread(q, weight):
    flux_x = 0.5 * (weight + weight[-1, 0, 0]) * (q - q[-1, 0, 0])
    flux_y = 0.5 * (weight + weight[0, -1, 0]) * (q - q[0, -1, 0])
    return flux_x[1, 0, 0] - flux_x + flux_y[0, 1, 0] - flux_y


def hyperdiffusion(q: F3, weight: F3, out: F3, rate: np.float64):
    """A deep chain: four diffusions with a varying weight, each of the one before."""
    with computation(PARALLEL), interval(...):
        second = spread(q, weight)
        fourth = spread(second, weight)
        sixth = spread(fourth, weight)
        eighth = spread(sixth, weight)
        out = q - rate * eighth


def departure(q: F3, courant: F3, out: F3):
    """Variable K offsets: semi-Lagrangian vertical advection, with cubic interpolation."""
    with computation(PARALLEL):
        with interval(0, 4):
            out = q
        with interval(4, -4):
            below = int32(floor(-courant))
            t = -courant - below
            lower = (t - 2.0) * (0.5 * (t + 1.0) * q[0, 0, below] - t * q[0, 0, below - 1] / 6.0)
            upper = (
                t * (t + 1.0) * ((t - 1.0) * q[0, 0, below + 2] / 6.0 - 0.5 * (t - 2.0) * q[0, 0, below + 1])
            )
            out = (t - 1.0) * lower + upper
        with interval(-4, None):
            out = q


def column_mixing(q: F3, diffusivity: F3, surface: F2, out: F3, step: np.float64):
    """Implicit vertical diffusion, with a flux through the ground."""
    with computation(FORWARD):
        with interval(0, 1):
            pivot = 1.0 / (1.0 + step * diffusivity[0, 0, 1])
            upper = -step * diffusivity[0, 0, 1] * pivot
            rhs = (q + step * surface) * pivot
        with interval(1, -1):
            pivot = 1.0 / (1.0 + step * (diffusivity[0, 0, 1] + diffusivity * (1.0 + upper[0, 0, -1])))
            upper = -step * diffusivity[0, 0, 1] * pivot
            rhs = (q + step * diffusivity * rhs[0, 0, -1]) * pivot
        with interval(-1, None):
            pivot = 1.0 / (1.0 + step * diffusivity * (1.0 + upper[0, 0, -1]))
            rhs = (q + step * diffusivity * rhs[0, 0, -1]) * pivot
    with computation(BACKWARD):
        with interval(-1, None):
            out = rhs
        with interval(0, -1):
            out = rhs - upper * out[0, 0, 1]


_FLOW = {"u": (-0.4, 0.4), "v": (-0.4, 0.4)}
WORKLOADS = {
    "shallow_water": Workload(
        shallow_water,
        {"h": (1, 2)} | _FLOW,
        ("h_out", "u_out", "v_out"),
        {"step": 0.01},
        {"literal_float_precision": 32},
    ),
    "wave": Workload(wave, {"now": (0, 1), "before": (0, 1), "speed": (0.1, 0.3)}, ("out",)),
    "tile_edges": Workload(tile_edges, {"q": (0, 1), "rarea": (0.9, 1.1)} | _FLOW, ("out",)),
    "hyperdiffusion": Workload(hyperdiffusion, {"q": (0, 1), "weight": (0.5, 1)}, ("out",), {"rate": 1e-4}),
    "departure": Workload(departure, {"q": (0, 1), "courant": (-1.9, 1.9)}, ("out",)),
    "column_mixing": Workload(
        column_mixing, {"q": (0, 1), "diffusivity": (0, 1), "surface": (0, 1)}, ("out",), {"step": 2.0}
    ),
}
