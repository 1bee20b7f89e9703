"""array_codes.py for JAX: each model is one jitted function in float64, with `lax` loops.

Each returns its result and then its arguments, as the original leaves them.
"""

import os

import jax
import jax.numpy as jnp
from array_codes import CX, CY, MOVES, OPPOSITE, WEIGHTS, neighbours
from jax import lax

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the others need the GPU's memory too
jax.config.update("jax_enable_x64", True)


def upload(array, device):
    return jax.device_put(array, jax.devices(device)[0]).block_until_ready()


def download(value):
    return jax.device_get(value)


def wait(outputs):
    jax.block_until_ready(outputs)


def inner(u):
    return u[1:-1, 1:-1]


@jax.jit
def seismic(speed, wavelet, rows, columns, observed):
    def step(levels, source):
        before, now = levels
        after = 2.0 * inner(now) - inner(before) + inner(speed) ** 2 * (neighbours(now) - 4.0 * inner(now))
        after = jnp.pad(after, 1).at[speed.shape[0] // 2, 4].add(source)
        return (now, after), after[rows, columns]

    _, traces = lax.scan(step, (jnp.zeros_like(speed),) * 2, wavelet, unroll=4)
    return 0.5 * jnp.sum((traces - observed) ** 2), speed, wavelet, rows, columns, observed


@jax.jit
def conjugate_gradient(rhs, x):
    r = jnp.pad(inner(rhs), 1)
    goal = 1.0e-11 * jnp.linalg.norm(r)

    def goes_on(state):
        count, *_, old = state
        return (count < 500) & (jnp.sqrt(old) >= goal)

    def step(state):
        count, x, r, p, old = state
        image = jnp.pad(4.2 * inner(p) - neighbours(p), 1)
        alpha = old / jnp.vdot(p, image)
        r = r - alpha * image
        new = jnp.vdot(r, r)
        return count + 1, x + alpha * p, r, r + (new / old) * p, new

    _, x, *_ = lax.while_loop(goes_on, step, (0, x, r, r, jnp.vdot(r, r)))
    return (x * x).sum(), rhs, x


def smoothed(u, f):
    for _ in range(2):
        u = u.at[1:-1, 1:-1].set(0.2 * inner(u) + 0.2 * (neighbours(u) + inner(f)))
    return u


def refined(e):
    """Linear interpolation along the first axis."""
    between = 0.5 * (e[1:] + e[:-1])
    return jnp.concatenate([jnp.stack([e[:-1], between], axis=1).reshape(-1, e.shape[1]), e[-1:]])


def v_cycle(u, f):
    u = smoothed(u, f)
    if u.shape[0] > 9:
        r = jnp.pad(inner(f) + neighbours(u) - 4.0 * inner(u), 1)
        coarse_f = jnp.pad(2.0 * inner(r) + 0.5 * neighbours(r), 1)[::2, ::2]
        u = u + refined(refined(v_cycle(jnp.zeros_like(coarse_f), coarse_f).T).T)
    return smoothed(u, f)


@jax.jit
def multigrid(f, u):
    u = lax.fori_loop(0, 8, lambda _, u: v_cycle(u, f), u)
    return (u * u).mean(), f, u


@jax.jit
def lattice_boltzmann(f, solid):
    def step(_, f):
        rho = f.sum(axis=2, keepdims=True)
        ux = (f * CX).sum(axis=2, keepdims=True) / rho
        uy = (f * CY).sum(axis=2, keepdims=True) / rho
        along = 3.0 * (ux * CX + uy * CY)
        relaxed = f + 1.2 * (rho * WEIGHTS * (1.0 + along + 0.5 * along**2 - 1.5 * (ux**2 + uy**2)) - f)
        relaxed = jnp.where(solid[:, :, None], f[:, :, OPPOSITE], relaxed)
        return jnp.stack([jnp.roll(relaxed[:, :, q], move, (0, 1)) for q, move in enumerate(MOVES)], axis=2)

    f = lax.fori_loop(0, 20, step, f)
    return (f[:, :, 1] ** 2).sum(), f, solid


@jax.jit
def overturning(t, forcing, history):
    def step(t, heating):
        pressure = jnp.cumsum(t - t.mean(axis=0, keepdims=True), axis=2)
        u = 0.01 * (jnp.roll(pressure, 1, 0) - pressure)
        flux = u * jnp.where(u > 0.0, jnp.roll(t, 1, 0), t)
        t += flux - jnp.roll(flux, -1, 0)
        t = t.at[:, :, 1:-1].add(0.1 * jnp.diff(t, 2, axis=2)).at[:, :, -1].add(heating)
        return t, t.mean(axis=(0, 1))

    t, history = lax.scan(step, t, forcing)
    return (t**2).mean(), t, forcing, history


@jax.jit
def semi_lagrangian(q, u, v):
    ni, nj = q.shape
    i, j = jnp.meshgrid(jnp.arange(ni), jnp.arange(nj), indexing="ij")

    def step(n, q):
        x, y = i - jnp.cos(0.1 * n) * u, j - jnp.cos(0.1 * n) * v
        i0, j0 = jnp.floor(x).astype(int), jnp.floor(y).astype(int)
        a, b = x - i0, y - j0
        i0, i1, j0, j1 = i0 % ni, (i0 + 1) % ni, j0 % nj, (j0 + 1) % nj
        return (1 - a) * ((1 - b) * q[i0, j0] + b * q[i0, j1]) + a * ((1 - b) * q[i1, j0] + b * q[i1, j1])

    q = lax.fori_loop(0, 20, step, q)
    return jnp.sum(q * q), q, u, v
