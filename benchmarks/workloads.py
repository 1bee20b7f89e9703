# ruff: noqa: F821, F841
"""Stencils of the kinds that weather models spend their time in, as plain GTScript."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from dsl import gtscript

F3 = gtscript.Field[np.float64]
F2 = gtscript.Field[gtscript.IJ, np.float64]
HALO = 3


def copy(src: F3, out: F3):
    with computation(PARALLEL), interval(...):
        out = src


def heat(src: F3, out: F3, alpha: np.float64):
    with computation(PARALLEL):
        with interval(0, 1):
            out = src
        with interval(1, -1):
            out = src + alpha * (
                src[1, 0, 0]
                + src[-1, 0, 0]
                + src[0, 1, 0]
                + src[0, -1, 0]
                + src[0, 0, 1]
                + src[0, 0, -1]
                - 6.0 * src
            )
        with interval(-1, None):
            out = src


def hdiff(src: F3, coeff: F3, out: F3):
    with computation(PARALLEL), interval(...):
        curv = 4.0 * src - src[1, 0, 0] - src[-1, 0, 0] - src[0, 1, 0] - src[0, -1, 0]
        east = curv[1, 0, 0] - curv
        east = 0.0 if east * (src[1, 0, 0] - src) > 0.0 else east
        north = curv[0, 1, 0] - curv
        north = 0.0 if north * (src[0, 1, 0] - src) > 0.0 else north
        out = src - coeff * (east - east[-1, 0, 0] + north - north[0, -1, 0])


def vadv(q: F3, w: F3, forcing: F3, out: F3, rdt: np.float64):
    """Crank-Nicolson vertical advection: one tridiagonal solve per column."""
    with computation(FORWARD):
        with interval(0, 1):
            up = 0.125 * (w[0, 0, 1] + w[1, 0, 1])
            pivot = 1.0 / (rdt - up)
            upper = up * pivot
            rhs = (rdt * q + forcing - up * (q[0, 0, 1] - q)) * pivot
        with interval(1, -1):
            down = -0.125 * (w + w[1, 0, 0])
            up = 0.125 * (w[0, 0, 1] + w[1, 0, 1])
            pivot = 1.0 / (rdt - down - up - upper[0, 0, -1] * down)
            upper = up * pivot
            rhs = (
                rdt * q + forcing - down * (q[0, 0, -1] - q) - up * (q[0, 0, 1] - q) - rhs[0, 0, -1] * down
            ) * pivot
        with interval(-1, None):
            down = -0.125 * (w + w[1, 0, 0])
            pivot = 1.0 / (rdt - down - upper[0, 0, -1] * down)
            rhs = (rdt * q + forcing - down * (q[0, 0, -1] - q) - rhs[0, 0, -1] * down) * pivot
    with computation(BACKWARD):
        with interval(-1, None):
            solved = rhs
            out = rdt * (solved - q)
        with interval(0, -1):
            solved = rhs - upper * solved[0, 0, 1]
            out = rdt * (solved - q)


@gtscript.function
def parabola_flux(courant, q_up, left_up, right_up, q_down, left_down, right_down):
    if courant > 0.0:
        value = q_up + (1.0 - courant) * (right_up - courant * (left_up + right_up))
    else:
        value = q_down + (1.0 + courant) * (left_down + courant * (left_down + right_down))
    return courant * value


@gtscript.function
def limited(left, right):
    if left * right >= 0.0:
        a = 0.0
        b = 0.0
    elif abs(left) > 2.0 * abs(right):
        a = -2.0 * right
        b = right
    elif abs(right) > 2.0 * abs(left):
        a = left
        b = -2.0 * left
    else:
        a = left
        b = right
    return a, b


def ppm(q: F3, cx: F3, cy: F3, rarea: F2, out: F3):
    """Monotone piecewise-parabolic transport in both horizontal directions."""
    with computation(PARALLEL), interval(...):
        ex = (7.0 * (q[-1, 0, 0] + q) - q[-2, 0, 0] - q[1, 0, 0]) * (1.0 / 12.0)
        lx, rx = limited(ex - q, ex[1, 0, 0] - q)
        fx = parabola_flux(cx, q[-1, 0, 0], lx[-1, 0, 0], rx[-1, 0, 0], q, lx, rx)
        ey = (7.0 * (q[0, -1, 0] + q) - q[0, -2, 0] - q[0, 1, 0]) * (1.0 / 12.0)
        ly, ry = limited(ey - q, ey[0, 1, 0] - q)
        fy = parabola_flux(cy, q[0, -1, 0], ly[0, -1, 0], ry[0, -1, 0], q, ly, ry)
        out = q + rarea * (fx - fx[1, 0, 0] + fy - fy[0, 1, 0])


def rain(t: F3, p: F3, vapor: F3, cloud: F3, t_out: F3, rain_out: F3, surface: F2, dt: np.float64):
    """Warm-rain column physics: branches, exp/log/pow, and a flux carried down the column."""
    with computation(PARALLEL), interval(...):
        es = 611.2 * exp(17.67 * (t - 273.15) / (t - 29.65))
        qs = 0.622 * es / (p - 0.378 * es)
        condensed = max((vapor - qs) / (1.0 + 1.35e7 * qs / (t * t)), -cloud)
        liquid = cloud + condensed
        t_out = t + 2490.0 * condensed
        formed = 0.0
        if liquid > 1.0e-4:
            formed = min(dt * 7.0 * liquid**2.47, liquid)
    with computation(FORWARD):
        with interval(0, 1):
            flux = formed
            rain_out = 0.0
        with interval(1, None):
            falling = flux[0, 0, -1] + formed
            kept = 1.0 / (1.0 + 0.3 * log(1.0 + 1.0e3 * falling))
            rain_out = falling * kept
            flux = falling - rain_out
    with computation(FORWARD), interval(-1, None):
        surface = flux


def pressure_gradient(dp: F3, theta: F3, rdx: F2, u_out: F3, v_out: F3, top: np.float64):
    """Two column sweeps whose results are then read at horizontal offsets."""
    with computation(FORWARD):
        with interval(0, 1):
            p = top + dp
        with interval(1, None):
            p = p[0, 0, -1] + dp
    with computation(BACKWARD):
        with interval(-1, None):
            phi = theta * dp / p
        with interval(0, -1):
            phi = phi[0, 0, 1] + theta * dp / p
    with computation(PARALLEL), interval(...):
        u_out = rdx * (phi - phi[1, 0, 0] + 0.5 * (theta + theta[1, 0, 0]) * (p - p[1, 0, 0]))
        v_out = rdx * (phi - phi[0, 1, 0] + 0.5 * (theta + theta[0, 1, 0]) * (p - p[0, 1, 0]))


@dataclass(frozen=True)
class Workload:
    """`inputs` gives each field's range of values; each input is read once, each output written once."""

    definition: Callable
    inputs: dict[str, tuple[float, float]]
    outputs: tuple[str, ...]
    scalars: dict[str, float] = field(default_factory=dict)
    options: dict[str, int] = field(default_factory=dict)


WORKLOADS = {
    "copy": Workload(copy, {"src": (0, 1)}, ("out",)),
    "heat": Workload(heat, {"src": (0, 1)}, ("out",), {"alpha": 0.1}),
    "hdiff": Workload(hdiff, {"src": (0, 1), "coeff": (0, 0.03)}, ("out",)),
    "vadv": Workload(vadv, {"q": (0, 1), "w": (-1, 1), "forcing": (0, 1)}, ("out",), {"rdt": 3.0}),
    "ppm": Workload(ppm, {"q": (0, 1), "cx": (-0.4, 0.4), "cy": (-0.4, 0.4), "rarea": (0.9, 1.1)}, ("out",)),
    "rain": Workload(
        rain,
        {"t": (270, 300), "p": (6e4, 1e5), "vapor": (0.004, 0.02), "cloud": (0, 0.002)},
        ("t_out", "rain_out", "surface"),
        {"dt": 30.0},
    ),
    "pressure_gradient": Workload(
        pressure_gradient,
        {"dp": (0.9, 1.1), "theta": (0.9, 1.1), "rdx": (0.9, 1.1)},
        ("u_out", "v_out"),
        {"top": 2.0},
    ),
}
