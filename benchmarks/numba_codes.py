"""array_codes.py for Numba on a CPU, rewritten as loops that are fused by hand.

Each returns its result and then its arguments, as the original leaves them.
"""

import numpy as np
from array_codes import CX, CY, MOVES, OPPOSITE, WEIGHTS
from numba import njit, prange

# Reordering lets sums use vectors.
kernel = njit(parallel=True, fastmath={"reassoc", "contract"}, error_model="numpy")


def upload(array, device):
    return array.copy()


def download(value):
    return value


def wait(outputs):
    pass


@njit(inline="always")
def around(u, i, j):
    return u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1]


@kernel
def wave_step(before, now, after, speed):
    for i in prange(1, now.shape[0] - 1):
        for j in range(1, now.shape[1] - 1):
            curvature = around(now, i, j) - 4.0 * now[i, j]
            after[i, j] = 2.0 * now[i, j] - before[i, j] + speed[i, j] ** 2 * curvature


@njit
def seismic(speed, wavelet, rows, columns, observed):
    before, now, after = np.zeros_like(speed), np.zeros_like(speed), np.zeros_like(speed)
    misfit = 0.0
    for n in range(len(wavelet)):
        wave_step(before, now, after, speed)
        after[speed.shape[0] // 2, 4] += wavelet[n]
        for m in range(len(rows)):
            misfit += (after[rows[m], columns[m]] - observed[n, m]) ** 2
        before, now, after = now, after, before
    return 0.5 * misfit, speed, wavelet, rows, columns, observed


@kernel
def apply_operator(p, image):
    total = 0.0
    for i in prange(1, p.shape[0] - 1):
        for j in range(1, p.shape[1] - 1):
            image[i, j] = 4.2 * p[i, j] - around(p, i, j)
            total += p[i, j] * image[i, j]
    return total


@kernel
def descend(x, r, p, image, alpha):
    total = 0.0
    for n in prange(len(x)):
        x[n] += alpha * p[n]
        r[n] -= alpha * image[n]
        total += r[n] * r[n]
    return total


@kernel
def turn(p, r, beta):
    for n in prange(len(p)):
        p[n] = r[n] + beta * p[n]


def conjugate_gradient(rhs, x):
    r, image = np.pad(rhs[1:-1, 1:-1], 1), np.zeros_like(x)
    p, old = r.copy(), np.vdot(r, r)
    goal = 1.0e-11 * np.sqrt(old)
    for _ in range(500):
        new = descend(x.ravel(), r.ravel(), p.ravel(), image.ravel(), old / apply_operator(p, image))
        if np.sqrt(new) < goal:
            break
        turn(p.ravel(), r.ravel(), new / old)
        old = new
    return np.vdot(x, x), rhs, x


@kernel
def smooth(u, f, out):
    out[0], out[-1] = u[0], u[-1]
    for i in prange(1, u.shape[0] - 1):
        out[i, 0], out[i, -1] = u[i, 0], u[i, -1]
        for j in range(1, u.shape[1] - 1):
            out[i, j] = 0.2 * u[i, j] + 0.2 * (around(u, i, j) + f[i, j])


@kernel
def restrict(u, f, r, coarse_f):
    for i in prange(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            r[i, j] = f[i, j] + around(u, i, j) - 4.0 * u[i, j]
    for i in prange(1, coarse_f.shape[0] - 1):
        for j in range(1, coarse_f.shape[1] - 1):
            coarse_f[i, j] = 2.0 * r[2 * i, 2 * j] + 0.5 * around(r, 2 * i, 2 * j)


@kernel
def prolong(e, u):
    for i in prange(u.shape[0]):
        south, north = e[i // 2], e[(i + 1) // 2]
        for j in range(len(south) - 1):
            here = south[j] + north[j]
            u[i, 2 * j] += 0.5 * here
            u[i, 2 * j + 1] += 0.25 * (here + south[j + 1] + north[j + 1])
        u[i, -1] += 0.5 * (south[-1] + north[-1])


def v_cycle(u, f, spare):
    smooth(u, f, spare)
    smooth(spare, f, u)
    if u.shape[0] > 9:
        e, coarse_f = np.zeros((2, u.shape[0] // 2 + 1, u.shape[1] // 2 + 1))
        restrict(u, f, spare, coarse_f)
        v_cycle(e, coarse_f, np.empty_like(e))
        prolong(e, u)
    smooth(u, f, spare)
    smooth(spare, f, u)


def multigrid(f, u):
    spare = np.empty_like(u)
    for _ in range(8):
        v_cycle(u, f, spare)
    return np.vdot(u, u) / u.size, f, u


@njit(inline="always")
def wrapped(index, size):
    return index + size if index < 0 else index - size if index >= size else index


STEPS, BACK = np.array(MOVES), np.array(OPPOSITE)


@kernel
def collide_and_stream(f, solid, out):
    ni, nj, _ = f.shape
    for row in prange(ni):
        i = np.int64(row)
        for j in range(nj):
            rho = ux = uy = 0.0
            for q in range(9):
                rho += f[i, j, q]
                ux += f[i, j, q] * CX[q]
                uy += f[i, j, q] * CY[q]
            ux, uy = ux / rho, uy / rho
            for q in range(9):
                along = 3.0 * (ux * CX[q] + uy * CY[q])
                balanced = rho * WEIGHTS[q] * (1.0 + along + 0.5 * along**2 - 1.5 * (ux**2 + uy**2))
                value = f[i, j, BACK[q]] if solid[i, j] else f[i, j, q] + 1.2 * (balanced - f[i, j, q])
                out[wrapped(i + STEPS[q, 0], ni), wrapped(j + STEPS[q, 1], nj), q] = value


def lattice_boltzmann(f, solid):
    spare = np.empty_like(f)
    for _ in range(10):
        collide_and_stream(f, solid, spare)
        collide_and_stream(spare, solid, f)
    return (f[:, :, 1] ** 2).sum(), f, solid


@kernel
def overturn(t, heating, pressure, flux):
    """The mean along I cancels in the differences of the pressure, but is taken as the original takes it."""
    ni, nj, nk = t.shape
    sums = np.zeros((nj, nk))
    for j in prange(nj):
        mean, column = np.zeros(nk), np.empty(nk)
        for i in range(ni):
            for k in range(nk):
                mean[k] += t[i, j, k] / ni
        for i in range(ni):
            total = 0.0
            for k in range(nk):
                total += t[i, j, k] - mean[k]
                pressure[j, i, k] = total
        for i in range(ni):
            west = wrapped(i - 1, ni)
            for k in range(nk):
                u = 0.01 * (pressure[j, west, k] - pressure[j, i, k])
                flux[j, i, k] = u * (t[west, j, k] if u > 0.0 else t[i, j, k])
        for i in range(ni):
            east = wrapped(i + 1, ni)
            for k in range(nk):
                column[k] = t[i, j, k] + flux[j, i, k] - flux[j, east, k]
            t[i, j, 0], t[i, j, -1] = column[0], column[-1] + heating
            for k in range(1, nk - 1):
                t[i, j, k] = column[k] + 0.1 * (column[k + 1] - 2.0 * column[k] + column[k - 1])
            for k in range(nk):
                sums[j, k] += t[i, j, k]
    return sums


def overturning(t, forcing, history):
    ni, nj, nk = t.shape
    pressure, flux = np.empty((2, nj, ni, nk))
    for n in range(len(history)):
        history[n] = overturn(t, forcing[n], pressure, flux).sum(axis=0) / (ni * nj)
    return np.vdot(t, t) / t.size, t, forcing, history


@kernel
def advect(q, u, v, factor, out):
    ni, nj = q.shape
    for i in prange(ni):
        for j in range(nj):
            x, y = i - factor * u[i, j], j - factor * v[i, j]
            a, b = x - np.floor(x), y - np.floor(y)
            i0, j0 = int(np.floor(x)) % ni, int(np.floor(y)) % nj
            i1, j1 = wrapped(i0 + 1, ni), wrapped(j0 + 1, nj)
            south, north = (1 - b) * q[i0, j0] + b * q[i0, j1], (1 - b) * q[i1, j0] + b * q[i1, j1]
            out[i, j] = (1 - a) * south + a * north


def semi_lagrangian(q, u, v):
    spare = np.empty_like(q)
    for n in range(0, 20, 2):
        advect(q, u, v, np.cos(0.1 * n), spare)
        advect(spare, u, v, np.cos(0.1 * (n + 1)), q)
    return np.vdot(q, q), q, u, v
